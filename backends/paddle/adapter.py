"""The adapter of `paddle`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, distributed
from paddle.distributed.auto_parallel.api import dtensor_from_local

from sbpcheck.backends.paddle.calls import CALLS
from sbpcheck.backends.paddle.joining import join
from sbpcheck.backends.paddle.translation import (
    from_paddle_dtype,
    from_placements,
    from_process_mesh,
    to_numpy,
    to_paddle,
    to_placements,
    to_process_mesh,
)
from sbpcheck.backends.protocol import Backend, Program, UnsupportedError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

# Paddle's classes of error do not tell a refusal from a failed check inside it, so the words must.
_REFUSALS = re.compile(
    "|".join(
        [
            # A key that is undefined comes of a tensor that Paddle failed to make.
            r"The kernel with key \((?!Undefined, ).*\) of kernel `\w+` is not registered",
            r'function "\w+" is not implemented for data type `\w+`',
            r"Unimplemented cpu kernel for (CReduceScatterOp|all_to_all)",
            r"(?<=\(Unimplemented\) )Can not reshard from in_dist_attr",
            r"(?<=\(Unimplemented\) )Tensor Axis\[\w+\] is Sharded by two different mesh dimension",
            r"channel's dims mapping must be equal to filter channel's dims mapping in conv2d",
            r"reshape only support local shape dim is divisible by the mesh dim",
            r"Trying to shard the softmax_normalize axis of the input tensor",
            r"Integer value -?\d+ exceeds int32 range",  # the ends of randint
            r"'begin_norm_axis' in Op\(LayerNorm\) should be greater than zero",
        ]
    )
)
_WRAPPING = ("gather_along", "scatter_add")
_STRICT = ("embedding", "cross_entropy", "nll")


def cast(x: Tensor, to: Layout, mesh: Mesh | None = None, gradto: Layout | None = None) -> Tensor:
    own = to_process_mesh(from_process_mesh(x.process_mesh))
    if gradto is not None and not x.stop_gradient:
        x.register_hook(lambda flowing: distributed.reshard(flowing, own, to_placements(gradto)))
    return distributed.reshard(x, to_process_mesh(mesh) if mesh else own, to_placements(to))


def randint(low: int, high: int, out: TensorType) -> Tensor:
    mesh, placements = to_process_mesh(out.mesh), to_placements(out.known_layout)
    return distributed.dtensor_from_fn(
        paddle.randint, mesh, placements, low, high, list(out.shape), out.dtype.name
    )


def partial_fc_sample(weight: Tensor, labels: Tensor, samples: int) -> Tensor:
    raise UnsupportedError("Paddle's class_center_sample is for plain tensors and process groups")


class PaddleBackend(Backend[Any]):
    name = "paddle"
    split_rule = "chunk"
    process_per_rank = True
    conventions = Conventions(
        # Indexing by a tensor of more dimensions does not check, so it has no convention.
        large_index=dict.fromkeys(("gather/0d", "gather/1d", *_WRAPPING, *_STRICT), "refuse"),
        negative_index={"*": "wrap", **dict.fromkeys(_STRICT, "refuse")},
        # Every rank draws the whole tensor, and keeps its part.
        layout_invariant_rng=True,
    )

    def version(self) -> str:
        return str(paddle.__version__)

    def start(self) -> None:
        join(self.world)

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        return {**CALLS, "cast": cast, "randint": randint, "partial_fc_sample": partial_fc_sample}

    def seed(self, seed: int, generator: bool) -> None:
        if generator:
            raise UnsupportedError("Paddle's randint takes no generator")
        paddle.seed(seed)

    def place(self, tensor: Sharded) -> Tensor:
        spec = tensor.type
        mesh, placements = to_process_mesh(spec.mesh), to_placements(spec.known_layout)
        # A rank that is not on the mesh takes part with a tensor that Paddle discards.
        (shard,) = tensor.shards.values() or [np.zeros((0,) * spec.ndim, spec.dtype)]
        local = to_paddle(shard)
        if not spec.shape:  # With empty `dims`, the call below takes a summand for the whole.
            return dtensor_from_local(local, mesh, placements)
        # What `dtensor_from_local` makes, but that infers a wrong shape from uneven shards.
        return Tensor(
            local,
            dims=list(spec.shape),
            process_mesh=mesh,
            placements=placements,
            place=paddle.CPUPlace(),
        )

    def read(self, tensor: Tensor) -> Sharded:
        mesh, (rank,) = from_process_mesh(tensor.process_mesh), self.world.ranks
        layout = from_placements(tensor.placements)
        spec = TensorType(from_paddle_dtype(tensor.dtype), tuple(tensor.shape), mesh, layout)
        return Sharded(spec, {rank: to_numpy(tensor._local_value())} if rank in mesh.ranks else {})

    def backward(
        self, program: Program[Any], inputs: Sequence[Any], wanted: Sequence[int], cotangent: Any
    ) -> tuple[list[Any], list[Any]]:
        leaves = [inputs[position] for position in wanted]
        for leaf in leaves:
            leaf.stop_gradient = False
        outputs = program(inputs)
        outputs[-1].backward(cotangent)
        gradients = [leaf.grad for leaf in leaves]
        if any(gradient is None for gradient in gradients):
            raise RuntimeError("after backward, an input's grad is None")
        return outputs, gradients

    def detach(self, tensor: Tensor) -> Tensor:
        return tensor.detach()

    def refusal(self, error: Exception) -> str | None:
        found = _REFUSALS.search(str(error))
        return found[0] if found else None
