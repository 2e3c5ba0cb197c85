"""`bench.json`. Readers tolerate fields that they do not know."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.oracle.limits import MAX_TIMED_ELEMENTS
from sbpcheck.reports.files import decode_json, read_text
from sbpcheck.reports.results import BackendInfo, Hardware

FORMAT = 1
FILE_NAME = "bench.json"

Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Round(msgspec.Struct):
    """A stretch of a benchmark's samples, apart from the others in time and on fresh ranks."""

    fastest: Seconds  # of its samples
    # What the machine took, just then, for work that never changes.
    fixed_work: Seconds | None = msgspec.field(default=None, name="pace")


class Measurement(msgspec.Struct, kw_only=True):
    """One case at one size. Only a case that passes has times or bytes sent."""

    id: str
    mode: str
    op: str
    series: str  # the same for one benchmark at every size
    mesh: str
    source: str  # the layout of the first input
    target: str = ""  # the layout that a cast asks for
    size: int  # of the first input, in bytes
    status: str
    reason: str = ""
    samples: list[Seconds] = []  # seconds for one call, on the slowest rank
    median: float | None = None
    quartiles: tuple[float, float] | None = None
    collective: str = ""  # if the cast is one
    algorithm_bandwidth: float | None = None  # in bytes a second
    bus_bandwidth: float | None = None
    raw_median: float | None = None  # of the framework's bare collective
    least_bytes: int | None = None  # that all ranks together must send, for a cast
    sent_bytes: int | None = None
    counted_by: str = ""  # how `sent_bytes` was measured
    rounds: list[Round] = []
    expected: str = ""  # the reason of the entry that expects this failure

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.mode


class Benchmarks(msgspec.Struct, kw_only=True):
    format: int
    complete: bool
    backend: BackendInfo
    hardware: Hardware = msgspec.field(default_factory=Hardware)
    versions: dict[str, str] = {}
    command: str = ""
    started: str = ""
    seconds: float = 0.0
    measurements: list[Measurement]


def exit_code(measurements: Sequence[Measurement], complete: bool = True) -> int:
    """0: all is timed or unsupported. 1: something fails. 3: could not run."""
    if any(is_failure(each.status) and not each.expected for each in measurements):
        return 1
    statuses = {each.status for each in measurements}
    return 0 if complete and Status.PASS in statuses and Status.NOT_RUN not in statuses else 3


def encode_benchmarks(run: Benchmarks) -> bytes:
    """With one measurement a line."""
    head = msgspec.json.encode(msgspec.structs.replace(run, measurements=[])).removesuffix(b"]}")
    lines = (b"\n" + msgspec.json.encode(each) for each in run.measurements)
    return head + b",".join(lines) + b"\n]}\n"


def read_benchmarks(path: Path) -> Benchmarks:
    """The benchmarks in a file, or in a run's folder."""
    path = path / FILE_NAME if path.is_dir() else path
    cure = f"give a {FILE_NAME} that sbpcheck wrote"
    run = decode_json(path, read_text(path), Benchmarks, FORMAT, cure)
    seen, modes = set(), {mode.lower(): mode for mode in run.backend.modes}
    for each in run.measurements:
        each.status, mode = each.status.strip().lower(), each.mode.strip().lower()
        each.mode = modes.get(mode, mode)
        with contextlib.suppress(InputError):  # A later release's id stays.
            each.id = parse_id(each.id, MAX_TIMED_ELEMENTS).id
        if each.key in seen:
            raise InputError(f"{path}: {each.id} is there twice in mode {each.mode}; keep one")
        seen.add(each.key)
    return run
