"""`summary.md`, for a CI job's summary page. A backend's words stand only in code blocks."""

import re
from collections import Counter
from collections.abc import Iterable

from sbpcheck.reports.coverage import missed_lines
from sbpcheck.reports.grid import cast_grids
from sbpcheck.reports.results import Results, exit_code
from sbpcheck.reports.text import (
    backend_line,
    caveat_lines,
    finding_lines,
    gate_line,
    printable,
    reason_lines,
    statuses_in_order,
)


def markdown(results: Results) -> str:
    verdict = {0: "passes", 1: "fails", 3: "undecided"}[exit_code(results.cases, results.has_ended)]
    counts = Counter((case.suite, case.status) for case in results.cases)
    statuses = statuses_in_order(status for _, status in counts)
    table = [
        ["suite", *map(_word, statuses)],
        ["---", *["---:"] * len(statuses)],
        *(
            [_word(suite), *(str(counts[suite, status]) for status in statuses)]
            for suite in sorted({suite for suite, _ in counts})
        ),
    ]
    parts = [
        f"# sbpcheck: {verdict}",
        code_block(
            [
                backend_line(results.backend),
                results.command,
                *caveat_lines(results),
                gate_line(results),
            ]
        ),
        "\n".join(f"| {' | '.join(row)} |" for row in table),
    ]
    for title, lines in (
        ("Failures", list(finding_lines(results))),
        ("Not judged", list(reason_lines(results))),
        ("Ops with a sharding rule that it did not reach", missed_lines(results)),
        ("Casts", list(cast_grids(results.cases))),
    ):
        parts += [f"## {title}", code_block(lines)] if lines else []
    return "\n\n".join(parts) + "\n"


def _word(name: str) -> str:
    return re.sub(r"\W", " ", name)


def code_block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(map(printable, lines)).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
