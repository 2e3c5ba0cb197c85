"""The forms that a script can take. Each adds lines, so it takes the first that shows its fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sbpcheck.backends.scripts.source import sliced
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import ProgramDemo
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class Form:
    local_inputs: bool = False  # It makes inputs from each rank's shard, and has none scattered.
    local_results: bool = False  # It compares each rank's shard, and has nothing gathered.
    # Where one device is wrong too, the right answer comes from f32 or from the oracle.
    reference: Literal["same", "f32", "written"] = "same"


def forms(types: Sequence[TensorType], setup: str = "") -> Iterator[Form]:
    """On an unusual mesh, a fault in scattering or gathering could pass for the case's own."""
    usual = not setup and all(list(x.mesh.ranks) == sorted(x.mesh.ranks) for x in types)
    for reference in ("same", "f32", "written"):
        if reference == "f32" and not any(map(is_half, types)):
            continue
        if usual:
            yield Form(False, False, reference)
            yield Form(False, True, reference)
        yield Form(True, True, reference)
        yield Form(True, False, reference)


def origin_of_answer(form: Form, demo: ProgramDemo) -> list[str]:
    """A comment for a right answer that is not from the same call on one device."""
    if demo.refusal or demo.graph.sources or form.reference == "same":
        return []
    origin = "from the same call in float32" if form.reference == "f32" else "worked out with numpy"
    return [f"# The right answer, {origin}."]


def is_half(x: TensorType) -> bool:
    return x.kind == "float" and x.dtype.itemsize == 2


def held_as(answer: Answer, verdict: Verdict, rule: str) -> TensorType | None:
    """The type in which the ranks hold a tensor, if that is known and valid."""
    seen = verdict.subject and verdict.subject.tensor
    layout = seen.type.layout if seen else answer.type.layout
    if verdict.indirect or not layout:
        return None
    try:
        regions(held := answer.type.laid_out(layout), rule)
    except InputError:
        return None
    return held


def reduced_parts(held: TensorType, expected: str, module: str, rule: str) -> list[tuple[str, str]]:
    """The source of each group's reduced `shards`, with that of the part that it must equal."""
    layout, spans, parts = held.known_layout, regions(held, rule), []
    for ranks in held.mesh.groups(layout.partial_axes()):
        first, *others = (f"shards[{rank}]" for rank in ranks)
        for other in others:
            extreme = "maximum" if PMAX in layout else "minimum" if PMIN in layout else ""
            first = f"{module}.{extreme}({first}, {other})" if extreme else f"{first} + {other}"
        if (count := layout.parts(held.mesh, PAVG)) > 1:
            first = f"({first}) / {count}"
        parts.append((first, sliced(expected, spans[ranks[0]], held.shape)))
    return parts


def may_hang(verdict: Verdict) -> bool:
    """Whether its script needs a time limit. That of a pass is for trying other versions."""
    return verdict.status not in (Status.WRONG, Status.ERROR, Status.CRASH)


def watchdog(verdict: Verdict, timeout: float) -> list[str]:
    line = f"faulthandler.dump_traceback_later({timeout:g}, exit=True)  # It ends a hang."
    return [line] * may_hang(verdict)
