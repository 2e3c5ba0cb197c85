"""The graphs that one change makes of a graph, for shrinking a failure. Bold ones come first."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.editing import Draft
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.dtypes import DType, parse_dtype
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, P, Partial, Split, Strided, partials_of
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

_SIZES = ("start", "size", "samples", "step")
_F32 = parse_dtype("f32")


def shorter_graphs(graph: Graph) -> Iterator[Graph]:
    """With no setup, or fewer steps."""
    draft = Draft.of(graph)
    yield from (replace(each, setup="") for each in _legal([draft]))
    yield from _legal(_fewer_steps(draft))
    yield from (replace(each, sgd=0) for each in _legal([draft]))


def smaller_graphs(graph: Graph) -> Iterator[Graph]:
    """With fewer ranks, fewer elements, or plainer layouts and arguments."""
    draft = Draft.of(graph)
    for change in (_fewer_ranks, _fewer_members, _later_starts, _other_lengths, _plainer):
        yield from _legal(change(draft))


def _legal(drafts: Iterable[Draft]) -> Iterator[Graph]:
    for draft in drafts:
        with suppress(InputError):
            if (built := draft.build()).steps:
                yield built


def _fewer_steps(draft: Draft) -> Iterator[Draft]:
    graph = draft.graph
    for step in draft.operands:
        yield replace(draft, outputs=(step,), grad=None)
    for step in list(draft.operands)[:-1]:
        whole = Layout.broadcast(graph.values[step].type.mesh)
        for grad in dict.fromkeys([draft.grad, whole] if draft.grad else []):
            yield replace(draft, outputs=(step,), grad=grad)
    yield replace(draft, grad=None)
    for output in draft.outputs:
        others = [n for n in draft.outputs if n != output]
        step = max(n for n in draft.operands if n <= output)
        for outputs in filter(None, (others, [*others, *draft.operands[step]])):
            if any(n not in draft.inputs for n in outputs):
                yield replace(draft, outputs=tuple(outputs))
    for step, operands in draft.operands.items():
        for operand in operands if step not in draft.outputs else ():
            yield replace(draft, stand_ins={step: operand})


def _later_starts(draft: Draft) -> Iterator[Draft]:
    """With an input in the place of a result, in each layout that the backend may have given it."""
    for step in reversed([n for n in draft.operands if n not in draft.outputs]):
        made = draft.graph.values[step].type
        entries: list[Entry] = [B, *map(Split, range(made.ndim)), *partials_of(made.dtype)]
        layouts = map(Layout, product(entries, repeat=made.mesh.ndim))
        for layout in [made.layout] if made.layout else layouts if made.mesh.ndim < 3 else ():
            yield draft.with_input(step, replace(made, layout=layout))


def _fewer_ranks(draft: Draft) -> Iterator[Draft]:
    for mesh in dict.fromkeys(value.type.mesh for value in draft.graph.values):
        grids: list[dict[int, int]] = [{0: 1}]  # by the axes that stay, their new sizes
        sizes = dict(enumerate(mesh.shape))
        grids += [{axis: size} for axis, whole in sizes.items() for size in sorted({2, whole})]
        grids += [{a: s for a, s in sizes.items() if a != axis} for axis in sizes]
        grids += [sizes | {axis: size} for axis in sizes for size in _shorter(sizes[axis])]
        for grid in filter(None, [*grids, sizes]):
            shape = tuple(grid.values())
            lowest = sorted(mesh.ranks)[: math.prod(shape)]
            named = tuple(rank for rank in mesh.ranks if rank in lowest)
            for ranks in dict.fromkeys([tuple(range(len(lowest))), named]):
                with suppress(InputError):
                    yield draft.retyped(partial(_moved, mesh, Mesh(shape, ranks), list(grid)))


def _moved(old: Mesh, new: Mesh, axes: list[int], tensor: TensorType) -> TensorType:
    if tensor.mesh != old:
        return tensor
    return replace(tensor, mesh=new, layout=Layout(tensor.known_layout[axis] for axis in axes))


def _fewer_members(draft: Draft) -> Iterator[Draft]:
    """For steps that name groups: without a group, or without a rank and its row and slot."""
    grouped = {n: given for n, given in draft.arguments.items() if "groups" in given}
    for step, given in grouped.items():
        for group in given["groups"] if len(given["groups"]) > 1 else ():
            yield draft.with_arguments(step, groups=(group,))
    size = draft.graph.world_size
    for gone, slots in product(reversed(range(size)), (0, 1)) if grouped and size > 1 else ():
        fewer = draft.retyped(partial(_without_a_row, slots))
        for step, given in grouped.items():
            groups = [tuple(r - (r > gone) for r in each if r != gone) for each in given["groups"]]
            last = len(groups[0]) - 1
            members = {key: min(given[key], last) for key in ("root", "peer") if key in given}
            fewer = fewer.with_arguments(step, groups=tuple(groups), **members)
        yield fewer


def _without_a_row(slots: int, tensor: TensorType) -> TensorType:
    shape = tuple(length - (dim <= slots) for dim, length in enumerate(tensor.shape))
    mesh = Mesh.parse(max(tensor.mesh.size - 1, 1))
    return replace(tensor, shape=tuple(max(length, 0) for length in shape), mesh=mesh)


def _shorter(length: int) -> list[int]:
    return sorted(n for n in {1, 2, 3, 4, 6, length // 2, length - 2, length - 1} if 0 < n < length)


def _other_lengths(draft: Draft) -> Iterator[Draft]:
    graph = draft.graph
    shapes = [tensor.shape for tensor in graph.fed_types + graph.requested_types]
    ranks = graph.mesh.size
    for length in sorted({length for shape in shapes for length in shape}, reverse=True):
        even = -(-max(length, 1) // ranks) * ranks
        for other in dict.fromkeys([*_shorter(length), ranks, even, ranks + 1, 2 * ranks - 1]):
            rename = partial(_renamed, length, other)
            yield from _refitted(draft.retyped(partial(_reshaped, rename)), rename)
    for number, tensor in draft.inputs.items():
        for dim, length in enumerate(tensor.shape):
            for other in [*_shorter(length), ranks]:
                shape = (*tensor.shape[:dim], other, *tensor.shape[dim + 1 :])
                yield from _refitted(draft.with_input(number, replace(tensor, shape=shape)), tuple)
    for step, given in draft.arguments.items():
        for name in (name for name in _SIZES if name in given):
            for other in [0, *_shorter(abs(given[name]))]:
                yield draft.with_arguments(step, **{name: other})


def _renamed(old: int, new: int, shape: Shape) -> Shape:
    return tuple(new if length == old else length for length in shape)


def _reshaped(change: Callable[[Shape], Shape], tensor: TensorType) -> TensorType:
    return replace(tensor, shape=change(tensor.shape))


def _refitted(draft: Draft, change: Callable[[Shape], Shape]) -> Iterator[Draft]:
    """The draft; and with each way to make one `shape=` fit the new lengths."""
    yield draft
    for step, given in draft.arguments.items():
        if "shape" in given:
            shape = draft.graph.values[step].type.shape
            yield draft.with_arguments(step, shape=change(given["shape"]))
            for dim in range(len(shape)):
                yield draft.with_arguments(step, shape=(*shape[:dim], -1, *shape[dim + 1 :]))


def _plainer(draft: Draft) -> Iterator[Draft]:
    for dtype in dict.fromkeys(tensor.dtype for tensor in draft.inputs.values()):
        yield draft.retyped(partial(_as_f32, dtype))
    for number, tensor in draft.inputs.items():
        for layout in _plainer_layouts(tensor.known_layout):
            yield draft.with_input(number, replace(tensor, layout=layout))
    for layout in _plainer_layouts(draft.grad) if draft.grad else ():
        yield replace(draft, grad=layout)
    for step, given in draft.arguments.items():
        op = OPS[draft.graph.values[step].op]  # type: ignore[union-attr]
        for parameter in (p for p in op.parameters if p.name in given):
            if not parameter.required:
                yield draft.with_arguments(step, **{parameter.name: None})
            if isinstance(old := given[parameter.name], Layout):
                for layout in _plainer_layouts(old):
                    yield draft.with_arguments(step, **{parameter.name: layout})
            elif parameter.name == "axis" and isinstance(old, int) and old < 0:
                ndim = draft.graph.values[draft.operands[step][0]].type.ndim
                yield draft.with_arguments(step, axis=old + ndim)
        for count in op.operand_counts:
            yield replace(draft, operands={**draft.operands, step: draft.operands[step][:count]})
    yield from _without_a_dimension(draft)


def _as_f32(dtype: DType, tensor: TensorType) -> TensorType:
    return replace(tensor, dtype=_F32) if tensor.dtype == dtype else tensor


def _plainer_layouts(layout: Layout) -> Iterator[Layout]:
    for axis, entry in enumerate(layout):
        yield layout.with_entry(axis, B)
        if isinstance(entry, Partial):
            yield layout.with_entry(axis, P)
        if isinstance(entry, Strided):
            yield layout.with_entry(axis, Split(entry.dim))


def _without_a_dimension(draft: Draft) -> Iterator[Draft]:
    first = draft.graph.values[0].type
    for dim in (dim for dim, length in enumerate(first.shape) if length == 1):
        thinner = draft.retyped(partial(_squeezed, first.ndim, dim))
        for step, given in draft.arguments.items():
            if isinstance(axis := given.get("axis"), int | tuple):
                lowered = [a - (a > dim) for a in ([axis] if isinstance(axis, int) else axis)]
                thinner = thinner.with_arguments(
                    step, axis=lowered[0] if isinstance(axis, int) else tuple(lowered)
                )
        yield thinner


def _squeezed(ndim: int, dim: int, tensor: TensorType) -> TensorType:
    if tensor.ndim != ndim or Split(dim) in tensor.known_layout:
        return tensor
    entries = (
        type(e)(e.dim - 1) if isinstance(e, Split) and e.dim > dim else e
        for e in tensor.known_layout
    )
    shape = (*tensor.shape[:dim], *tensor.shape[dim + 1 :])
    return replace(tensor, shape=shape, layout=Layout(entries))
