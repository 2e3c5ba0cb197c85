"""The gradients of a call's arguments, just as autograd hands them over."""

from collections.abc import Sequence
from typing import Any

import torch

from sbpcheck.backends.dtensor import plan_caches


class _Tap(torch.autograd.Function):
    """Makes a tensor require a gradient, with no op on it and without making it a leaf.

    A leaf may not be changed in place, and a copy of one would be an op that DTensor may reshard.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, anchor: torch.Tensor, seen: list[Any]) -> torch.Tensor:
        ctx.mark_dirty(x)
        ctx.set_materialize_grads(False)
        ctx.seen = seen
        return x

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, None, None]:
        ctx.seen[:] = [gradient]
        return None, None, None


class Tracked:
    def __init__(self, tensors: Sequence[torch.Tensor], wanted: Sequence[int]) -> None:
        self.tensors, self._anchor = list(tensors), torch.zeros((), requires_grad=True)
        self._seen: dict[int, list[Any]] = {n: [None] for n in wanted}
        with torch.enable_grad():
            for n, seen in self._seen.items():
                # Autograd would tie a view's history to that of its base.
                self.tensors[n] = _Tap.apply(tensors[n].detach(), self._anchor, seen)  # type: ignore[no-untyped-call]

    def gradients(
        self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]
    ) -> dict[int, torch.Tensor | None]:
        """From results and their cotangents. None for a tensor that no result depends on."""
        if pairs := [(y, cotangent) for y, cotangent in pairs if y.requires_grad]:
            results, cotangents = zip(*pairs, strict=True)
            for y in results:
                plan_caches.forget_in_backward(y)
            try:  # Parameters that the function closes over get no gradient.
                torch.autograd.grad(
                    results, self._anchor, cotangents, retain_graph=True, allow_unused=True
                )
            except RuntimeError as error:
                if "use_reentrant=True" not in str(error):
                    raise
                torch.autograd.backward(results, cotangents)
        return {n: seen[0] for n, seen in self._seen.items()}


def is_inexact(x: torch.Tensor) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex
