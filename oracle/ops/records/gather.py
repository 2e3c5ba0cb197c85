"""The ops of the suite `gather` that take indices."""

from collections.abc import Callable, Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.conventions import Conventions, Outside
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import AXIS, INPLACE, Parameter, flag, optional, parse_integer
from sbpcheck.oracle.ops.checks import (
    axis_of,
    axis_tags,
    need_indices,
    need_kind,
    need_one_dtype,
    need_shape,
)
from sbpcheck.oracle.ops.definition import Headroom, Indexes, Op, OpDoc
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Layout, Split, partials_of
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name

UNDECLARED = Outside()
_ADDED_ROWS = (
    "Exact. A gradient that adds more terms than the dtype has bits for is bounded as a sum."
)


def outside_of(op: str) -> Callable[..., dict[str, Any]]:
    """The `conventions` of an op whose second operand is its indices."""

    def conventions(declared: Conventions, _rule: str, *operands: TensorType) -> dict[str, Any]:
        return {"outside": declared.outside(op, operands[1].ndim)}

    return conventions


def resolved(
    x: Tracer, indices: Tracer, axis: int, outside: Outside, skip: int | None = None
) -> Tracer:
    """Checked indices along an axis of x, with the convention for those out of range applied."""
    need_indices(indices)
    if x.type.shape[axis] == 0 and indices.type.size:
        raise InputError(f"axis {axis} is empty, so no index is in range; use empty indices")
    return prims.resolve_indices(indices, length=x.type.shape[axis], outside=outside, skip=skip)


def index_tags(
    x: TensorType, indices: TensorType, *_: TensorType, axis: int = 0, **__: Any
) -> Iterator[str]:
    if indices.layout and indices.layout.parts(x.mesh, *partials_of(indices.dtype)) > 1:
        yield "partial_index"
    yield from axis_tags(x, [axis])


def _roles(x: TensorType, *_: TensorType, axis: int = 0, **__: Any) -> list[Indexes | None]:
    return [None, Indexes(x.shape[axis], x.mesh)]


def _gather(x: Tracer, indices: Tracer, *, axis: int, outside: Outside = UNDECLARED) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    return prims.take(x, resolved(x, indices, axis, outside), axis=axis)


GATHER = Op(
    name="gather",
    suite="gather",
    doc=OpDoc(
        meaning="numpy's `take`: the dimensions of the indices take the place of `axis=`.",
        gradient="Each slice of the cotangent is added at its index.",
        bound=_ADDED_ROWS,
        example="gather/2/f32:4x6:S0/i64:8:B/axis=0",
    ),
    operands=("x", "indices"),
    parameters=(AXIS,),
    define=_gather,
    headroom=lambda _x, indices, **_: Headroom("moves", gradient_terms=max(indices.size, 1)),
    roles=_roles,
    tags=index_tags,
    conventions=outside_of("gather"),
)


def _along(x: Tracer, indices: Tracer, axis: int) -> int:
    axis, have, want = axis_of(x.type.ndim, axis), x.type.shape, indices.type.shape
    if len(have) != len(want) or any(
        asked > length
        for dim, (asked, length) in enumerate(zip(want, have, strict=True))
        if dim != axis
    ):
        raise InputError(
            f"indices of shape {shape_name(want)} do not fit {shape_name(have)}; give them as many "
            f"dimensions, none of them longer except axis {axis}"
        )
    return axis


def _gather_along(
    x: Tracer, indices: Tracer, *, axis: int, outside: Outside = UNDECLARED
) -> Tracer:
    axis = _along(x, indices, axis)
    return prims.take_along_axis(x, resolved(x, indices, axis, outside), axis=axis)


def _along_tags(
    x: TensorType, indices: TensorType, *_: TensorType, axis: int, **__: Any
) -> Iterator[str]:
    yield from index_tags(x, indices, axis=axis)
    if any(indices.shape[d] < x.shape[d] for d in range(x.ndim) if d != axis % x.ndim):
        yield "short_index"


GATHER_ALONG = Op(
    name="gather_along",
    suite="gather",
    doc=OpDoc(
        meaning="torch's `gather`: each index takes the place of its own coordinate on `axis=`. "
        "Along another axis the indices may be shorter than x, and then no split of it is free.",
        gradient="Each element of the cotangent is added where it was taken from.",
        bound=_ADDED_ROWS,
        example="gather_along/2/f32:4x6:S0/i64:4x8:S0/axis=1",
    ),
    operands=("x", "indices"),
    parameters=(AXIS,),
    define=_gather_along,
    headroom=lambda _x, i, *, axis: Headroom("moves", gradient_terms=max(i.shape[axis], 1)),
    roles=_roles,
    tags=_along_tags,
    conventions=outside_of("gather_along"),
)


def _scatter_add(
    x: Tracer,
    indices: Tracer,
    updates: Tracer,
    *,
    axis: int,
    outside: Outside = UNDECLARED,
    **_: Any,
) -> Tracer:
    axis = _along(x, indices, axis)
    need_kind(x, "int", "float")
    need_one_dtype(x, updates)
    need_shape(updates, "the updates", indices.type.shape)
    return prims.scatter_add(x, resolved(x, indices, axis, outside), updates, axis=axis)


SCATTER_ADD = Op(
    name="scatter_add",
    suite="gather",
    doc=OpDoc(
        meaning="x with each update added where `gather_along` would take it from.",
        gradient="The cotangent for x, and its `gather_along` for the updates.",
        bound="That of a sum, of an element and the updates that land on it.",
        example="scatter_add/2/f32:4x6:S0/i64:4x8:S0/f32:4x8:S0/axis=1",
    ),
    operands=("x", "indices", "updates"),
    parameters=(AXIS, INPLACE),
    define=_scatter_add,
    headroom=lambda _x, i, _u, *, axis, **_: Headroom("adds", terms=i.shape[axis] + 1),
    roles=_roles,
    tags=_along_tags,
    conventions=outside_of("scatter_add"),
)


