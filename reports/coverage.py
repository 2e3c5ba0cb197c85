"""Which of the ops that a framework can shard a run of its op database really reached."""

from collections.abc import Iterator
from textwrap import wrap

from sbpcheck.reports.results import Results


def missed_ops(results: Results) -> list[str]:
    reached = {op for case in results.cases for op in case.reached}
    return [op for op in results.ops_with_rules if op not in reached]


def coverage_lines(results: Results) -> Iterator[str]:
    if total := len(results.ops_with_rules):
        reached = total - len(missed_ops(results))
        yield (
            f"it reached {reached} of the {total} ops that have a sharding rule and run on a CPU "
            f"({reached / total:.0%}); summary.md names the others"
        )


def missed_lines(results: Results) -> list[str]:
    return wrap(" ".join(missed_ops(results)), 100)
