"""`bench.json`. Readers tolerate fields that they do not know."""

from pathlib import Path

import msgspec

from sbpcheck.reports.files import decode_json, read_text
from sbpcheck.reports.results import BackendInfo, Hardware

FORMAT = 1
FILE_NAME = "bench.json"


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
    samples: list[float] = []  # seconds for one call, on the slowest rank
    median: float | None = None
    quartiles: tuple[float, float] | None = None
    collective: str = ""  # if the cast is one
    algorithm_bandwidth: float | None = None  # in bytes a second
    bus_bandwidth: float | None = None
    raw_median: float | None = None  # of the framework's bare collective
    least_bytes: int | None = None  # that all ranks together must send, for a cast
    sent_bytes: int | None = None
    counted_by: str = ""  # how `sent_bytes` was measured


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


def read_benchmarks(path: Path) -> Benchmarks:
    """The benchmarks in a file, or in a run's folder."""
    path = path / FILE_NAME if path.is_dir() else path
    cure = f"give a {FILE_NAME} that sbpcheck wrote"
    return decode_json(path, read_text(path), Benchmarks, FORMAT, cure)
