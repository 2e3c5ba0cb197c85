"""A plan as text, and as the JSON that `sbpcheck map` reads."""

from collections.abc import Iterator, Sequence

import msgspec

from sbpcheck.oracle.plans.collectives import Collective
from sbpcheck.oracle.plans.plan import Plan
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.programs.syntax import shown_call
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.mesh import name_ranks
from sbpcheck.oracle.tensors.tensor import shape_name

FORMAT = 1


class ValueEntry(msgspec.Struct):
    name: str
    dtype: str
    shape: tuple[int, ...]
    mesh: str
    layout: str
    origin: str  # of the layout: "given", "completed", or an "inserted" cast
    made_by: str  # empty for an input


class PlanFile(msgspec.Struct, kw_only=True):
    """`map` needs only the collectives, so a file that is written by hand may have no more."""

    format: int
    id: str = ""  # runs the program with its casts, if any id can say it
    world_size: int = 0
    values: list[ValueEntry] = []
    collectives: list[Collective]
    bytes_sent: dict[int, int] = {}  # by rank


def plan_file_of(plan: Plan) -> PlanFile:
    graph, names = plan.graph, list(plan.names)
    values = []
    for number, (value, x) in enumerate(zip(graph.values, plan.types, strict=True)):
        origin = "given" if number in plan.given else "completed"
        made_by = ""
        if isinstance(value, Step):
            if not names[number]:
                origin, names[number] = "inserted", f"{names[value.operands[0]]}'"
                while names[number] in names[:number]:
                    names[number] += "'"
            made_by = shown_call(value, (names[n] for n in value.operands))
        layout = str(x.layout)
        values.append(
            ValueEntry(
                names[number], dtype_name(x.dtype), x.shape, str(x.mesh), layout, origin, made_by
            )
        )
    sent = {
        rank: sum(each.bytes_sent.get(rank, 0) for each in plan.collectives)
        for rank in sorted(graph.ranks)
    }
    return PlanFile(
        format=FORMAT,
        id=plan.id,
        world_size=graph.world_size,
        values=values,
        collectives=plan.collectives,
        bytes_sent=sent,
    )


def plan_lines(plan: PlanFile, ranks: Sequence[int]) -> Iterator[str]:
    yield from _table(
        [
            (
                x.name,
                f"{x.dtype}:{shape_name(x.shape)}",
                x.mesh,
                x.layout,
                x.origin,
                x.made_by,
            )
            for x in plan.values
        ],
        head=("value", "type", "mesh", "layout", "", ""),
    )
    for rank in ranks:
        own = [each for each in plan.collectives if rank in each.ranks]
        count = f"{len(own)} collective{'s' * (len(own) != 1)}"
        yield from ("", f"rank {rank} sends {plan.bytes_sent[rank]:,} bytes in {count}")
        yield from (f"  {line}" for line in _table([_row(each, rank) for each in own]))
    yield from ("", f"all ranks send {sum(plan.bytes_sent.values()):,} bytes")
    yield from [f"sbpcheck run {plan.id}"] * bool(plan.id)


def _row(collective: Collective, rank: int) -> tuple[str, ...]:
    kind, who = collective.kind, name_ranks(collective.ranks)
    if kind == "send" and rank in (collective.root, collective.peer):
        sends = rank == collective.root
        kind, who = (
            ("send", f"to {collective.peer}") if sends else ("receive", f"from {collective.root}")
        )
    elif collective.root is not None:
        who += f", root {collective.root}"
    tensor = f"{collective.dtype}:{shape_name(collective.shape)}"
    return kind, who, tensor, f"{collective.bytes_sent[rank]:,} bytes", collective.cause


def _table(rows: Sequence[tuple[str, ...]], head: tuple[str, ...] = ()) -> Iterator[str]:
    rows = [head, *rows] if head else rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
