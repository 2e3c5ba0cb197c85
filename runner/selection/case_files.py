"""Reading `--cases`: a text file of ids and globs, or JSON with a list of cases."""

from pathlib import Path

import msgspec

from sbpcheck.oracle import InputError
from sbpcheck.reports.files import decode_json, read_text

FORMAT = 1


class _Entry(msgspec.Struct):
    id: str


class _CaseFile(msgspec.Struct):
    """A results file is one too."""

    cases: list[str | _Entry]


def read_case_file(path: Path) -> list[tuple[str, str]]:
    """Each id or glob in the file, after the place where it stands."""
    text = read_text(path)
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    entries = [(f"{path}:{number}", line) for number, line in enumerate(lines, 1) if line]
    if entries and entries[0][1].startswith(("{", "[", "//")):
        cure = f'write it like {{"format": {FORMAT}, "cases": ["ID", ...]}}'
        cases = decode_json(path, text, _CaseFile, FORMAT, cure).cases
        ids = (case if isinstance(case, str) else case.id for case in cases)
        entries = [(f"{path}: case {number}", case) for number, case in enumerate(ids, 1)]
    if not entries:
        raise InputError(f"{path} holds no cases; write one id a line")
    return entries
