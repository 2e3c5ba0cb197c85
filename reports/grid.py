"""The src x dst grids of a summary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.results import LEFT_OUT, CaseResult

# A program of one step that names its target layout.
_ONE_CAST = re.compile(r"(\w+)/[^/]+/\w+:\w+:([^/]+)/to=([^/]+)(?:/\w+=[^/]+)*")
_WIDEST = 16
_BASIC = ("S0", "S1", "B", "P")
_LEGEND = (
    ". pass   X failure   - unsupported   + some pass, some unsupported   ? not run   blank: none",
    "S0 split along dimension 0   SS0 strided   B broadcast   P partial sum, or avg, max or min",
)

_Layout = tuple[str, ...]
_Cells = dict[tuple[_Layout, _Layout], list[str]]


def cast_grids(cases: Iterable[CaseResult]) -> Iterator[str]:
    """A grid for each op and number of mesh axes, over all of those meshes, shapes and dtypes."""
    grids: dict[tuple[str, int, int], _Cells] = defaultdict(dict)
    for case in cases:
        if case.symptom != LEFT_OUT and (match := _ONE_CAST.fullmatch(case.id)):
            source, target = tuple(match[2].split(",")), tuple(match[3].split(","))
            moved = len(target) if "/mesh=" in case.id else 0  # A case that never ran has no tags.
            grids[match[1], moved, len(source)].setdefault((source, target), []).append(case.status)
    for (op, moved, axes), cells in sorted(grids.items()):
        title = f"{op}s on {axes}-D meshes"
        if moved:
            title = f"{op}s from a {axes}-D mesh to another, {moved}-D mesh"
        statuses = Counter(status for each in cells.values() for status in each)
        if moved and len(statuses) == 1:  # Most backends treat these all alike.
            yield from (f"{title}: {count} {status}" for status, count in statuses.items())
        else:
            yield from _grid(title, cells)
    if grids:
        yield from (*_LEGEND, "")


def _grid(title: str, cells: _Cells) -> Iterator[str]:
    rows, columns = (_shown({key[side] for key in cells}) for side in (0, 1))
    marks = {key: _mark(statuses) for key, statuses in cells.items()}
    outside = [
        s for (a, b), each in cells.items() if a not in rows or b not in columns for s in each
    ]
    margin = max(len("src"), *(len(",".join(row)) for row in rows))
    width = 1 + max(2, *(len(entry) for column in columns for entry in column))
    yield f"{title}: rows are src, columns are dst"
    for entries in zip(*columns, strict=True):  # A line for each mesh axis keeps columns narrow.
        yield " " * (margin + 2) + "".join(entry.rjust(width) for entry in entries)
    for row in rows:
        line = "".join(marks.get((row, column), "").rjust(width) for column in columns)
        yield f"  {','.join(row):{margin}}{line}".rstrip()
    if outside:
        failed = sum(map(is_failure, outside))
        yield f"  not shown: {len(outside)} in other layouts, of which {failed} failed"
    yield ""


def _shown(layouts: set[_Layout]) -> list[_Layout]:
    """All of them if they fit; otherwise those over S0, S1, B and P first."""
    ordered = sorted(layouts, key=lambda layout: [("SBP".find(e[0]), e) for e in layout])
    if len(ordered) <= _WIDEST:
        return ordered
    basic = [layout for layout in ordered if set(layout) <= set(_BASIC)]
    return (basic or ordered)[:_WIDEST]


def _mark(statuses: list[str]) -> str:
    if any(map(is_failure, statuses)):
        return "X"
    if Status.NOT_RUN in statuses:
        return "?"
    if Status.UNSUPPORTED in statuses:
        return "+" if Status.PASS in statuses else "-"
    return "."
