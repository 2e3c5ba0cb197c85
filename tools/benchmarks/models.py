"""The time and memory of `check_model` and `check_checkpoint` as a model grows: `tox -e overhead`.

The model is a transformer of 4 blocks, under FSDP2 over tensor parallelism on 2x2 ranks.
"""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

import sbpcheck

WIDTHS = (64, 448, 1440)  # for 0.2, 10 and 100 million parameters
MESH, HEAD, VOCABULARY = {"dp": 2, "tp": 2}, 16, 128


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (-1, 3, HEAD)).permute(3, 0, 2, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.down(functional.gelu(self.up(self.norm2(x)))))


def build(width: int) -> nn.Module:
    blocks = (Block(width) for _ in range(4))
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))


def parallelize(model: Any, mesh: Any) -> None:
    for block in model[1:-1]:
        columns, rows = ColwiseParallel(), RowwiseParallel()
        parallelize_module(
            block, mesh["tp"], {"qkv": columns, "out": rows, "up": columns, "down": rows}
        )
        fully_shard(block, mesh=mesh["dp"])
    fully_shard(model, mesh=mesh["dp"])


def loss(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def cost(check: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the most GB that all processes together have held."""
    done, sizes, caller = threading.Event(), [0], psutil.Process()

    def sample() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                family = [caller, *caller.children(recursive=True)]
                sizes.append(sum(process.memory_full_info().pss for process in family))

    threading.Thread(target=sample, daemon=True).start()
    began = time.perf_counter()
    check()
    done.set()
    return time.perf_counter() - began, max(sizes) / 1e9


def main() -> None:
    tokens = torch.randint(VOCABULARY, (4, 17), generator=torch.Generator().manual_seed(0))
    checks = [
        partial(sbpcheck.check_model, batch=tokens, loss=loss, mesh=MESH),
        partial(sbpcheck.check_checkpoint, src=MESH, dst={"dp": 1, "tp": 2}),
    ]
    for check in checks:
        before: tuple[float, ...] = ()
        for width in map(int, sys.argv[1:] or WIDTHS):
            with torch.device("meta"):
                millions = sum(x.numel() for x in build(width).parameters()) / 1e6
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fresh:
                call = partial(check, partial(build, width), parallelize)
                now = millions, *fresh.submit(cost, call).result()
            growth = ", ".join(f"{a / b:.1f} x" for a, b in zip(now, before, strict=False))
            figures = "{:6.1f} M {:6.1f} s {:5.1f} GB".format(*now)
            print(f"{check.func.__name__:16} {figures}  {growth}", flush=True)
            before = now


if __name__ == "__main__":
    main()
