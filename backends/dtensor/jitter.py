"""Arithmetic that rounds otherwise, as it does when it is reordered or done on summands."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_ROUNDING = {
    getattr(torch.ops.aten, name)
    for name in ("add", "sub", "rsub", "mul", "div", "sum", "mean", "mm", "addmm", "bmm")
}


class Jitter(TorchDispatchMode):
    """Moves each result by up to one unit in its last place, or by a larger share `amount`.

    Moving the inputs does not show the noise of terms that cancel whatever the inputs are.
    """

    def __init__(self, seed: int, amount: float = 0.0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = torch.Generator().manual_seed(seed)
        self._amount = amount

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        made = op(*args, **(kwargs or {}))
        if op.overloadpacket not in _ROUNDING or not _is_dense_float(made):
            return made
        drawn = torch.rand(made.shape, generator=self._generator, dtype=torch.float64)
        amount = max(self._amount, torch.finfo(made.dtype).eps)
        moved = made * (1 + (2 * drawn - 1) * amount).to(made.device)
        # Whole numbers are counts and masks, which are exact in any order.
        return made.copy_(torch.where(made == made.round(), made, moved))


class Rounding(TorchDispatchMode):
    """Rounds what each op makes to a narrower dtype, as mixed precision would."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dtype = dtype

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        made = op(*args, **(kwargs or {}))
        aliases = any(result.alias_info for result in op._schema.returns)
        return made if aliases else pytree.tree_map_only(torch.Tensor, self._rounded, made)

    def _rounded(self, x: torch.Tensor) -> torch.Tensor:
        if not _is_dense_float(x) or x.dtype == self._dtype:
            return x
        # Whole numbers are positions and masks, which a model keeps in a dtype that holds them.
        return torch.empty_like(x).copy_(torch.where(x == x.round(), x, x.to(self._dtype)))


def _is_dense_float(x: torch.Tensor) -> bool:
    return x.is_floating_point() and x.layout == torch.strided
