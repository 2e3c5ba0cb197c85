"""What `plan` and `map` share: reading a program, and reading and printing JSON."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.planning import plan_id
from sbpcheck.oracle.plans.plan import plan_sketch
from sbpcheck.oracle.plans.sketches import SketchFile
from sbpcheck.oracle.tensors.splits import check_rule
from sbpcheck.reports.files import decode_json, read_text
from sbpcheck.reports.plans import FORMAT, PlanFile, plan_file_of

DEFAULT_PROGRAM = "train/mlp"
_SEE = "see docs/plans.md"


def plan_of(program: str, rule: str, stored: bool) -> PlanFile:
    check_rule(rule := rule.strip().lower())
    path = Path(program)
    if "/" in program and not re.match(r"[./~]|.*\.json$", program, re.I) and not is_file(path):
        return plan_file_of(plan_id(program.strip(), rule))
    if not is_file(path):
        raise InputError(
            f"there is no file {program}; give one, or an id such as {DEFAULT_PROGRAM}"
        )
    if stored and "collectives" in read_json(path, dict[str, msgspec.Raw], FORMAT):
        made: PlanFile = read_json(path, PlanFile, FORMAT)
        return made
    sketch = read_json(path, SketchFile, FORMAT)
    with errors_in(path):
        return plan_file_of(plan_sketch(sketch, rule))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # An id may be too long for a path.
        return False


def read_json(path: Path, shape: Any, version: int | None) -> Any:
    return decode_json(path, read_text(path), shape, version, _SEE)


@contextmanager
def errors_in(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def json_lines(value: object) -> list[str]:
    """Indented, but with each list of numbers on one line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=1).decode()
    flat = re.sub(r"\[\n([\d\s,]+)\]", lambda found: f"[{' '.join(found[1].split())}]", text)
    return flat.split("\n")
