"""The JSON files of an export. `docs/cases.schema.json` is made from these classes."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.randomness import Probe
from sbpcheck.oracle.programs.portable import Kind

FORMAT = 1
CASES, RUNTIME, STATUS = "cases.jsonl", "runtime.json", "status.json"

_Dtype = Literal["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]
_Entry = Annotated[str, Meta(pattern="^(SS?[0-9]+|B|P|Pavg|Pmax|Pmin)$")]


def folder_of(name: str, rule: str) -> str:
    """An answer to another export is never in this one's folders."""
    return hashlib.sha256(f"{FORMAT}\n{rule}\n{name}".encode()).hexdigest()[:20]


def input_file(rank: int) -> str:
    return f"in.{rank}.safetensors"


def output_file(rank: int | str) -> str:
    return f"out.{rank}.safetensors"


class Mesh(Struct):
    """A grid of ranks. `ranks` lists them in row-major order."""

    shape: list[int]
    ranks: list[int]


class Tensor(Struct):
    """`shape` is global, and `mesh` is a position in the case's `meshes`.

    `layout` has an entry for each mesh axis. It is null where the runtime may choose.
    """

    name: str
    dtype: _Dtype
    shape: list[int]
    mesh: int
    layout: list[_Entry] | None


class Input(Tensor):
    """Its shards are in the files `in.RANK.safetensors`, in row-major order.

    With `strides`, the case is about a tensor that has those in memory, counted in elements.
    """

    strides: list[int] | None


class Output(Tensor):
    """The runtime writes its shards to the files `out.RANK.safetensors`.

    It is of some `kind`, belongs to the value `of`, and may be left out unless it is `required`.
    `draw` says how a further draw is seeded.
    """

    kind: Kind
    of: str
    required: bool
    draw: Probe | None


class Step(Struct):
    """A call of an op on earlier values. `arguments` also has those that are at their defaults."""

    op: str
    operands: list[str]
    arguments: dict[str, Any]
    results: list[Tensor]


class Backward(Struct):
    """It runs from the input `cotangent`, which is the gradient of the value `of`."""

    of: str
    learning_rate: float | None


class ExportedCase(Struct):
    """A line of `cases.jsonl`. Readers must skip the fields that they do not know.

    `folder` is relative to that file, `rule` is the split rule, and `seed` is for random steps.
    `setup` names a state of the runtime, and is empty for the default one.
    """

    format: Literal[1]
    id: str
    folder: Annotated[str, Meta(pattern="^[0-9a-f]{20}$")]
    rule: Literal["balanced", "chunk", "even"]
    world_size: int
    setup: str
    seed: int
    meshes: list[Mesh]
    inputs: list[Input]
    steps: list[Step]
    backward: Backward | None
    outputs: list[Output]


class ListedCase(Struct):
    """All that the judge takes from a line. The rest follows from the id."""

    format: int
    id: str
    folder: str
    rule: str = ""


class Runtime(Struct):
    """`runtime.json`."""

    name: str = "runtime"
    version: str = "unknown"
    device: str = "cpu"
    conventions: Conventions = field(default_factory=Conventions)


class Outcome(Struct):
    """`status.json`."""

    status: str
    reason: str | None = None
    step: int | None = None  # the one that raised, counted from 0
