"""Reading `--cases`: a text file of ids and globs, or JSON with a list of cases."""

import codecs
import re
from pathlib import Path

import msgspec

from sbpcheck.oracle import InputError

FORMAT = 1


class _Entry(msgspec.Struct):
    id: str


class _CaseFile(msgspec.Struct):
    """A results file is one too."""

    cases: list[str | _Entry]


class _Version(msgspec.Struct):
    format: int


def read_case_file(path: Path) -> list[tuple[str, str]]:
    """Each id or glob in the file, after the place where it stands."""
    text = _read_text(path)
    if text.lstrip().startswith(("{", "[")):
        entries = _json_entries(path, text)
    else:
        lines = (line.partition("#")[0].strip() for line in re.split(r"\r\n?|\n", text))
        entries = [(f"{path}:{number}", line) for number, line in enumerate(lines, 1) if line]
    if not entries:
        raise InputError(f"{path} holds no cases; write one id a line")
    return entries


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Ids are ASCII, so a byte of another encoding is in a comment, or fails with its line.
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _json_entries(path: Path, text: str) -> list[tuple[str, str]]:
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version != FORMAT:
            raise InputError(f"{path} has format {version}, not {FORMAT}; upgrade sbpcheck")
        cases = msgspec.json.decode(text, type=_CaseFile).cases
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = f":{len(text.encode()[: int(byte[1]) + 1].splitlines())}" if byte else ""
        raise InputError(
            f'{path}{line}: {error}; write it like {{"format": {FORMAT}, "cases": ["ID", ...]}}'
        ) from None
    ids = (case if isinstance(case, str) else case.id for case in cases)
    return [(f"{path}: case {number}", case) for number, case in enumerate(ids, 1)]
