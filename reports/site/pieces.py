"""Compressed JSON in files that are named after their content, so that equal data is kept once."""

import base64
import gzip
import hashlib
import re
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")

# A page that was opened from a file may load scripts, but may not fetch JSON.
_START, _END = b'receive("', b'");'
_NAME = re.compile(r"[0-9a-f]{16}")


class DamagedPieceError(Exception):
    """Its message names the file, and says what is wrong with it."""


def pack(data: object) -> tuple[str, bytes]:
    """A piece's name and its file's content."""
    zipped = gzip.compress(msgspec.json.encode(data), compresslevel=6, mtime=0)
    script = _START + base64.b64encode(zipped) + _END
    return _name_of(script), script


def _name_of(script: bytes) -> str:
    return hashlib.sha256(script).hexdigest()[:16]


class Pieces:
    """Those in a folder, and the `unsaved` ones that are to join them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unsaved: dict[str, bytes] = {}
        self._intact: set[str] = set()

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise DamagedPieceError(f"{self.folder} can have no file for {name[:40]!r}")
        return self.folder / f"{name}.js"

    def add(self, data: object) -> str:
        return self.add_script(*pack(data))

    def add_script(self, name: str, script: bytes) -> str:
        try:
            self.check(name)
        except DamagedPieceError:
            self.unsaved[name] = script
        return name

    def check(self, name: str) -> None:
        if name not in self._intact:
            self.script(name)

    def script(self, name: str) -> bytes:
        if name in self.unsaved:
            return self.unsaved[name]
        try:
            script = self.path(name).read_bytes().rstrip()  # A hook of git may add a line end.
        except (FileNotFoundError, NotADirectoryError):
            raise DamagedPieceError(f"{self.path(name)} is missing") from None
        if _name_of(script) != name:
            raise DamagedPieceError(f"{self.path(name)} is damaged")
        self._intact.add(name)
        return script

    def read(self, name: str, shape: type[T]) -> T:
        zipped = base64.b64decode(self.script(name)[len(_START) : -len(_END)])
        try:
            return msgspec.json.decode(gzip.decompress(zipped), type=shape)
        except msgspec.DecodeError:
            raise DamagedPieceError(f"{self.path(name)} holds other data than it should") from None
