"""A run of benchmarks as an entry of the history, and each benchmark's times from run to run."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.benchmarks import Benchmarks, Measurement, exit_code
from sbpcheck.reports.results import Hardware
from sbpcheck.reports.site.entries import BenchEntry, common_fields, digest
from sbpcheck.reports.site.pieces import Pieces

# The page of a month that is over stays as it is, which keeps a site in git small.
_RUNS_A_PAGE = 30


class _Time(msgspec.Struct):
    id: str
    mode: str
    median: float | None


def bench_entry(bench: Benchmarks, pieces: Pieces) -> BenchEntry:
    shown = [_as_shown(each) for each in bench.measurements]
    common = common_fields(bench, len(shown))
    selection = digest(sorted(each.key for each in shown))
    outcomes = sorted((each.id, each.mode, each.status, each.median) for each in shown)
    return BenchEntry(
        **common,
        gate=exit_code(shown, bench.complete),
        ran=sum(bool(each.median) for each in shown),
        selection=selection,
        notes=hardware_notes(bench.hardware),
        table=pieces.add(shown),
        digest=digest(common["key"], bench.backend.version, outcomes),
        attempt=digest(bench.backend.version, bench.started, selection) if bench.started else "",
    )


def hardware_notes(hardware: Hardware) -> list[str]:
    models = Counter(gpu.model for gpu in hardware.gpus)
    return [
        f"{hardware.hosts} host{'s' * (hardware.hosts != 1)}",
        *(f"{count} x {model}" for model, count in models.items()),
        *["ranks shared GPUs"] * hardware.shared_gpus,
    ]


def pages_of_times(benches: Sequence[BenchEntry], pieces: Pieces) -> Iterator[object]:
    """Some runs' keys, and for each id and mode its median in each of those runs."""
    kept = [bench for bench in benches if bench.table]
    for start in range(0, len(kept), _RUNS_A_PAGE):
        page = kept[start : start + _RUNS_A_PAGE]
        medians = [
            {(each.id, each.mode): each.median for each in pieces.read(bench.table, list[_Time])}
            for bench in page
        ]
        keys = dict.fromkeys(key for own in medians for key in own)
        yield {
            "runs": [bench.key for bench in page],
            "times": [(*key, [own.get(key) for own in medians]) for key in keys],
        }


def _as_shown(each: Measurement) -> Measurement:
    """Without its samples. A result that is not right gets no figure, whatever its file says."""
    each = replace(each, samples=[], rounds=[])
    if each.status == Status.PASS and each.median and each.median > 0:
        return each
    return replace(
        each,
        median=None,
        quartiles=None,
        algorithm_bandwidth=None,
        bus_bandwidth=None,
        raw_median=None,
        sent_bytes=each.sent_bytes if each.status == Status.PASS else None,
    )
