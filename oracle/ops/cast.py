"""cast: the same global value in another layout, on the same mesh or on another."""

import math
from collections.abc import Iterator

import numpy as np

from sbpcheck.oracle.dtypes import Array, bounds
from sbpcheck.oracle.layout import PAVG, PMAX, PMIN, B, Entry, Layout, P, Partial, Split
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.ops.definition import Apply, Indexes, Op, Parameter, Site, T
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.splits import overlap, region_shape, window
from sbpcheck.oracle.tensor import TensorType


def _result(
    x: TensorType, *, to: Layout, mesh: Mesh | None = None, gradto: Layout | None = None
) -> TensorType:
    if gradto is not None:
        x.laid_out(gradto)
    return x.laid_out(to, mesh)


def _new_partials(x: TensorType, result: TensorType) -> list[int]:
    """The axes on which the result is a partial that `x` is not known to be."""
    before, after = x.layout if x.mesh == result.mesh else None, result.known_layout
    return [axis for axis in after.partial_axes() if not before or before[axis] != after[axis]]


def _reference(result: TensorType, x: Reference, **_: object) -> Reference:
    # A backend may make new summands by dividing.
    adding = set(result.known_layout.axes(P, PAVG)) & set(_new_partials(x.type, result))
    shares = math.prod(result.mesh.shape[axis] for axis in adding)
    moved = x.moved(result, lambda array: array)
    return moved.shared_out(shares) if shares > 1 else moved


def _gradient(
    apply: Apply[T], cotangent: T, x: T, *, gradto: Layout | None = None, **_: object
) -> list[T]:
    # Any layout is right. The input's own is the usual one, but summands would only add work.
    entries = x.type.layout or Layout.broadcast(x.type.mesh)
    usual = Layout(B if isinstance(entry, Partial) else entry for entry in entries)
    return [apply("cast", cotangent, to=gradto or usual, mesh=x.type.mesh)]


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
    for split in map(Split, range(x.ndim)):
        before, after = source.axes(split), to.axes(split)
        kept = [axis for axis in before if axis in after]
        if before[: len(kept)] != kept or after[: len(kept)] != kept:
            return None
    return to


def _local(site: Site, shard: Array, **_: object) -> Array:
    (x,), to = site.operands, site.result.known_layout
    low, high = bounds(x.dtype)
    neutral = low if PMAX in to else high if PMIN in to else 0
    held, wanted = site.region(x), site.region(site.result)
    result = np.full(region_shape(wanted), neutral, x.dtype)
    if (both := overlap(held, wanted)) is not None:
        window(result, both, wanted)[...] = window(shard, both, held)

    position = x.mesh.coordinates[site.rank]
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


def _tags(x: TensorType, *, to: Layout, mesh: Mesh | None = None, **_: object) -> Iterator[str]:
    if _new_partials(x, x.laid_out(to, mesh)):
        yield "new_partial"
    if x.layout is None:
        return
    if mesh is not None:
        yield "moves_data"
        return
    # Along an axis of size 1 every entry means the same.
    source, target = (
        Layout(entry if size > 1 else B for entry, size in zip(layout, x.mesh.shape, strict=True))
        for layout in (x.layout, to)
    )
    if _signature(x.laid_out(source), to=target) is None:
        yield "moves_data"


def _indexes(result: Indexes | None, _x: TensorType, **_: object) -> list[Indexes | None]:
    return [result]


CAST = Op(
    name="cast",
    suite="cast",
    operands=("x",),
    parameters=(
        Parameter("to", Layout.parse, example="B"),
        Parameter("mesh", Mesh.parse, example="4", required=False, default=lambda x: x.mesh),
        Parameter("gradto", Layout.parse, example="B", required=False),
    ),
    result=_result,
    reference=_reference,
    gradient=_gradient,
    signature=_signature,
    local=_local,
    indexes=_indexes,
    tags=_tags,
)
