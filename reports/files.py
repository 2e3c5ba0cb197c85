"""Reading files as people save them, and replacing files without ever leaving half of one."""

import logging
import os
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from sbpcheck.oracle import InputError

T = TypeVar("T")

# Tried in this order if there is no byte order mark. A statistical detector misreads short files.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns of every empty file.


class _Versioned(msgspec.Struct):
    format: int


def read_text(path: Path) -> str:
    """A file's text, whatever its encoding and line ends."""
    from bs4.dammit import UnicodeDammit  # It takes a sixth of the time of a command's start.

    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def decode_json(path: Path, text: str, shape: type[T], version: int | None, cure: str) -> T:
    """JSON of a known format and shape. Whole lines may be `#` or `//` comments.

    A format of another program has no version, and may have its numbers as strings.
    """
    text = re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text)
    try:
        if version is None:
            return msgspec.json.decode(text, type=shape, strict=False)
        if (found := msgspec.json.decode(text, type=_Versioned).format) != version:
            raise InputError(f"{path} has format {found}, not {version}; upgrade sbpcheck")
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = f":{len(text.encode()[: int(byte[1]) + 1].splitlines())}" if byte else ""
        raise InputError(f"{path}{line}: {error}; {cure}") from None


def replace_file(path: Path, data: bytes) -> None:
    """Write a file in one step, so that a failure leaves the old one whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
