"""Every run that a site was ever given: an index, and the pieces that its entries name.

Pieces are written before the index and removed after it, so a report may stop at any moment.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from sbpcheck.oracle import InputError
from sbpcheck.reports.files import decode_json, read_text, replace_file
from sbpcheck.reports.site.cases import pieces_of_table
from sbpcheck.reports.site.entries import BenchEntry, Entry, RunEntry
from sbpcheck.reports.site.pieces import DamagedPieceError, Pieces

FORMAT = 1
FOLDER, INDEX = "history", "index.json"
_CURE = "restore it from a copy, or move that folder away to start a new history"

E = TypeVar("E", bound=Entry)


class _Index(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    forgotten: dict[str, list[str]]  # by key, the digests of a dropped run and of its files
    runs: list[RunEntry]
    benches: list[BenchEntry]


class History:
    """That of the site in a folder. Nothing there changes before `save`."""

    def __init__(self, site: Path) -> None:
        self.folder = site / FOLDER
        self.pieces = Pieces(self.folder)
        self._stored = self._index_text()
        index = _Index(FORMAT, {}, [], [])
        if self._stored is not None:
            index = decode_json(self.folder / INDEX, self._stored, _Index, FORMAT, _CURE)
        self.runs, self.benches, self._forgotten = index.runs, index.benches, index.forgotten
        self._removed: list[Entry] = []

    @property
    def entries(self) -> list[RunEntry | BenchEntry]:
        return [*self.runs, *self.benches]

    def has_read(self, file_digest: str) -> bool:
        """Whether that file need not be read again. It is, if that may mend a damaged piece."""
        entry = next((each for each in self.entries if file_digest in each.files), None)
        return entry is not None and not self._damage_to(entry)

    def has_forgotten(self, digest: str) -> bool:
        return any(digest in digests for digests in self._forgotten.values())

    def add(self, new: RunEntry | BenchEntry) -> bool:
        """False if it was forgotten. A run that is already here counts once, at its fullest."""
        if self.has_forgotten(new.digest) or self.has_forgotten(new.key):
            return False
        if isinstance(new, RunEntry):
            self._merge(new, self.runs)
        else:
            self._merge(new, self.benches)
        return True

    def add_all_of(self, other: "History") -> None:
        other.check()
        for name in other._pieces_of(other.entries):
            self.pieces.add_script(name, other.pieces.script(name))
        for entry in other.entries:
            self.add(entry)

    def forget(self, key: str) -> None:
        found = [entry for entry in self.entries if entry.key == key]
        if not found and key not in self._forgotten:
            raise InputError(
                f"no run in {self.folder} has the key {key!r}; the view Trends lists the keys"
            )
        for entry in found:
            self._forgotten.setdefault(key, []).extend([entry.digest or key, *entry.files])
            self._removed.append(entry)
        self.runs = [run for run in self.runs if run.key != key]
        self.benches = [bench for bench in self.benches if bench.key != key]

    def check(self) -> None:
        for entry in self.entries:
            if damage := self._damage_to(entry):
                raise InputError(
                    f"{damage}, and run {entry.key} of {entry.label} needs it; restore the file, "
                    f"give that run again, or drop it with --forget {entry.key}"
                )

    def is_outdated(self) -> bool:
        """Whether another report has changed the folder since it was read."""
        return self._index_text() != self._stored

    def save(self) -> None:
        if self._stored is None:  # Pieces without an index would look like a damaged history.
            self._write_index(_Index(FORMAT, {}, [], []))
        used = self._pieces_of(self.entries)
        for name in used & self.pieces.unsaved.keys():
            replace_file(self.pieces.path(name), self.pieces.unsaved[name])
        self._write_index(_Index(FORMAT, self._forgotten, self.runs, self.benches))
        for name in self._pieces_of(self._removed) - used:
            with contextlib.suppress(DamagedPieceError):
                self.pieces.path(name).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """While one report writes to a site, another waits."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def _merge(self, new: E, entries: list[E]) -> None:
        old = next((each for each in entries if _is_same_run(each, new)), None)
        if old is None:
            if any(each.key == new.key for each in self.entries):
                new.key = new.digest[:8] or f"{new.key}0"
            entries.append(new)
            return
        files = sorted({*old.files, *new.files})
        if _fullness(new) > _fullness(old) or (new.table and self._damage_to(old)):
            new.key, new.files = old.key, files  # Links to it go on working.
            entries[entries.index(old)] = new
            self._removed.append(old)
            for run in self.runs:
                run.changes = None if run.changes and run.changes.since == old.key else run.changes
        else:
            old.files = files

    def _names_in(self, entry: Entry) -> Iterator[str]:
        if isinstance(entry, RunEntry) and entry.table:
            yield from pieces_of_table(entry.table, self.pieces)
        elif entry.table:
            yield entry.table

    def _pieces_of(self, entries: Iterable[Entry]) -> set[str]:
        names: set[str] = set()
        for entry in entries:
            with contextlib.suppress(DamagedPieceError):  # That may be why it was removed.
                names.update(self._names_in(entry))
        return names

    def _damage_to(self, entry: Entry) -> str:
        try:
            for name in self._names_in(entry):
                self.pieces.check(name)
        except DamagedPieceError as error:
            return str(error)
        return ""

    def _index_text(self) -> str | None:
        if (self.folder / INDEX).exists():
            return read_text(self.folder / INDEX)
        if any(re.fullmatch(r"[0-9a-f]{16}", path.stem) for path in self.folder.glob("*.js")):
            raise InputError(f"{self.folder / INDEX} is missing; {_CURE}")
        return None

    def _write_index(self, index: _Index) -> None:
        """With one run a line, for git."""
        text = msgspec.json.encode(index).replace(b'{"key":', b'\n{"key":') + b"\n"
        replace_file(self.folder / INDEX, text)


def _is_same_run(a: Entry, b: Entry) -> bool:
    if (a.backend, a.device) != (b.backend, b.device):
        return False
    if not (a.digest and b.digest):  # One comes from a site of the first release.
        return _outline(a) == _outline(b)
    unfinished = any(not each.complete or each.ran < each.size for each in (a, b))
    return a.digest == b.digest or (unfinished and a.attempt != "" and a.attempt == b.attempt)


def _outline(entry: Entry) -> tuple[object, ...]:
    return entry.version, entry.started, entry.seconds, entry.command, entry.size, entry.ran


def _fullness(entry: Entry) -> tuple[int, ...]:
    return bool(entry.table), bool(entry.digest), entry.complete, entry.ran
