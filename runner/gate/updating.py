"""Bringing an expectations file in line with a run, keeping the comments and reasons it has."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from sbpcheck.gate.expectations import FORMAT, NEVER_EXPECTED, Entry, Expectations
from sbpcheck.gate.learning import Learner
from sbpcheck.gate.reading import header_lines, parse_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.files import read_text, replace_file
from sbpcheck.reports.results import BackendInfo, CaseResult, Results
from sbpcheck.reports.text import printable
from sbpcheck.selection.cases import LEVELS, is_glob
from sbpcheck.selection.sampling import without_seed
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, listed

# Rarer symptoms share entries, or a thoroughly broken backend would get hundreds.
_SYMPTOMS_APART = 20

# By case, the reason and the conditions of a removed entry that was right about it.
_Heirs = dict[tuple[str, str], Entry]


def update_expectations(results: Results, path: Path) -> Counter[str]:
    """Write or update the file. Returns how many entries were kept, changed, removed and added."""
    cases = _usable_cases(results)
    suite, is_new = results.plan.suite_version or VERSION, not path.exists()
    text = f"format = {FORMAT}\nsuite = {suite}\n" if is_new else read_text(path)
    old = parse_expectations(path, text)

    # Only a run of all that the file speaks for shows that an entry is not needed any more.
    level = LEVELS.get(results.plan.level)
    every_case = results.complete and results.plan.parts == 1 and len(cases) == len(results.cases)
    whole = every_case and level is not None and (old.level is None or level >= old.level)
    scope: dict[str, object] = {"suite": suite}
    if is_new or old.level is not None:  # A level would narrow a file that has none.
        scope["level"] = results.plan.level
    if old.sampled or results.plan.sampled:
        scope["sampled"] = _samples(old, results)
    document = _with_keys(text, scope if whole else {})
    every_mode = len({case.mode for case in cases}) >= len(results.backend.modes)

    active = [entry for entry in old.entries if entry.holds_for(results.backend)]
    changes: Counter[str] = Counter()
    removed: list[int] = []
    heirs: _Heirs = {}
    for number, entry in enumerate(old.entries):
        matched = list(filter(entry.matches, cases)) if entry in active else []
        right = [case for case in matched if case.status in entry.status]
        wrong = [case.id for case in matched if not _allowed(case, active)]
        outdated = whole and (every_mode or entry.mode) and len(wrong) > len(right) / 4
        if not wrong:
            changes["kept"] += 1
        elif not outdated and _exempt(document[_spelling(document, "expect")][number], wrong):
            changes["changed"] += 1
        else:
            blank = Entry(
                status=(), reason=entry.reason, version=entry.version, device=entry.device
            )
            heirs |= dict.fromkeys((case.key for case in right), blank)
            removed.append(number)

    text = _without(tomlkit.dumps(document), removed)
    rest = [e for e in parse_expectations(path, text).entries if e.holds_for(results.backend)]
    absent = {} if whole else _absent(cases, old.level, results.backend)
    header = f"[[{_spelling(document, 'expect')}]]"
    added = [
        f"{header}\n{tomlkit.dumps(_table(entry))}"
        for entry in _new_entries(cases, absent, rest, heirs, results.backend)
    ]
    text = "\n".join([f"{text.rstrip()}\n", *added])
    parse_expectations(path, text)
    replace_file(path.resolve(), text.encode())
    return changes + Counter(removed=len(removed), added=len(added))


def _usable_cases(results: Results) -> list[CaseResult]:
    cases = [
        msgspec.structs.replace(case, id=case.id.removesuffix(f"/seed={results.seed}"))
        for case in results.cases
        if case.status != Status.NOT_RUN
    ]
    if not cases:
        raise InputError("no case of that run has a result; give a run that judged some")
    for case in cases:
        if case.status in NEVER_EXPECTED or case.status not in list(Status):
            raise InputError(f"{case.id} is {case.status}, which cannot be expected; mend it first")
    return cases


def _samples(old: Expectations, results: Results) -> Any:
    """The run's own, and the file's for the modes that did not run."""
    ran, table = {case.mode.lower() for case in results.cases}, tomlkit.inline_table()
    samples = {mode: sample for mode, sample in old.sampled.items() if mode not in ran}
    for mode, sample in (samples | results.plan.sampled).items():
        fields = tomlkit.inline_table()
        fields.update({"one_in": sample.one_in} | ({"tags": sample.tags} if sample.tags else {}))
        table[mode.lower()] = fields
    return table


def _absent(
    cases: Sequence[CaseResult], level: Level | None, backend: BackendInfo
) -> dict[str, list[str]]:
    """The ids and tags of the cases that a run left out of the file's level, or of its own."""
    ran = {case.id for case in cases}
    if level is None:
        level = Level.SMOKE if ran <= set(listed(Level.SMOKE)) else Level.STANDARD
    left_out = (name for name in listed(level) if name not in ran)
    return {name: parse_id(name).tags(backend.split_rule) for name in left_out}


