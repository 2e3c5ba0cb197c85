"""cast: the same global value in another layout, on the same mesh or on another."""

import math
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.primitives.definition import Primitive, RankContext
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, bounds
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN, B, Entry, Layout, P, Partial, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.splits import overlap, region_shape, window
from sbpcheck.oracle.tensors.tensor import TensorType


def _result(
    x: TensorType, *, to: Layout, mesh: Mesh | None = None, gradto: Layout | None = None
) -> TensorType:
    if gradto is not None:
        x.laid_out(gradto)
    return x.laid_out(to, mesh)


def new_partials(x: TensorType, result: TensorType) -> list[int]:
    """The axes on which the result is a partial that `x` is not known to be."""
    before, after = x.layout if x.mesh == result.mesh else None, result.known_layout
    return [axis for axis in after.partial_axes() if not before or before[axis] != after[axis]]


def _reference(result: TensorType, x: Reference, **_: object) -> Reference:
    # A backend may make new summands by dividing.
    adding = set(result.known_layout.axes(P, PAVG)) & set(new_partials(x.type, result))
    shares = math.prod(result.mesh.shape[axis] for axis in adding)
    summands = result.known_layout.parts(result.mesh, P, PAVG) > 1
    if result.kind != "float":
        return replace(x, type=result, summand_size=x.as_summand_size if summands else None)
    moved = replace(x, type=result, partial=summands)
    return moved.divided_among(shares) if shares > 1 else moved


def _gradient(
    cotangent: Tracer, _y: Tracer, x: Tracer, *, gradto: Layout | None = None, **_: object
) -> list[Tracer]:
    # Any layout is right. The input's own is the usual one, but summands would only add work.
    usual = (x.type.layout or Layout.broadcast(x.type.mesh)).reduced()
    return [cast(cotangent, to=gradto or usual, mesh=x.type.mesh)]


def _is_free(source: Entry, target: Entry) -> bool:
    """The signature table for one mesh axis."""
    padded = isinstance(source, Split) and isinstance(target, Partial)
    rescaled = all(isinstance(entry, Partial) and entry.adds for entry in (source, target))
    return source in (target, B) or padded or rescaled


def _signature(
    x: TensorType, *, to: Layout, mesh: Mesh | None = None, **_: object
) -> Layout | None:
    source = x.known_layout
    if (mesh or x.mesh) != x.mesh or not all(map(_is_free, source, to)):
        return None
    # The table is not enough in 2-D: a split that stays must also keep its depth of nesting.
    for dim in range(x.ndim):
        before, after = source.nesting(dim), to.nesting(dim)
        kept = [axis for axis in before if axis in after]
        if before[: len(kept)] != kept or after[: len(kept)] != kept:
            return None
    return to


def _local(context: RankContext, shard: Array, **_: object) -> Array:
    (x,), to = context.operands, context.result.known_layout
    low, high = bounds(x.dtype)
    neutral = low if PMAX in to else high if PMIN in to else 0
    held, wanted = context.region(x), context.region(context.result)
    result = np.full(region_shape(wanted), neutral, x.dtype)
    if (both := overlap(held, wanted)) is not None:
        window(result, both, wanted)[...] = window(shard, both, held)

    position = x.mesh.coordinates[context.rank]
    for before, after, size, at in zip(x.known_layout, to, x.mesh.shape, position, strict=True):
        if before == after or not (isinstance(after, Partial) and after.adds):
            continue
        if before == B:
            if after == P and at > 0:
                result[...] = 0
        elif after != P:  # The mean will divide what should only be added.
            result[...] = result * size
        elif isinstance(before, Partial):
            result[...] = result / size
    return result


CAST = Primitive(
    name="cast",
    result=_result,
    reference=_reference,
    signature=_signature,
    local=_local,
    gradient=_gradient,
)


def cast(x: Tracer, *, to: Layout, mesh: Mesh | None = None) -> Tracer:
    return CAST.bind(x, to=to) if mesh is None else CAST.bind(x, to=to, mesh=mesh)
