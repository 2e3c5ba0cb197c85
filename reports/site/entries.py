"""What a history's index says of each run. A change to these fields needs a new format."""

import hashlib
from datetime import datetime, timezone
from typing import Any

import msgspec

from sbpcheck.reports.benchmarks import Benchmarks
from sbpcheck.reports.results import Results

Counts = list[tuple[str, int]]  # of each status


class Entry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    key: str  # what links and `--forget` call it
    backend: str
    version: str
    device: str
    started: float | None  # in seconds since 1970
    seconds: float
    command: str
    complete: bool
    gate: int  # its exit code
    size: int  # how many cases or benchmarks it holds
    ran: int  # how many of them got a verdict, or a time
    selection: str  # the same for runs that set out to do the same, whatever their seeds
    notes: list[str] = []
    table: str = ""  # the piece with its cases or measurements. The first release kept few.
    digest: str = ""  # of its results, and so the same for a copy of it
    attempt: str = ""  # the same before and after a run is finished or resumed
    files: list[str] = []  # digests of the files that it was read from

    @property
    def label(self) -> str:
        return self.backend if self.device == "cpu" else f"{self.backend} on {self.device}"


class Changes(msgspec.Struct, forbid_unknown_fields=True):
    """The counts of a comparison with an earlier run."""

    since: str  # that run's key
    regressions: int
    fixes: int
    others: int
    same: int
    added: int
    added_failures: int
    dropped: int


class RunEntry(Entry, kw_only=True):
    counts: Counts
    suites: list[tuple[str, Counts]]
    modes: list[str]
    surprises: int
    planned: int  # how many cases it set out to run
    seed: int = 0
    level: str = ""  # if all of one was selected
    part: int = 1
    parts: int = 1
    retry: bool = False  # It ran with `--last-failed`.
    subject: str = ""  # "opdb", "fuzz", a check's name...; or nothing for sbpcheck's own suites
    examples: str = ""  # tells apart the saved checks that have one name
    changes: Changes | None = None


class BenchEntry(Entry, kw_only=True):
    pass


def common_fields(run: Results | Benchmarks, size: int) -> dict[str, Any]:
    backend = run.backend
    facts = (backend.name, backend.device, run.started, run.seconds, run.command, size)
    return {
        "key": digest(*facts)[:8],  # as in the first release, whose links have it
        "backend": backend.name,
        "version": backend.version,
        "device": backend.platform,
        "started": _start_time(run.started),
        "seconds": run.seconds,
        "command": run.command,
        "complete": run.complete,
        "size": size,
    }


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _start_time(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
