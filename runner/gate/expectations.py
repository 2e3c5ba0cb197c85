"""What a backend is expected to do, and the gate that holds each result to that."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.results import BackendInfo, CaseResult
from sbpcheck.selection.cases import compile_globs, is_glob
from sbpcheck.selection.sampling import in_sample, without_seed
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, is_listed

FORMAT = 1
NEVER_EXPECTED = (Status.ADAPTER_ERROR, Status.NOT_RUN)
Tags = Callable[[], list[str]]


@dataclass(frozen=True)
class Patterns:
    """Canonical ids and globs."""

    texts: tuple[str, ...] = ()

    @cached_property
    def exact(self) -> frozenset[str]:
        return frozenset(text for text in self.texts if not is_glob(text))

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return compile_globs(filter(is_glob, self.texts))

    def match(self, names: Collection[str]) -> bool:
        return any(name in self.exact or self._globs.match(name) for name in names)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Every case that this matches must have one of its statuses."""

    status: tuple[str, ...]
    reason: str
    ids: Patterns = Patterns()  # any of them; none means every id
    tags: tuple[str, ...] = ()  # all of them
    except_ids: Patterns = Patterns()
    except_tags: tuple[str, ...] = ()
    version: SpecifierSet | None = None
    mode: tuple[str, ...] = ()
    device: tuple[str, ...] = ()

    def holds_for(self, backend: BackendInfo) -> bool:
        if self.device and backend.device not in self.device:
            return False
        try:
            return not self.version or self.version.contains(
                Version(backend.version), prereleases=True
            )
        except InvalidVersion:
            return False

    def matches(self, case: CaseResult) -> bool:
        if self.mode and case.mode.lower() not in self.mode:
            return False
        if any(t not in case.tags for t in self.tags) or any(
            t in case.tags for t in self.except_tags
        ):
            return False
        names = (case.id, without_seed(case.id)) if "/seed=" in case.id else (case.id,)
        return (not self.ids.texts or self.ids.match(names)) and not self.except_ids.match(names)


@dataclass(frozen=True)
class Expectations:
    """A file's entries, and the cases that it speaks for: those of `level` at version `suite`."""

    entries: tuple[Entry, ...] = ()
    suite: int = 1  # so that a file which names none is not held to cases that came later
    level: Level | None = None  # none: every case, listed or not, but those of later versions
    sampled: Mapping[str, Sample] = field(default_factory=dict)  # by mode, if not all of those

    def speaks_for(self, case: CaseResult) -> bool:
        name, sample = case.id, self.sampled.get(case.mode.lower())
        if sample and not in_sample(sample, name, lambda: case.tags, self.suite):
            return False
        names = {name, without_seed(name)}
        if any(names & entry.ids.exact for entry in self.entries):
            return True
        if self.level is not None:
            return is_listed(without_seed(name), self.level, self.suite)
        return not self.is_new(name)

    def is_new(self, name: str) -> bool:
        """Whether a case was first listed after the file was written."""
        level, plain = Level.FULL if self.level is None else self.level, without_seed(name)
        later = is_listed(plain, level, VERSION, after=self.suite)
        return later and not is_listed(plain, level, self.suite)


class Gate:
    """Marks results as expected, or as surprises. With no expectations, only failures surprise."""

    def __init__(self, expectations: Expectations | None, backend: BackendInfo) -> None:
        self._expectations = expectations
        entries = expectations.entries if expectations else ()
        self._entries = [entry for entry in entries if entry.holds_for(backend)]
        self._hangs = [entry for entry in self._entries if entry.status == (Status.HANG,)]
        self._crashes = [entry for entry in self._entries if Status.CRASH in entry.status]

    def expects_hang(self, name: str, mode: str, tags: Tags) -> bool:
        return _any_matches(self._hangs, name, mode, tags)

    def may_crash(self, name: str, mode: str, tags: Tags) -> bool:
        return _any_matches(self._crashes, name, mode, tags)

    def mark(self, case: CaseResult) -> None:
        case.expected = case.surprise = ""
        if case.status == Status.NOT_RUN:
            return
        if self._expectations is None:
            case.surprise = "failure" if is_failure(case.status) else ""
            return
        matching = [entry for entry in self._entries if entry.matches(case)]
        if entry := next((entry for entry in matching if case.status in entry.status), None):
            case.expected = entry.reason
        elif matching or case.status != Status.PASS:
            case.surprise = _surprise(self._expectations, case, matching)


def _any_matches(entries: list[Entry], name: str, mode: str, tags: Tags) -> bool:
    # Most entries have ids, and then most cases need no tags worked out.
    if not any(not e.ids.texts or e.ids.match([name, without_seed(name)]) for e in entries):
        return False
    case = CaseResult(name, mode, "", Status.NOT_RUN, 0, tags())
    return any(entry.matches(case) for entry in entries)


def _surprise(expectations: Expectations, case: CaseResult, matching: list[Entry]) -> str:
    if not expectations.speaks_for(case):
        # Its patterns were never held to this case, so only a failure means anything.
        if not is_failure(case.status):
            return ""
        new = expectations.is_new(case.id)
        return "failure of a new case" if new else "failure of a case beyond the file's level"
    if not matching:
        return "new failure" if is_failure(case.status) else "unsupported, but expected to pass"
    wanted = " or ".join(dict.fromkeys(status for entry in matching for status in entry.status))
    return f"{case.status}, but expected to be {wanted}"
