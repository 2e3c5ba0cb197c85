"""Benchmarks for the site: the measurements of a run, and how times moved from run to run."""

from collections import defaultdict
from statistics import geometric_mean

from msgspec.structs import asdict, replace

from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.benchmarks import Benchmarks, Measurement
from sbpcheck.reports.site.history import start_time


def measurement_table(bench: Benchmarks) -> list[dict[str, object]]:
    return [
        asdict(_believable(each)) | {"samples": len(each.samples)} for each in bench.measurements
    ]


def bench_summary(bench: Benchmarks, latest: Benchmarks) -> dict[str, object]:
    """`relative` has, by op, how many times as long it took as in the backend's latest run."""
    own, reference = _medians(bench), _medians(latest)
    ratios: dict[str, list[float]] = defaultdict(list)
    for key, median in own.items():
        if key in reference:
            ratios[key[0]].append(median / reference[key])
    return {
        "version": bench.backend.version,
        "device": bench.backend.device,
        "hardware": bench.hardware,
        "started": start_time(bench),
        "seconds": bench.seconds,
        "command": bench.command,
        "complete": bench.complete,
        "measurements": len(bench.measurements),
        "timed": len(own),
        "relative": [(op, geometric_mean(each)) for op, each in ratios.items()],
    }


def _medians(bench: Benchmarks) -> dict[tuple[str, str, str], float]:
    return {
        (each.op, each.id, each.mode): each.median
        for each in map(_believable, bench.measurements)
        if each.median and each.median > 0
    }


def _believable(each: Measurement) -> Measurement:
    """A result that is not right gets no figure, whatever its file says."""
    status = each.status.strip().lower()
    if status == Status.PASS:
        return replace(each, status=status)
    return replace(
        each,
        status=status,
        median=None,
        quartiles=None,
        algorithm_bandwidth=None,
        bus_bandwidth=None,
        raw_median=None,
        sent_bytes=None,
    )