def _with_keys(text: str, keys: dict[str, object]) -> Any:
    """The document with these top-level keys. New ones follow `format`, and no entry's comment."""
    document = tomlkit.parse(text)
    missing = {
        key: value for key, value in keys.items() if _spelling(document, key) not in document
    }
    after_format = re.compile(r"""(?im)^\s*["']?format\b.*\n""")
    text = after_format.sub(lambda line: line[0] + tomlkit.dumps(missing), f"{text}\n", count=1)
    document = tomlkit.parse(text)
    for key, value in keys.items():
        document[_spelling(document, key)] = value
    return document


def _without(text: str, numbers: Sequence[int]) -> str:
    """The text less those entries, each with the comment right above it and with no other."""
    lines = text.split("\n")
    starts = [*header_lines(lines), len(lines)]
    for number in reversed(numbers):
        start, end = starts[number], min(starts[number + 1], len(lines))
        while not lines[end - 1].strip() or _ends_in_comment(lines[start:end]):
            end -= 1
        while _ends_in_comment(lines[starts[number - 1] if number else 0 : start]):
            start -= 1
        start -= not lines[start - 1].strip()
        del lines[start:end]
        starts[number] = start
    return "\n".join(lines)


def _ends_in_comment(lines: Sequence[str]) -> bool:
    """The last line of a string of several lines can look like one."""
    if not lines[-1].lstrip().startswith("#"):
        return False
    try:
        tomlkit.parse("\n".join(lines[:-1]))
    except TOMLKitError:
        return False
    return True


def _allowed(case: CaseResult, entries: Sequence[Entry]) -> bool:
    return any(case.status in entry.status and entry.matches(case) for entry in entries)


def _exempt(table: Any, names: Sequence[str]) -> bool:
    """Take these cases out of an entry. False if that leaves nothing of it."""
    ids_key, except_key = _spelling(table, "ids"), _spelling(table, "except_ids")
    ids, gone = _as_list(table.get(ids_key, [])), {*names, *map(without_seed, names)}
    staying = [text for text in ids if is_glob(text) or parse_id(text).id not in gone]
    if ids and not staying:
        return False
    if len(staying) < len(ids):
        table[ids_key] = _array(staying)
    if not ids or any(map(is_glob, staying)):
        exempted = [*_as_list(table.get(except_key, [])), *sorted(set(names))]
        table[except_key] = _array(exempted)
    return True


def _new_entries(
    cases: Sequence[CaseResult],
    absent: Mapping[str, list[str]],
    entries: Sequence[Entry],
    heirs: _Heirs,
    backend: BackendInfo,
) -> Iterator[Entry]:
    """Entries for the cases that neither pass nor are allowed for."""
    for mode in dict.fromkeys(case.mode for case in cases):
        in_mode = [case for case in cases if case.mode == mode]
        open_cases = [c for c in in_mode if c.status != Status.PASS and not _allowed(c, entries)]
        if not open_cases:
            continue
        common = dict(Counter(case.symptom for case in open_cases).most_common(_SYMPTOMS_APART))
        plain = Entry(status=(), reason="", device=(backend.device,) * (backend.device != "cpu"))
        modes = (mode.lower(),) * (len(backend.modes) > 1)
        kinds: dict[tuple[Entry, str], list[CaseResult]] = {}
        for case in open_cases:
            blank = replace(heirs.get(case.key, plain), status=(case.status,), mode=modes)
            symptom = case.symptom if case.symptom in common and not blank.reason else ""
            kinds.setdefault((blank, symptom), []).append(case)

        # Nothing is known of the cases that did not run, so no new pattern may match them.
        unknown = [CaseResult(name, mode, "", Status.NOT_RUN, 0, absent[name]) for name in absent]
        learner = Learner(in_mode + unknown)
        for (blank, _), alike in sorted(kinds.items(), key=lambda kind: -len(kind[1])):
            for entry in learner.entries(alike, blank):
                example = min(filter(entry.matches, alike), key=lambda case: len(case.id))
                yield replace(entry, reason=blank.reason or _reason(example))


def _reason(example: CaseResult) -> str:
    reason = printable(example.reason).strip() or example.status
    return reason if example.status == Status.UNSUPPORTED else f"as in {example.id}: {reason}"


def _table(entry: Entry) -> Any:
    fields = {
        "status": entry.status,
        "reason": (entry.reason,),
        "version": (str(entry.version),) if entry.version else (),
        "mode": entry.mode,
        "device": entry.device,
        "tags": entry.tags,
        "except_tags": entry.except_tags,
        "ids": entry.ids.texts,
        "except_ids": entry.except_ids.texts,
    }
    table = tomlkit.document()
    for key, values in fields.items():
        if values:
            table[key] = (
                _array(values) if key.endswith(("tags", "ids")) or values[1:] else values[0]
            )
    return table


def _array(values: Sequence[str]) -> Any:
    array = tomlkit.array()
    array.extend(values)
    return array.multiline(sum(map(len, values)) > 70)


def _as_list(value: Any) -> list[str]:
    return [str(value)] if isinstance(value, str) else [str(item) for item in value]


def _spelling(table: Any, key: str) -> str:
    """A key as the file spells it."""
    return next((str(written) for written in table if written.lower() == key), key)
