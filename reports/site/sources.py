"""From the arguments of `report` to entries of the history."""

import gzip
import hashlib
import re
import tempfile
import zlib
from pathlib import Path

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports import benchmarks, results
from sbpcheck.reports.benchmarks import Benchmarks, read_benchmarks
from sbpcheck.reports.files import read_text
from sbpcheck.reports.folder import PREVIOUS, earlier_files, is_stale
from sbpcheck.reports.results import Results, read_results
from sbpcheck.reports.site import first_release
from sbpcheck.reports.site.benches import bench_entry
from sbpcheck.reports.site.entries import BenchEntry, RunEntry
from sbpcheck.reports.site.history import FOLDER, INDEX, History
from sbpcheck.reports.site.pieces import Pieces
from sbpcheck.reports.site.runs import run_entry

_NAMES = (results.FILE_NAME, benchmarks.FILE_NAME)
# Every lambda has this name, so only the folders that their checks were saved in tell them apart.
_NAMELESS_CHECK = "user/lambda"


def add_source(path: Path, history: History) -> list[str]:
    """Add the runs of a file, a run's folder or another site. The lines say what is amiss."""
    if not path.is_dir():
        return _add_file(path, path.parent, history)
    notes: list[str] = []
    is_site = _add_site(path, history)
    # Oldest first, as runs that began in the same second stay in this order.
    candidates = [folder / name for folder in (path / PREVIOUS, path) for name in _NAMES]
    found = [file for file in candidates if file.exists()]
    if not (found or is_site):
        below = any(file for name in _NAMES for file in path.glob(f"*/{name}"))
        cure = f"for the runs in it, give {path / '*'}" if below else "give the --out of a run"
        raise InputError(f"{path} has no {' or '.join(_NAMES)}; {cure}")
    for file in earlier_files(path):
        try:
            _add_file(file, path, history)
        except InputError as error:  # No later run replaces it, so it would stop every report.
            notes.append(f"left out: {error}")
    for file in found:
        notes += _add_file(file, path, history)
    if is_stale(path):
        notes.append(f"the last run that was started in {path} gave no results")
    return notes


def _add_site(path: Path, history: History) -> bool:
    """Whether the folder holds a site."""
    has_history = (path / FOLDER / INDEX).exists()
    if has_history and (path / FOLDER).resolve() != history.folder.resolve():
        history.add_all_of(History(path))
    return first_release.take_over(path, history) or has_history


def _add_file(file: Path, folder: Path, history: History) -> list[str]:
    content = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    if history.has_read(content):
        return []
    if not history.has_forgotten(content):
        entry = _entry(file, folder, history.pieces)
        entry.files = [content]
        if history.add(entry):
            return []
    return [f"left out: {file}, as --forget has dropped its run"]


def _entry(file: Path, folder: Path, pieces: Pieces) -> RunEntry | BenchEntry:
    run = _read_zipped(file) if file.suffix == ".gz" else _read(file)
    if isinstance(run, Benchmarks):
        return bench_entry(run, pieces)
    entry = run_entry(run, pieces)
    if entry.subject == _NAMELESS_CHECK:
        entry.examples += f" in {folder.resolve().name}"
    return entry


def _read_zipped(file: Path) -> Results | Benchmarks:
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, file.stem)
        try:
            plain.write_bytes(gzip.decompress(file.read_bytes()))
            return _read(plain)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{file} is damaged: {error}") from None
        except InputError as error:
            raise InputError(str(error).replace(str(plain), str(file))) from None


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
