"""The adapter of `oneflow`.

`import oneflow` joins a world and starts threads, so only a rank may do it. This module is also
loaded by processes that are not ranks, so its methods import the modules that use OneFlow.
"""

import gc
import importlib.metadata
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from sbpcheck.backends.oneflow import launcher
from sbpcheck.backends.oneflow.environment import prepare_import
from sbpcheck.backends.oneflow.refusals import refusal
from sbpcheck.backends.protocol import Backend, Loading, Program, Sample
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.tensors.tensor import Sharded
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Engine
from sbpcheck.oracle.training.progress import Trainer

Tensor: TypeAlias = Any  # OneFlow has no type stubs.


class OneFlowBackend(Backend[Tensor]):
    name = "oneflow"
    split_rule = "balanced"
    process_per_rank = True
    modes = default_modes = ("eager", "graph")
    sampled_modes: Mapping[str, Sample] = {"graph": Sample(one_in=100)}
    # On one device too, the other ops abort on an index out of range, or go past the tensor.
    # cross_entropy ignores such a target, but not in its smoothing, which no convention says.
    conventions = Conventions(
        large_index={"gather": "zero", "embedding": "zero", "nll": "zero"},
        negative_index={"nll": "zero"},
        start="refuse",
        token_split="counts",
    )

    def __init__(self) -> None:
        if "oneflow" in sys.modules:
            raise CannotRunError(
                "oneflow was imported before the ranks started, and has joined a world of its "
                "own; import it inside the adapter's methods"
            )

    def version(self) -> str:
        return importlib.metadata.version("oneflow")

    def launcher(self, size: int) -> Sequence[str]:
        return launcher.command(size)

    def start(self) -> None:
        prepare_import(self.world)
        from sbpcheck.backends.oneflow.rank import Rank

        self._rank = Rank(self.world)
        gc.freeze()  # Each graph is freed by a collection, which would walk all of OneFlow.

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        return self._rank.ops()

    def seed(self, seed: int, generator: bool) -> None:
        self._rank.seed(seed, generator)

    def place(self, tensor: Sharded) -> Tensor:
        return self._rank.place(tensor)

    def read(self, tensor: Tensor) -> Sharded:
        return self._rank.read(tensor)

    def forward(self, program: Program[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._rank.forward(program, inputs)

    def backward(
        self,
        program: Program[Tensor],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        cotangent: Tensor,
    ) -> tuple[list[Tensor], list[Tensor]]:
        return self._rank.backward(program, inputs, wanted, cotangent)

    def detach(self, tensor: Tensor) -> Tensor:
        return tensor.detach()

    def trainer(
        self,
        training: Training,
        engine: Engine[Tensor],
        variables: Mapping[str, Tensor],
        one: Tensor,
    ) -> Trainer[Tensor]:
        from sbpcheck.backends.oneflow.machinery import Machinery

        if training.native:
            return Machinery(training, variables, self.world)
        return super().trainer(training, engine, variables, one)

    def token_batches(self, prefix: Path, loading: Loading) -> Iterator[Tensor]:
        from sbpcheck.backends.oneflow.tokens import read_batches

        return read_batches(prefix, loading, self.world.mode)

    def repeatable(
        self, program: Program[Tensor], inputs: Sequence[Tensor]
    ) -> Callable[[], list[Tensor]]:
        from sbpcheck.backends.oneflow import benchmarking

        if self.world.mode == "graph":
            return benchmarking.as_graph(program, inputs)
        return super().repeatable(program, inputs)

    def synchronize(self, tensors: Sequence[Tensor]) -> None:
        from sbpcheck.backends.oneflow import benchmarking

        benchmarking.synchronize()

    def refusal(self, error: Exception) -> str | None:
        return refusal(error)
