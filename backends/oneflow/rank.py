"""The adapter's work inside a rank. Importing this module imports OneFlow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import oneflow as flow

from sbpcheck.backends.oneflow import graphs
from sbpcheck.backends.oneflow.calls import CALLS
from sbpcheck.backends.oneflow.translation import (
    Tensor,
    check_parts,
    from_flow_dtype,
    from_placement,
    from_sbp,
    to_flow_dtype,
    to_local,
    to_numpy,
    to_placement,
    to_sbp,
)
from sbpcheck.backends.protocol import Program, UnsupportedError, World
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType


class Rank:
    """Each public method is the one of that name in `Backend`."""

    def __init__(self, world: World) -> None:
        flow.set_num_threads(1)
        self.world, self._generator = world, flow.Generator("cpu")
        self._leaves: set[int] = set()  # the ids of the inputs that are getting a gradient
        self._forced: dict[int, Tensor] = {}  # by a leaf's id, the gradient that `gradto=` made

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        return {**CALLS, "cast": self._cast, "randint": self._randint}

    def seed(self, seed: int, generator: bool) -> None:
        (self._generator.manual_seed if generator else flow.manual_seed)(seed)

    def place(self, tensor: Sharded) -> Tensor:
        # Not `local.to_global()`, which sends data: under B it overwrites all ranks with the first.
        placed = flow.empty(tensor.type.shape, **_factory_arguments(tensor.type))
        for shard in tensor.shards.values():
            local = placed.to_local()
            if tuple(local.shape) != shard.shape:  # `copy_` might broadcast.
                raise RuntimeError(f"it makes room for a shard of {local.shape}, not {shard.shape}")
            if shard.size:
                local.copy_(to_local(shard))
        return placed

    def read(self, tensor: Tensor) -> Sharded:
        mesh, (rank,) = from_placement(tensor.placement), self.world.ranks
        dtype, layout = from_flow_dtype(tensor.dtype), from_sbp(tensor.sbp)
        shards = {rank: to_numpy(tensor.detach().to_local())} if rank in mesh.ranks else {}
        return Sharded(TensorType(dtype, tuple(tensor.shape), mesh, layout), shards)

    def forward(self, program: Program[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.world.mode == "graph":
            return graphs.forward(program, inputs)
        with _awaited():
            return program(inputs)

    def backward(
        self,
        program: Program[Tensor],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        cotangent: Tensor,
    ) -> tuple[list[Tensor], list[Tensor]]:
        def watched(operands: Sequence[Tensor]) -> list[Tensor]:
            self._leaves = {id(operands[position]) for position in wanted}
            try:
                return program(operands)
            finally:
                self._leaves = set()

        run = graphs.backward if self.world.mode == "graph" else self._eager_backward
        outputs, gradients = run(watched, inputs, wanted, cotangent)
        if any(gradient is None for gradient in gradients):
            raise RuntimeError("backward leaves an input without a gradient")
        return outputs, gradients

    def _eager_backward(
        self,
        program: Program[Tensor],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        cotangent: Tensor,
    ) -> tuple[list[Tensor], list[Tensor]]:
        self._forced.clear()
        leaves = [inputs[position].requires_grad_() for position in wanted]
        with _awaited():
            outputs = program(inputs)
            # Not `autograd.grad`: where a gradient is the cotangent itself, it frees the latter.
            outputs[-1].backward(cotangent)
        return outputs, [self._forced.get(id(leaf), leaf.grad) for leaf in leaves]

    def _cast(
        self, x: Tensor, to: Layout, mesh: Mesh | None = None, gradto: Layout | None = None
    ) -> Tensor:
        check_parts(x.shape, mesh or from_placement(x.placement), to)
        if gradto:
            check_parts(x.shape, from_placement(x.placement), gradto)
        if gradto and id(x) in self._leaves:
            if x.is_lazy:
                raise UnsupportedError("a graph gives a parameter's gradient in its own layout")
            # `.grad` is cast to the leaf's layout, so only a hook sees the forced one.
            x.register_hook(partial(self._forced.__setitem__, id(x)))
        placement = mesh and to_placement(mesh)
        return x.to_global(placement, to_sbp(to), grad_sbp=gradto and to_sbp(gradto))

    def _randint(self, low: int, high: int, out: TensorType, generator: int = 0) -> Tensor:
        source = self._generator if generator else None
        return flow.randint(low, high, out.shape, generator=source, **_factory_arguments(out))


@contextmanager
def _awaited() -> Iterator[None]:
    """Ops run behind their calls. One that aborts must do so in its own case, refused or not."""
    try:
        yield
    finally:
        flow._oneflow_internal.eager.Sync()


def _factory_arguments(spec: TensorType) -> dict[str, Any]:
    check_parts(spec.shape, spec.mesh, spec.known_layout)
    return {
        "dtype": to_flow_dtype(spec.dtype),
        "placement": to_placement(spec.mesh),
        "sbp": to_sbp(spec.known_layout),
    }
