"""Tags: the conditions of a case that no glob over its id can express."""

from collections.abc import Iterator
from functools import lru_cache

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Case
from sbpcheck.oracle.tensors.layout import Split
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
    "moves_data": "a cast or a reshape from a layout that the id names is not free",
    "named_ranks": "a mesh is not on ranks 0, 1, 2, ... in order",
    "native": "training goes through the framework's own machinery",
    "negative_axis": "an axis is counted from the end",
    "nested_split": "two mesh axes split one dimension",
    "new_partial": "a cast asks for a partial on an axis that the id does not give it before",
    "nonsquare": "the mesh is not square",
    "partial_index": "indices are held as the summands of several ranks",
    "partial_input": "an input or the cotangent is partial",
    "partial_output": "a step asks for a partial layout",
    "permuted_ranks": "a mesh names its ranks out of order",
    "scalar": "a tensor is 0-d",
    "short_index": "indices are shorter than the tensor along an axis that they do not index",
    "split_axis": "the axis that an op works along is split",
    "start_outside": "a slice does not fit where it starts",
    "subgroup": "a group leaves out ranks of its world",
    "traced": "an argument is passed as a run-time value",
    "uneven": "a mesh axis does not divide the dimension that it splits",
    "unit_axis": "a mesh has an axis of size 1",
    "unit_shard": "a reshape meets a shard with a length of 1 that the tensor does not have",
    "weighted": "a loss has class weights",
}


def tags_of(case: Case, rule: str | None = None) -> list[str]:
    """A case's tags, sorted. `empty_shard` depends on the split rule; with none, any counts."""
    fed, requested, training = case.fed_types, case.requested_types, case.training
    conditions = {
        "chain": len(case.steps) > 1,
        "grad": bool(case.grad or training),
        "accumulation": training and training.accumulate > 1,
        "native": training and training.native,
        "mesh_change": any(value.type.mesh != case.mesh for value in case.values),
        "partial_input": any(tensor.known_layout.partial_axes() for tensor in fed),
        "partial_output": any(tensor.known_layout.partial_axes() for tensor in requested),
    }
    found = {tag for tag, holds in conditions.items() if holds}
    for tensor in fed + requested:
        found.update(_tensor_tags(tensor, rule))
    for step in case.steps:
        found.update(OPS[step.op].tags(*case.operand_types(step), **step.keywords))
        found.update(name for name, _ in step.arguments if name in ("inplace", "traced"))
    return sorted(found)


@lru_cache(maxsize=4096)
def _tensor_tags(tensor: TensorType, rule: str | None) -> tuple[str, ...]:
    mesh, layout = tensor.mesh, tensor.known_layout
    splits = [Split(dim) for dim in range(tensor.ndim)]
    conditions = {
        "empty": tensor.size == 0,
        "empty_shard": tensor.size > 0 and any(_empty_shards(tensor, rule)),
        "named_ranks": mesh.ranks != tuple(range(mesh.size)),
        "nested_split": any(len(layout.axes(split)) > 1 for split in splits),
        "nonsquare": len(set(mesh.shape)) > 1,
        "permuted_ranks": mesh.ranks != tuple(sorted(mesh.ranks)),
        "scalar": tensor.ndim == 0,
        "uneven": any(tensor.shape[split.dim] % layout.parts(mesh, split) for split in splits),
        "unit_axis": 1 in mesh.shape,
    }
    return tuple(tag for tag, holds in conditions.items() if holds)


def _empty_shards(tensor: TensorType, rule: str | None) -> Iterator[bool]:
    for each in [rule] if rule in UNEVEN_RULES else UNEVEN_RULES:
        yield from (0 in region_shape(region) for region in regions(tensor, each).values())
