"""What a backend is expected to do, and the gate that holds each result to that."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from sbpcheck.gate.matching import Patterns, has_layouts, message_of, says
from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.conditions import ops_of
from sbpcheck.reports.results import SHARED_GPUS, BackendInfo, CaseResult
from sbpcheck.selection.sampling import in_sample, without_seed
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, is_listed

FORMAT = 2
INDIRECT = "indirect"  # In a file that records it, a pass on a value alone has this status.
NEVER_EXPECTED = (Status.ADAPTER_ERROR, Status.NOT_RUN)
PLATFORMS = ("cpu", "cuda", SHARED_GPUS)  # what an entry's `device` may name
_NONE = Patterns()

Tags = Callable[[], list[str]]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Every case that this matches must have one of its statuses, with one of its messages."""

    status: tuple[str, ...]
    reason: str
    message: tuple[str, ...] = ()  # For these four, any of them; and none means that any will do.
    ops: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    ids: Patterns = _NONE
    tags: tuple[str, ...] = ()  # all of them
    except_ops: tuple[str, ...] = ()
    except_layouts: tuple[str, ...] = ()
    except_ids: Patterns = _NONE
    except_tags: tuple[str, ...] = ()
    some: bool = False  # whether the cases that it matches may pass, too
    version: SpecifierSet | None = None
    mode: tuple[str, ...] = ()
    device: tuple[str, ...] = ()

    def holds_for(self, backend: BackendInfo) -> bool:
        if self.device and backend.platform not in self.device:
            return False
        try:
            return not self.version or self.version.contains(
                Version(backend.version), prereleases=True
            )
        except InvalidVersion:
            return False

    def may_match(self, ops: tuple[str, ...]) -> bool:
        """Whether a case with just these ops, in this order, can match."""
        if self.ops and not any(op in self.ops for op in ops):
            return False
        return not self.ids.texts or self.ids.may_match(ops)

    def matches(self, case: CaseResult) -> bool:
        if self.mode and case.mode.lower() not in self.mode:
            return False
        tags = set(case.tags)
        if not tags.issuperset(self.tags) or not tags.isdisjoint(self.except_tags):
            return False
        names = (case.id, without_seed(case.id)) if "/seed=" in case.id else (case.id,)
        ops = ops_of(case.id) if self.ops or self.except_ops else ()
        return (
            (not self.ops or any(op in self.ops for op in ops))
            and (not self.ids.texts or self.ids.match(names))
            and (not self.layouts or has_layouts(case.id, self.layouts))
            and not any(op in self.except_ops for op in ops)
            and not self.except_ids.match(names)
            and not (self.except_layouts and has_layouts(case.id, self.except_layouts))
        )

    def allows(self, status: str, message: str | None) -> bool:
        if status not in self.status:
            return status == INDIRECT and Status.PASS in self.status
        return message is None or not self.message or says(message, self.message)


@dataclass(frozen=True)
class Expectations:
    """A file's entries, and the cases that it speaks for: those of `level` at version `suite`."""

    entries: tuple[Entry, ...] = ()
    suite: int = 1  # so that a file which names none is not held to cases that came later
    level: Level | None = None  # none: every case, listed or not, but those of later versions
    sampled: Mapping[str, Sample] = field(default_factory=dict)  # by mode, if not all of those
    direct: bool = False  # whether every pass must be direct, unless an entry says `indirect`
    # The suites that it does not speak for, each with the file that does.
    apart: Mapping[str, "Expectations | None"] = field(default_factory=dict, repr=False)

    @property
    def digest(self) -> str:
        """The same for files that differ only in their comments, or in how they were saved."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    def status_of(self, case: CaseResult) -> str:
        indirect = self.direct and case.indirect and case.status == Status.PASS
        return INDIRECT if indirect else case.status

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
        apart = expectations.apart if expectations else {}
        self._apart = {suite: Gate(each, backend) for suite, each in apart.items()}
        entries = expectations.entries if expectations else ()
        self._entries = [entry for entry in entries if entry.holds_for(backend)]
        self._by_ops: dict[tuple[str, ...], list[Entry]] = {}

    def expects_hang(self, name: str, mode: str, tags: Tags) -> bool:
        entries = self._of(name)._for_ops(ops_of(name))
        hangs = [x for x in entries if x.status == (Status.HANG,) and not x.some]
        return _any_matches(hangs, name, mode, tags)

    def may_crash(self, name: str, mode: str, tags: Tags) -> bool:
        entries = self._of(name)._for_ops(ops_of(name))
        return _any_matches([x for x in entries if Status.CRASH in x.status], name, mode, tags)

    def mark(self, case: CaseResult) -> None:
        self._of(case.id)._mark(case)

    def _of(self, name: str) -> "Gate":
        return self._apart.get(name.partition("/")[0], self)

    def _for_ops(self, ops: tuple[str, ...]) -> list[Entry]:
        """The entries that a case with these ops can match. Most are of other ops."""
        if ops not in self._by_ops:
            self._by_ops[ops] = [entry for entry in self._entries if entry.may_match(ops)]
        return self._by_ops[ops]

    def _mark(self, case: CaseResult) -> None:
        case.expected = case.surprise = ""
        if case.status == Status.NOT_RUN:
            return
        if self._expectations is None:
            case.surprise = "failure" if is_failure(case.status) else ""
            return
        matching = [entry for entry in self._for_ops(ops_of(case.id)) if entry.matches(case)]
        status, message = self._expectations.status_of(case), message_of(case)
        if entry := holding(matching, status, message):
            case.expected = entry.reason
        elif status != Status.PASS or not all(entry.some for entry in matching):
            binding = [entry for entry in matching if not entry.some]
            alike = [entry for entry in matching if status in entry.status]
            case.surprise = _surprise(self._expectations, case, binding or alike)


def holding(matching: Sequence[Entry], status: str, message: str | None) -> Entry | None:
    """The entry that expects this outcome. One with `some` cannot overrule another's status."""
    binding = [entry for entry in matching if not entry.some]
    fits = not binding or any(entry.allows(status, None) for entry in binding)
    candidates = [*binding, *(entry for entry in matching if entry.some and fits)]
    return next((entry for entry in candidates if entry.allows(status, message)), None)


def _any_matches(entries: list[Entry], name: str, mode: str, tags: Tags) -> bool:
    # Most cases are ruled out by their ids, and need no tags worked out.
    names = [name, without_seed(name)]
    if not any(not e.ids.texts or e.ids.match(names) for e in entries):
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
    status = expectations.status_of(case)
    if not matching:
        if status == INDIRECT:
            return "indirect, but expected to be direct"
        return "new failure" if is_failure(status) else "unsupported, but expected to pass"
    wanted = dict.fromkeys(status for entry in matching for status in entry.status)
    if status in wanted:
        return f"{status}, but expected with another message"
    return f"{status}, but expected to be {' or '.join(wanted)}"
