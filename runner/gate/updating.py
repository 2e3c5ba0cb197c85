"""Bringing an expectations file in line with a run, keeping the comments and reasons it has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from sbpcheck.gate.editing import array, entry_text, exempt, spelling, with_keys, without_entries
from sbpcheck.gate.expectations import (
    FORMAT,
    NEVER_EXPECTED,
    PLATFORMS,
    Entry,
    Expectations,
    holding,
)
from sbpcheck.gate.matching import RAISING, message_of
from sbpcheck.gate.proposing import new_entries, patterns_of
from sbpcheck.gate.reading import parse_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.files import read_text, replace_file
from sbpcheck.reports.results import BackendInfo, CaseResult, Results
from sbpcheck.selection.cases import LEVELS
from sbpcheck.suites.catalog import VERSION


def update_expectations(results: Results, path: Path) -> Counter[str]:
    """Write or update the file. Returns how many entries were kept, changed, removed and added."""
    cases = _usable_cases(results)
    suite, is_new = results.plan.suite_version or VERSION, not path.exists()
    text = f"format = {FORMAT}\nsuite = {suite}\ndirect = true\n" if is_new else read_text(path)
    old = parse_expectations(path, text)
    if contradicted := _contradicted_on_this_device(old, cases, results.backend):
        text = _split_by_device(text, contradicted, results.backend)
        old = parse_expectations(path, text)

    # Only a run of all that the file speaks for shows that an entry is not needed any more.
    level = LEVELS.get(results.plan.level)
    every_case = results.complete and results.plan.parts == 1 and len(cases) == len(results.cases)
    whole = every_case and level is not None and (old.level is None or level >= old.level)
    # The file's scope holds on every device, so a run on GPUs cannot widen it.
    others = (_other_devices(entry, results.backend) for entry in old.entries)
    sets_scope = whole and (results.backend.device == "cpu" or not any(others))
    every_mode = len({case.mode for case in cases}) >= len(results.backend.modes)
    scope: dict[str, object] = {"suite": suite}
    if is_new or old.level is not None:  # A level would narrow a file that has none.
        scope["level"] = results.plan.level
    if old.sampled or results.plan.sampled:
        scope["sampled"] = _samples(old, results)
    if sets_scope and every_mode:
        scope["direct"], old = True, replace(old, direct=True)
    document = with_keys(text, {"format": FORMAT} | (scope if sets_scope else {}))

    active = [entry for entry in old.entries if entry.holds_for(results.backend)]
    changes: Counter[str] = Counter()
    removed: list[int] = []
    heirs: dict[tuple[str, str], Entry] = {}
    for number, entry in enumerate(old.entries):
        table = document[spelling(document, "expect")][number]
        matched = list(filter(entry.matches, cases)) if entry in active else []
        right = [case for case in matched if _allowed(case, [entry], old)]
        wrong = [case.id for case in matched if not _allowed(case, active, old)]
        seen_all = whole and (every_mode or bool(entry.mode))
        if not entry.message and set(RAISING).intersection(entry.status):  # It is of format 1.
            table["message"] = array((seen_all and patterns_of(right)) or ["*"])
        is_own = entry in active and not _other_devices(entry, results.backend)
        if entry.some and is_own and seen_all and not right:
            removed.append(number)
            continue
        if entry.some or not wrong:
            changes["kept"] += 1
            continue
        blank = Entry(status=(), reason=entry.reason, version=entry.version, device=entry.device)
        heirs |= dict.fromkeys((case.key for case in right), blank)
        if not (seen_all and len(wrong) > len(right) / 4) and exempt(table, wrong):
            changes["changed"] += 1
        else:
            removed.append(number)

    text = without_entries(tomlkit.dumps(document), removed)
    file = parse_expectations(path, text)
    rest = [entry for entry in file.entries if entry.holds_for(results.backend)]
    open_cases = [
        c for c in cases if file.status_of(c) != Status.PASS and not _allowed(c, rest, file)
    ]
    header = f"[[{spelling(document, 'expect')}]]"
    added = [
        f"{header}\n{entry_text(entry)}"
        for entry in new_entries(cases, open_cases, file, heirs, results.backend, whole)
    ]
    text = "\n".join([f"{text.rstrip()}\n", *added])
    parse_expectations(path, text)
    replace_file(path.resolve(), text.encode())
    return changes + Counter(removed=len(removed), added=len(added))


def _other_devices(entry: Entry, backend: BackendInfo) -> list[str]:
    """Those on which it holds too. An entry that names none belongs to the runs on CPUs."""
    named = entry.device or (() if backend.device == "cpu" else PLATFORMS)
    return [device for device in named if device != backend.platform]


def _contradicted_on_this_device(
    file: Expectations, cases: Sequence[CaseResult], backend: BackendInfo
) -> dict[int, Entry]:
    """By number, the entries that the run contradicts, and that hold on other devices too."""
    active = [entry for entry in file.entries if entry.holds_for(backend)]
    return {
        number: entry
        for number, entry in enumerate(file.entries)
        if entry in active and not entry.some and _other_devices(entry, backend)
        if not all(_allowed(case, active, file) for case in cases if entry.matches(case))
    }


def _split_by_device(text: str, entries: Mapping[int, Entry], backend: BackendInfo) -> str:
    """Each entry keeps its other devices, and a copy of it gets this one."""
    document, copies = tomlkit.parse(text), []
    key = spelling(document, "expect")
    for number, entry in entries.items():
        table = document[key][number]
        table[spelling(table, "device")] = _other_devices(entry, backend)
        copies.append(f"\n[[{key}]]\n{entry_text(replace(entry, device=(backend.platform,)))}")
    return "".join([f"{tomlkit.dumps(document).rstrip()}\n", *copies])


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


def _allowed(case: CaseResult, entries: Sequence[Entry], file: Expectations) -> bool:
    status, message = file.status_of(case), message_of(case)
    return bool(holding([entry for entry in entries if entry.matches(case)], status, message))
