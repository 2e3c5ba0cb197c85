"""Tags: the conditions of a case that no glob over its id can express."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.splits import UNEVEN_RULES, region_shape, regions
from sbpcheck.oracle.tensors.tensor import TensorType

TAGS = {
    "accumulation": "gradients are accumulated over microbatches",
    "broadcast": "an op broadcasts an operand",
    "chain": "the program has more than one step",
    "empty": "a tensor has no elements",
    "empty_shard": "a shard is empty, but not its tensor",
    "generator": "random numbers come from a generator object",
    "grad": "backward runs too",
    "inplace": "a step overwrites its operand",
    "mesh_change": "a value moves to another mesh",
    "moves_data": "the case sends data between ranks",
    "named_ranks": "a mesh is not on ranks 0, 1, 2, ... in order",
    "native": "training uses the framework's own wrappers, such as FSDP (`via=native`)",
    "negative_axis": "an axis is counted from the end",
    "nested_split": "two mesh axes split one dimension",
    "new_partial": "a cast asks for a partial on a mesh axis where its operand may not be one",
    "nonsquare": "the mesh is not square",
    "partial_index": "indices are held as the summands of several ranks",
    "partial_input": "an input or the cotangent is partial",
    "partial_output": "a step asks for a partial layout",
    "permuted_ranks": "a mesh names its ranks out of order",
    "scalar": "a tensor is 0-d",
    "setup": "the framework is in another state than its default (`setup=`)",
    "short_index": "indices are shorter than the tensor along an axis that they do not index",
    "split_axis": "the axis that an op works along is split",
    "start_outside": "a slice does not fit where it starts",
    "strided_split": "an inner mesh axis splits a dimension before an outer one does",
    "subgroup": "a group leaves out ranks of its world",
    "through_files": "a tensor is saved to files and loaded again",
    "traced": "an argument is passed as a run-time value",
    "uneven": "shards are uneven",
    "unit_axis": "a mesh has an axis of size 1",
    "unit_shard": "in a reshape, a dimension has length 1 in a shard but not in the whole tensor",
    "weighted": "a loss has class weights",
}


def graph_tags(graph: Graph) -> Iterator[str]:
    """The tags that follow from a graph's steps."""
    if len(graph.steps) > 1:
        yield "chain"
    if graph.grad:
        yield "grad"
    if graph.setup:
        yield "setup"
    if len({tensor.mesh for tensor in graph.types}) > 1:
        yield "mesh_change"
    for step in graph.steps:
        yield from OPS[step.op].tags(*graph.operand_types(step), **step.keywords)
        yield from (name for name, _ in step.arguments if name in ("inplace", "traced"))


def layout_tags(
    fed: Sequence[TensorType], requested: Sequence[TensorType], rule: str | None
) -> Iterator[str]:
    """The tags that follow from the layouts that a case is fed, and that it asks for."""
    for tag, tensors in (("partial_input", fed), ("partial_output", requested)):
        for tensor in tensors:
            yield from _tensor_tags(tensor, rule)
            if tensor.known_layout.partial_axes():
                yield tag


@lru_cache(maxsize=4096)
def _tensor_tags(tensor: TensorType, rule: str | None) -> tuple[str, ...]:
    mesh, layout = tensor.mesh, tensor.known_layout
    dims = range(tensor.ndim)
    conditions = {
        "empty": tensor.size == 0,
        "empty_shard": tensor.size > 0 and any(_empty_shards(tensor, rule)),
        "named_ranks": mesh.ranks != tuple(range(mesh.size)),
        "nested_split": any(len(layout.nesting(dim)) > 1 for dim in dims),
        "nonsquare": len(set(mesh.shape)) > 1,
        "permuted_ranks": mesh.ranks != tuple(sorted(mesh.ranks)),
        "scalar": tensor.ndim == 0,
        "strided_split": layout.is_strided(),
        "uneven": any(tensor.shape[dim] % tensor.parts(dim) for dim in dims),
        "unit_axis": 1 in mesh.shape,
    }
    return tuple(tag for tag, holds in conditions.items() if holds)


def _empty_shards(tensor: TensorType, rule: str | None) -> Iterator[bool]:
    for each in [rule] if rule in UNEVEN_RULES else UNEVEN_RULES:
        yield from (0 in region_shape(region) for region in regions(tensor, each).values())
