"""What a function does inside that bears on its judging: its float dtypes, and its randomness."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_FACTORINGS = ("aten._linalg_eigh", "aten._linalg_svd", "aten.linalg_eig", "aten.linalg_qr")


class Observer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.floats: set[torch.dtype] = set()
        self.bits = 53
        # Two runs may well agree: with a fixed seed, or if dropout spares a few elements twice.
        self.draws = self.seeded = self.factors = False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # A factory with a fixed seed gives a constant, and attention is random only with dropout.
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        may_draw = is_random and bool(_tensors(args))
        self.seeded |= is_random and not may_draw
        before = _state(args, kwargs) if may_draw else None
        made = op(*args, **kwargs)
        self.draws |= may_draw and before != _state(args, kwargs)
        self.factors |= str(op.overloadpacket) in _FACTORINGS
        self.floats.update(x.dtype for x in _tensors(made) if x.dtype in _FLOATS)
        for x in (x for x in _tensors(made) if str(x.dtype).startswith("torch.float8")):
            self.bits = min(self.bits, 1 - round(math.log2(torch.finfo(x.dtype).eps)))
        return made


def _tensors(tree: object) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _state(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[int]:
    if generator := kwargs.get("generator"):
        return list(generator.get_state().tolist())
    on_gpu = _tensors(args)[0].is_cuda
    return list((torch.cuda.get_rng_state() if on_gpu else torch.get_rng_state()).tolist())
