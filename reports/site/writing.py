"""Putting a site in a folder. It replaces or removes only what it wrote, and nobody has edited."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from sbpcheck.oracle import InputError
from sbpcheck.reports.files import read_text, replace_file

LEDGER = "sbpcheck-files.txt"
_HEADING = "# What `sbpcheck report` wrote here, and may replace."
_ENTRY = re.compile(r"(?m)^([0-9a-f]{64})  ((?:\w+/)*\w[\w.-]*)$")

_Entries = set[tuple[str, str]]


def check_nothing_is_in_the_way(files: Mapping[str, bytes], out: Path) -> None:
    known = _read_ledger(out / LEDGER) | _entries(files)
    for name in files:
        if _is_taken(out / name) and not _is_ours(out, name, known):
            raise _in_the_way(out / name)


def write_site(files: Mapping[str, bytes], out: Path) -> None:
    """After `check_nothing_is_in_the_way`."""
    old, new = _read_ledger(out / LEDGER), _entries(files)
    for folder in sorted({(out / name).parent for name in files}):
        folder.mkdir(parents=True, exist_ok=True)
    # With both versions in the ledger, the next report can take over from one that was stopped.
    _write_ledger(out / LEDGER, old | new)
    for name, data in files.items():
        if not _is_ours(out, name, new):
            replace_file(out / name, data)
    for _, name in old:
        if name not in files and _is_ours(out, name, old):
            (out / name).unlink()
    _write_ledger(out / LEDGER, new)


def _entries(files: Mapping[str, bytes]) -> _Entries:
    return {(_digest(data), name) for name, data in files.items()}


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _is_ours(out: Path, name: str, entries: _Entries) -> bool:
    path = out / name
    plain = path.is_file() and not path.is_symlink()
    return plain and (_digest(path.read_bytes()), name) in entries


def _read_ledger(path: Path) -> _Entries:
    if not _is_taken(path):
        return set()
    text = read_text(path)
    if not text.startswith(_HEADING):
        raise _in_the_way(path)
    return set(_ENTRY.findall(text))


def _write_ledger(path: Path, entries: _Entries) -> None:
    lines = [f"{digest}  {name}" for digest, name in sorted(entries, key=lambda e: e[::-1])]
    replace_file(path, "\n".join([_HEADING, *lines, ""]).encode())


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} is not as `sbpcheck report` wrote it, and would be lost; "
        "move it, or give another --out"
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
