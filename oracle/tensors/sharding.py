"""Between a global array and its shards: `scatter` and `assemble`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from sbpcheck.oracle.errors import ShardError
from sbpcheck.oracle.tensors.dtypes import Array, differs, dtype_name, same
from sbpcheck.oracle.tensors.layout import B, Layout, LayoutLike
from sbpcheck.oracle.tensors.mesh import Mesh, MeshLike
from sbpcheck.oracle.tensors.splits import UNEVEN_RULES, check_rule, region_shape, regions, window
from sbpcheck.oracle.tensors.summands import make_summands, reduce_summands
from sbpcheck.oracle.tensors.tensor import Shape, Sharded, TensorType, shape_name

T = TypeVar("T")


def scatter(
    x: npt.ArrayLike, mesh: MeshLike, layout: LayoutLike, rule: str = "balanced"
) -> list[Array]:
    """The shards of `x`, one for each rank of the mesh, from the lowest rank to the highest."""
    x, mesh = np.asarray(x), Mesh.parse(mesh)
    tensor = TensorType(x.dtype, x.shape, mesh, None).laid_out(Layout.parse_on(layout, mesh))
    shards = distribute(x, tensor, rule, key="scatter").shards
    return [shards[rank].copy() for rank in sorted(shards)]


def assemble(
    shards: Iterable[npt.ArrayLike], mesh: MeshLike, layout: LayoutLike, rule: str | None = None
) -> Array:
    """The global array of shards in `scatter`'s order, which were cut by `rule` or by any rule.

    Raises `ShardError`, naming the rank, unless the shards are a valid form of one array.
    """
    mesh = Mesh.parse(mesh)
    layout = Layout.parse_on(layout, mesh)
    if rule is not None:
        check_rule(rule)
    arrays = [np.asarray(shard) for shard in shards]
    if len(arrays) != mesh.size:
        raise ShardError(
            f"got {len(arrays)} shards for mesh {mesh}; pass one for each of its {mesh.size} ranks"
        )
    held = dict(zip(sorted(mesh.ranks), arrays, strict=True))
    dtype = _commonest(array.dtype for array in arrays)
    ndim = _commonest(array.ndim for array in arrays)
    layout.check(mesh, ndim, dtype)
    for rank, array in held.items():
        if array.ndim != ndim:
            raise ShardError(f"rank {rank} holds a {array.ndim}-d shard, and others {ndim}-d ones")

    tensor = Sharded(TensorType(dtype, _global_shape(held, mesh, layout), mesh, layout), held)
    rule = rule or min(UNEVEN_RULES, key=lambda rule: len(misfits(tensor, rule)))
    for problem in misfits(tensor, rule) or unequal_replicas(tensor):
        raise ShardError(problem)
    return combine(tensor, rule)


def distribute(
    x: Array, tensor: TensorType, rule: str, key: str, bits: int | None = None
) -> Sharded:
    """`x` laid out as `tensor` says. Shards may be views; see `make_summands` for `bits`."""
    held = regions(tensor, rule)
    summands = make_summands(x, tensor.mesh, tensor.known_layout, key, bits)
    return Sharded(tensor, {rank: window(summands[rank], held[rank]) for rank in held})


def combine(tensor: Sharded, rule: str) -> Array:
    """The global array of shards that are known to be valid."""
    whole = np.empty(tensor.type.shape, tensor.type.dtype)
    for ranks, value in reduced_groups(tensor):
        window(whole, regions(tensor.type, rule)[ranks[0]])[...] = value
    return whole


def reduced_groups(tensor: Sharded) -> list[tuple[Sequence[int], Array]]:
    """Each set of ranks that hold the summands of one slice, and the value of that slice."""
    mesh, layout = tensor.type.mesh, tensor.type.known_layout
    return [
        (ranks, reduce_summands([tensor.shards[rank] for rank in ranks], mesh, layout))
        for ranks in mesh.groups(layout.partial_axes())
    ]


def misfits(tensor: Sharded, rule: str) -> list[str]:
    """A sentence for each rank whose shard has the wrong dtype or shape."""
    want, problems = tensor.type, []
    for rank, region in sorted(regions(want, rule).items()):
        shard = tensor.shards[rank]
        if shard.dtype != want.dtype:
            problems.append(
                f"rank {rank} holds a shard of dtype {dtype_name(shard.dtype)}, "
                f"want {dtype_name(want.dtype)}"
            )
        elif shard.shape != region_shape(region):
            problems.append(
                f"rank {rank} holds a shard of shape {shape_name(shard.shape)}, want "
                f"{shape_name(region_shape(region))} "
                f"({shape_name(want.shape)} as {want.layout}, split rule {rule})"
            )
    return problems


def unequal_replicas(tensor: Sharded) -> list[str]:
    """A sentence for each rank that differs from most of the ranks it should be a copy of."""
    shards, problems = tensor.shards, []
    axes = tensor.type.known_layout.axes(B)
    for ranks in tensor.type.mesh.groups(axes) if axes else ():
        usual, *others = max(_alike(ranks, shards), key=len)
        for rank in sorted(set(ranks) - {usual, *others}):
            at = tuple(np.argwhere(differs(shards[rank], shards[usual]))[0].tolist())
            problems.append(
                f"rank {rank} differs from its replica on rank {usual}: at {list(at)} of the "
                f"shard it has {shards[rank][at]!s}, not {shards[usual][at]!s}"
            )
    return problems


def _alike(ranks: Sequence[int], shards: Mapping[int, Array]) -> list[list[int]]:
    classes: list[list[int]] = []
    for rank in ranks:
        if (found := next((c for c in classes if same(shards[rank], shards[c[0]])), None)) is None:
            classes.append([rank])
        else:
            found.append(rank)
    return classes


def _global_shape(shards: Mapping[int, Array], mesh: Mesh, layout: Layout) -> Shape:
    """The length that most lines of ranks add up to, so that one odd shard takes the blame."""
    return tuple(
        _commonest(
            sum(shards[rank].shape[dim] for rank in line)
            for line in mesh.groups(layout.nesting(dim))
        )
        for dim in range(shards[mesh.ranks[0]].ndim)
    )


def _commonest(values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]
