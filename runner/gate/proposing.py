"""New entries for the cases of a run that need one: for each message, the conditions of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from posixpath import commonpath, dirname

from sbpcheck.gate.expectations import INDIRECT, Entry, Expectations
from sbpcheck.gate.learning import FEWEST_FOR_A_RULE, Learner, by_id
from sbpcheck.gate.matching import RAISING, message_of, message_pattern
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.results import BackendInfo, CaseResult
from sbpcheck.reports.text import printable
from sbpcheck.selection.cases import compile_globs
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

# By case, the reason and the conditions of an old entry that was right about it.
Heirs = Mapping[tuple[str, str], Entry]
_INDIRECT_REASON = "The layout of the result has no SBP form, so only its value is judged."
# To learn from part of a level, the rest must be listed. That is not worth it for fewer cases.
_FEWEST_IN_A_PART = 24


def new_entries(
    cases: Sequence[CaseResult],
    open_cases: Sequence[CaseResult],
    file: Expectations,
    heirs: Heirs,
    backend: BackendInfo,
    whole: bool,
) -> Iterator[Entry]:
    """For `open_cases`, which are some of the run's. `whole`: it had every case of the file."""
    plain = Entry(status=(), reason="", device=(backend.platform,) * (backend.device != "cpu"))
    kinds = defaultdict(list)
    for case in open_cases:
        blank = replace(heirs.get(case.key, plain), status=(file.status_of(case),))
        blank = replace(blank, message=patterns_of([case]))
        kinds[blank, "" if blank.message or blank.reason else case.symptom].append(case)

    fewest = FEWEST_FOR_A_RULE if whole else _FEWEST_IN_A_PART
    large = [case for alike in kinds.values() if len(alike) > fewest for case in alike]
    learner = cache(lambda: Learner(cases) if whole else _for_a_part(cases, large, file, backend))
    for (blank, _), alike in sorted(kinds.items(), key=lambda kind: -len(kind[1])):
        barred = barred_from(blank, file)
        found = (
            learner().entries(alike, blank, barred) if len(alike) > fewest else by_id(alike, blank)
        )
        for entry in found:
            example = min(filter(entry.matches, alike), key=lambda case: len(case.id))
            every_mode = len(entry.mode) >= len(backend.modes)
            reason = blank.reason or _reason(example, entry.status[0])
            yield replace(entry, reason=reason, mode=() if every_mode else entry.mode)


def patterns_of(cases: Sequence[CaseResult]) -> tuple[str, ...]:
    """Of their messages."""
    said = ((message_of(case), case.status in RAISING) for case in cases)
    return tuple(
        sorted({message_pattern(text, raised) for text, raised in said if text is not None})
    )


def barred_from(entry: Entry, file: Expectations) -> Callable[[CaseResult], bool]:
    """The cases that its condition must leave out. One refusal may take the place of another."""
    if entry.status == (Status.UNSUPPORTED,):
        return lambda case: case.status != Status.UNSUPPORTED
    return lambda case: not entry.allows(file.status_of(case), message_of(case))


def _for_a_part(
    cases: Sequence[CaseResult],
    wanted: Sequence[CaseResult],
    file: Expectations,
    backend: BackendInfo,
) -> Learner:
    """Nothing is known of the cases that did not run, so no new pattern may match them.

    Each pattern starts as its cases do, so only the listed ids that start so are looked at.
    """
    names = defaultdict(list)
    for case in wanted:
        names[case.id.partition("/")[0]].append(case.id)
    globs = {op: f"{commonpath(list(map(dirname, own)))}/*" for op, own in names.items()}
    ran, modes = {case.key for case in cases}, dict.fromkeys(case.mode for case in cases)
    level, unknown = file.level, list[CaseResult]()
    if level is None:
        smoke = set(listed(Level.SMOKE))
        level = Level.SMOKE if all(case.id in smoke for case in cases) else Level.STANDARD
    for glob in globs.values():
        for name in filter(compile_globs([glob]).match, listed(level, glob=glob)):
            if absent := [mode for mode in modes if (name, mode) not in ran]:
                tags = parse_id(name).tags(backend.split_rule)
                unknown += [CaseResult(name, mode, "", Status.NOT_RUN, 0, tags) for mode in absent]
    return Learner([*cases, *unknown], lambda name: globs[name.partition("/")[0]])


def _reason(example: CaseResult, status: str) -> str:
    if status == INDIRECT:
        return _INDIRECT_REASON
    reason = printable(example.reason).strip() or example.status
    return reason if status == Status.UNSUPPORTED else f"as in {example.id}: {reason}"