def _embedding(
    table: Tracer,
    indices: Tracer,
    *,
    padding: int | None = None,
    outside: Outside = UNDECLARED,
    **_: Any,
) -> Tracer:
    need_kind(table, "float")
    if table.type.ndim != 2:
        raise InputError(f"the table is {table.type.ndim}-d; use a 2-d one")
    rows = table.type.shape[0]
    if padding is not None and not -rows <= padding < rows:
        raise InputError(f"padding={padding} is no row of {rows}; use {-rows} to {rows - 1}")
    return _gather(table, indices, axis=0, outside=outside)


def _embedding_gradient(
    g: Tracer,
    _y: Tracer,
    table: Tracer,
    indices: Tracer,
    *,
    padding: int | None = None,
    scale: int = 0,
    outside: Outside = UNDECLARED,
) -> list[Tracer | None]:
    rows, width = table.type.shape
    found = resolved(table, indices, 0, outside)
    if padding is not None:
        found = resolved(table, found, 0, Outside(negative="zero"), skip=padding % rows)
    total = prims.index_add(prims.inexact(g) if scale else g, found, axis=0, shape=(rows, width))
    if not scale:
        return [total, None]
    ones = prims.constant(table, 1, (*indices.type.shape, 1))
    uses = prims.index_add(ones, found, axis=0, shape=(rows, 1))
    return [prims.div(total, prims.clamp(uses, low=1, high=None)), None]


def _embedding_roles(
    table: TensorType, _: TensorType, *, padding: int | None = None, **__: Any
) -> list[Indexes | None]:
    rows = table.shape[0]
    return [None, Indexes(rows, table.mesh, favourite=None if padding is None else padding % rows)]


EMBEDDING = Op(
    name="embedding",
    suite="gather",
    doc=OpDoc(
        meaning="The rows of a 2-d float table at the indices. The row `padding=` is looked up "
        "like any other.",
        gradient="As `gather`'s, with none for the row `padding=`. With `scale=1`, each row's is "
        "divided by how often the global indices name it.",
        bound=f"{_ADDED_ROWS} With `scale=1` the gradient is bounded as a mean.",
        example="embedding/2/f32:4x6:S0/i64:8:B",
    ),
    operands=("table", "indices"),
    parameters=(optional("padding", parse_integer, "0"), flag("scale")),
    define=_embedding,
    gradient=_embedding_gradient,
    headroom=lambda _t, i, **_: Headroom("moves", gradient_terms=max(i.size, 1)),
    roles=_embedding_roles,
    tags=index_tags,
    conventions=outside_of("embedding"),
)


def _partial_fc_sample(
    weight: Tracer,
    labels: Tracer,
    *,
    samples: int,
    split_rule: str = "balanced",
    key: str = "",
    drawn: Array | None = None,
) -> tuple[Tracer, Tracer, Tracer]:
    need_kind(weight, "float")
    need_indices(labels)
    spec = weight.type
    if spec.ndim != 2 or labels.type.ndim != 1:
        raise InputError("the weight must be 2-d and the labels 1-d; write them like 12x4 and 6")
    if spec.layout is None:
        raise InputError("the weight's layout says who samples which classes; cast it to one first")
    if spec.layout.is_strided():
        raise InputError("classes are sampled in the order of the ranks; use S in the place of SS")
    parts = spec.layout.parts(spec.mesh, Split(0))
    if not 0 < samples <= spec.shape[0] or samples % parts:
        raise InputError(
            f"samples={samples} cannot be shared out; use a multiple of {parts}, the number of "
            f"ranks that split the classes, from {parts} to {spec.shape[0]}"
        )
    resolved(weight, labels, 0, Outside("refuse", "refuse"))
    everywhere = prims.cast(labels, to=Layout.broadcast(spec.mesh))
    sampled = prims.sample_classes(
        weight, everywhere, samples=samples, split_rule=split_rule, key=key, drawn=drawn
    )
    return prims.index_of(labels, sampled), sampled, prims.take(weight, sampled, axis=0)


PARTIAL_FC_SAMPLE = Op(
    name="partial_fc_sample",
    suite="gather",
    doc=OpDoc(
        meaning="From a weight with a row for each class: the mapped labels, `samples=` sampled "
        "labels, and the sampled weight. Each of the p ranks that split the classes keeps its "
        "distinct positive ones, and fills up to `samples` / p with random others of its own. A "
        "rank with more positives, or with fewer classes, must refuse. The sampled labels are "
        "judged by the properties `range`, `distinct`, `positives` and `shares`; then "
        "`sampled[mapped]` must be the labels, and the sampled weight `weight[sampled]`.",
        gradient="The cotangent of the sampled weight, in the sampled rows.",
        bound="Exact.",
        example="partial_fc_sample/2/f32:12x4:S0/i64:4:B/samples=8",
    ),
    operands=("weight", "labels"),
    parameters=(Parameter("samples", parse_integer, example="8"),),
    define=_partial_fc_sample,
    gradient=lambda g, results, weight, _labels, **_: [
        prims.index_add(g, results[1], axis=0, shape=weight.type.shape),
        None,
    ],
    headroom=lambda *_, **__: Headroom("moves"),
    roles=_roles,
    tags=index_tags,
    conventions=lambda _declared, rule, *_: {"split_rule": rule},
    drawn=1,
)
