"""A run of cases as an entry of the history: what it was of, and its counts."""

import re
from collections import Counter, defaultdict

from sbpcheck.oracle.calls.signature import CALL_SUITES, split_head
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.diff import compare
from sbpcheck.reports.results import Results, exit_code
from sbpcheck.reports.site.cases import is_saved_check, read_outcomes, store_cases, unseeded_id
from sbpcheck.reports.site.entries import Changes, Counts, RunEntry, common_fields, digest
from sbpcheck.reports.site.pieces import Pieces
from sbpcheck.reports.text import caveat_lines, statuses_in_order


def run_entry(run: Results, pieces: Pieces) -> RunEntry:
    cases, plan = run.cases, run.plan
    suites: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        suites[case.suite][case.status] += 1
    samples = [f"{mode} ran on 1 case in {each.one_in}" for mode, each in plan.sampled.items()]
    common = common_fields(run, len(cases))
    outcomes = sorted((case.id, case.mode, case.status) for case in cases)
    attempt = digest(run.backend.version, run.started, plan.digest, plan.part, plan.parts)
    return RunEntry(
        **common,
        gate=exit_code(cases, run.has_ended),
        ran=sum(case.status != Status.NOT_RUN for case in cases),
        selection=_selection(run),
        notes=[*samples, *caveat_lines(run)],
        table=store_cases(run, pieces),
        digest=digest(common["key"], run.backend.version, outcomes),
        attempt=attempt if run.started and plan.digest else "",
        counts=_in_order(sum(suites.values(), Counter())),
        suites=[(suite, _in_order(counts)) for suite, counts in suites.items()],
        modes=list(dict.fromkeys(case.mode for case in cases)),
        surprises=sum(bool(case.surprise) for case in cases),
        planned=max(plan.cases, len(cases)),
        seed=run.seed,
        level=plan.level,
        part=plan.part,
        parts=plan.parts,
        retry=bool(plan.retried),
        subject=_subject(run),
        examples=_examples(run) if is_saved_check(run) else "",
    )


def changes_between(old: RunEntry, new: RunEntry, pieces: Pieces) -> Changes:
    diff = compare(
        read_outcomes(old.table, pieces, unless_in=new.table),
        read_outcomes(new.table, pieces, unless_in=old.table),
    )
    changed = len(diff.regressions) + len(diff.fixes) + len(diff.others)
    return Changes(
        since=old.key,
        regressions=len(diff.regressions),
        fixes=len(diff.fixes),
        others=len(diff.others),
        same=new.ran - len(diff.added) - changed,
        added=len(diff.added),
        added_failures=sum(is_failure(case.status) for case in diff.added),
        dropped=len(diff.dropped),
    )


def _selection(run: Results) -> str:
    """Which cases a mode samples depends on the seed, and a level grows from release to release."""
    plan, modes = run.plan, sorted({case.mode for case in run.cases})
    unsampled = (case for case in run.cases if case.mode not in plan.sampled)
    chosen = plan.level or sorted({unseeded_id(case.id, run.seed) for case in unsampled})
    return digest(chosen, modes, plan.part, plan.parts)


def _subject(run: Results) -> str:
    if is_saved_check(run):
        return split_head(run.cases[0].id)[0]
    if run.command.startswith("sbpcheck fuzz"):
        return "fuzz"
    suites = {case.suite for case in run.cases}
    return ", ".join(sorted(suites)) if suites <= set(CALL_SUITES) else ""


def _examples(run: Results) -> str:
    """A function's dtypes and shapes, or a model's meshes."""
    rest = split_head(run.cases[0].id)[1]
    tensors = " ".join(re.findall(r"/(\w+:\w+):", rest)) or "no tensors"
    return rest if re.match(r"\w+=", rest) else tensors


def _in_order(counts: Counter[str]) -> Counts:
    return [(status, counts[status]) for status in statuses_in_order(counts)]
