"""Benchmarks as lines of plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.benchmarks import Benchmarks, Measurement
from sbpcheck.reports.text import count_line, first_few

# Past this many, benchmarks that have one size only are summed up, and not listed.
_SINGLES_LISTED = 100
_HEADINGS = ["size", "median", "spread", "algbw", "busbw", "/raw", "least", "sent", "/least"]
_WIDTHS = [9, 9, 7, 8, 8, 6, 9, 9, 7]


def size_name(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GB"


def time_name(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def benchmark_name(measurement: Measurement, run: Benchmarks) -> str:
    return measurement.id + _mode(measurement, run)


def series_name(measurement: Measurement, run: Benchmarks) -> str:
    return measurement.series + _mode(measurement, run)


def bench_lines(run: Benchmarks) -> Iterator[str]:
    series: dict[tuple[str, str], list[Measurement]] = {}
    for each in run.measurements:
        series.setdefault((each.series, each.mode), []).append(each)
    for first, *others in series.values():
        if others:
            kind = f"  ({first.collective})" if first.collective else ""
            yield f"{series_name(first, run)}{kind}"
            yield _row(_HEADINGS)
            yield from map(_line, sorted([first, *others], key=lambda each: each.size))
            yield ""
    singles = [first for first, *others in series.values() if not others]
    if len(singles) > _SINGLES_LISTED:
        yield f"the file has {len(singles)} benchmarks that are timed at one size only"
        yield from _wasteful_lines(singles, run)
    elif singles:
        yield _row(_HEADINGS)
        yield from (f"{_line(m):{len(_row(_HEADINGS))}}  {benchmark_name(m, run)}" for m in singles)
        yield ""
    yield from _untimed_lines(run)
    yield from _legend_lines(run)
    counts = count_line(Counter(each.status for each in run.measurements))
    yield f"{counts} in {run.seconds:.1f} s{'' if run.complete else '; the run is incomplete'}"


def _mode(measurement: Measurement, run: Benchmarks) -> str:
    return f"  [{measurement.mode}]" if len(run.backend.modes) > 1 else ""


def _row(cells: Sequence[str]) -> str:
    return " ".join(map(str.rjust, cells, _WIDTHS)).rstrip()


def _line(m: Measurement) -> str:
    if not (m.median and m.quartiles):
        return f"{_row([size_name(m.size)])}   {m.status}"
    return _row(
        [
            size_name(m.size),
            time_name(m.median),
            f"{(m.quartiles[1] - m.quartiles[0]) / m.median:.0%}",
            *(_gigabytes(x) if x else "" for x in (m.algorithm_bandwidth, m.bus_bandwidth)),
            f"{m.median / m.raw_median:.2f}" if m.raw_median else "",
            *("" if x is None else size_name(x) for x in (m.least_bytes, m.sent_bytes)),
            f"{_waste(m):.2f}" if _waste(m) else "",
        ]
    )


def _gigabytes(rate: float) -> str:
    return f"{rate / 1e9:.{5 if rate < 1e7 else 3}f}"


def _waste(m: Measurement) -> float:
    return m.sent_bytes / m.least_bytes if m.sent_bytes and m.least_bytes else 0.0


def _wasteful_lines(casts: Sequence[Measurement], run: Benchmarks) -> Iterator[str]:
    # A little more than the least is the transport's headers.
    worst = sorted((m for m in casts if _waste(m) > 1.1), key=_waste, reverse=True)
    if worst:
        yield "of those, these send the most over the least:"
        yield from first_few([f"{_waste(m):6.2f} times  {benchmark_name(m, run)}" for m in worst])


def _untimed_lines(run: Benchmarks) -> Iterator[str]:
    for status in (Status.UNSUPPORTED, Status.NOT_RUN):
        if reasons := Counter(m.reason for m in run.measurements if m.status == status):
            yield f"{status.value}, by reason:"
            yield from first_few([f"{count:6}  {why}" for why, count in reasons.most_common()])
    failed = sorted((m for m in run.measurements if is_failure(m.status)), key=lambda m: m.expected)
    if failed:
        yield "these fail, and so have no time:"
        yield from first_few([_failure(m, run) for m in failed], shown=20)


def _failure(m: Measurement, run: Benchmarks) -> str:
    return f"{m.status}{' (expected)' * bool(m.expected)}  {benchmark_name(m, run)}  {m.reason}"


def _legend_lines(run: Benchmarks) -> Iterator[str]:
    if any(each.median for each in run.measurements):
        yield "spread: between the quartiles; algbw, busbw: GB/s; /raw: over the raw collective"
    for how in dict.fromkeys(each.counted_by for each in run.measurements if each.counted_by):
        yield f"sent: {how}"
    if run.hardware.shared_gpus:
        yield "ranks shared GPUs, over gloo: this says nothing of NCCL"
    if run.hardware.hosts > 1:
        yield "ranks on several hosts share no barrier: a time may include a wait for another rank"
