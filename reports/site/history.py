"""The stored runs under some paths, sorted into each backend's history."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports import benchmarks, results
from sbpcheck.reports.benchmarks import Benchmarks, read_benchmarks
from sbpcheck.reports.files import read_text
from sbpcheck.reports.results import Results, read_results

_NAMES = (results.FILE_NAME, benchmarks.FILE_NAME)


@dataclass
class History:
    """What one backend did on one device, oldest first. Its version may change on the way."""

    label: str
    runs: list[Results] = field(default_factory=list)
    benches: list[Benchmarks] = field(default_factory=list)


def read_histories(paths: Sequence[Path]) -> list[History]:
    """In the order that the paths first name each backend. A copy of a run counts once."""
    files = {file.resolve(): file for path in paths for file in _files_of(path)}
    histories: dict[str, History] = {}
    for file in files.values():
        run = _read(file)
        name, device = run.backend.name, run.backend.device
        label = name if device == "cpu" else f"{name} on {device}"
        history = histories.setdefault(label, History(label))
        if isinstance(run, Results):
            history.runs += [run] * (run not in history.runs)
        else:
            history.benches += [run] * (run not in history.benches)
    for history in histories.values():
        history.runs.sort(key=_age)
        history.benches.sort(key=_age)
    return list(histories.values())


def start_time(run: Results | Benchmarks) -> float | None:
    """In seconds since 1970, if the file says."""
    try:
        moment = datetime.fromisoformat(run.started.strip().replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _age(run: Results | Benchmarks) -> float:
    return start_time(run) or 0.0


def _files_of(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    # The run before comes first, so that it stays first if both began in the same second.
    candidates = [folder / name for folder in (path / "previous", path) for name in _NAMES]
    found = [file for file in candidates if file.exists()]
    if not found:
        below = any(file for name in _NAMES for file in path.glob(f"*/{name}"))
        cure = f"for the runs in it, give {path / '*'}" if below else "give the --out of a run"
        raise InputError(f"{path} has no {' or '.join(_NAMES)}; {cure}")
    yield from found


def _read(file: Path) -> Results | Benchmarks:
    if _holds_benchmarks(file):
        return read_benchmarks(file)
    run = read_results(file)
    for case in run.cases:  # Another program may have written the file, with no word of the gate.
        if is_failure(case.status) and not (case.expected or case.surprise):
            case.surprise = "failure"
    return run


def _holds_benchmarks(file: Path) -> bool:
    """By its content, as people rename the files that they keep."""
    found = re.search(r'"(cases|measurements)"\s*:\s*\[', read_text(file))
    return found[1] == "measurements" if found else file.name == benchmarks.FILE_NAME
