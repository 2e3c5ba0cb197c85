"""`results.json`. Readers tolerate fields and statuses that they do not know."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sbpcheck.oracle.verdict import Status, is_failure

FORMAT = 1
FILE_NAME = "results.json"


class CaseResult(msgspec.Struct, omit_defaults=True):
    """What happened to one case in one mode, whatever was expected."""

    id: str
    mode: str
    suite: str
    status: str
    seconds: float
    tags: list[str] = []
    reason: str = ""
    details: list[str] = []
    symptom: str = ""
    indirect: bool = False


class FailureGroup(msgspec.Struct):
    """Failures that look alike, told through the smallest of them."""

    id: str
    mode: str
    count: int
    tags: list[str]  # those that all of them have
    findings: list[str]  # from running variants of the smallest
    command: str  # runs the smallest alone


class BackendInfo(msgspec.Struct):
    name: str
    version: str
    device: str
    split_rule: str = ""


class Results(msgspec.Struct, kw_only=True):
    format: int
    complete: bool
    backend: BackendInfo
    sbpcheck: str = ""
    seconds: float = 0.0
    cases: list[CaseResult]
    groups: list[FailureGroup] = []


def exit_code(statuses: Iterable[str]) -> int:
    """0: conforms. 1: does not. 3: could not run, which must never be mistaken for 0."""
    seen = set(statuses)
    if any(map(is_failure, seen)):
        return 1
    return 0 if Status.PASS in seen and Status.NOT_RUN not in seen else 3


def write_results(results: Results, folder: Path) -> Path:
    """Replace the folder's results in one step, so that a failed write leaves the old ones."""
    path = folder / FILE_NAME
    draft = folder / f".{FILE_NAME}.{os.getpid()}"
    try:
        draft.write_bytes(msgspec.json.encode(results) + b"\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path
