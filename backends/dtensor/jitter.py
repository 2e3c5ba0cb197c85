"""Arithmetic that rounds otherwise, as it does when it is reordered or done on summands."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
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
        if op.overloadpacket not in _ROUNDING or not made.is_floating_point():
            return made
        drawn = torch.rand(made.shape, generator=self._generator, dtype=torch.float64)
        amount = max(self._amount, torch.finfo(made.dtype).eps)
        moved = made * (1 + (2 * drawn - 1) * amount).to(made.device)
        # Whole numbers are counts and masks, which are exact in any order.
        return made.copy_(torch.where(made == made.round(), made, moved))
