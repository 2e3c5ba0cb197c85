"""Reading an expectations file. A mistake is reported with its file, line and cause."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from tomlkit.exceptions import TOMLKitError

from sbpcheck.backends.registry import EXPECTATIONS, shipped_expectations, suite_expectations
from sbpcheck.gate.expectations import (
    FORMAT,
    INDIRECT,
    NEVER_EXPECTED,
    PLATFORMS,
    Entry,
    Expectations,
)
from sbpcheck.gate.matching import RAISING, Patterns, layout_pattern
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import CALL_SUITES, USER
from sbpcheck.oracle.cases.call_ids import NAME
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.reports.files import read_text
from sbpcheck.selection.cases import LEVELS, check_names, is_glob
from sbpcheck.suites.catalog import SUITES

_EXPECTABLE = [*(status.value for status in Status if status not in NEVER_EXPECTED), INDIRECT]
_OPS = OPS | SUITES  # A scenario counts as one op, named after its suite.
_CALL = re.compile(f"({'|'.join(CALL_SUITES)})/{NAME.pattern}")


def chosen_expectations(
    option: str | None, backend: str, version: Callable[[], str], suites: Collection[str] = SUITES
) -> tuple[Path | None, Expectations | None]:
    """The file that `--expect` names. By default, the one that ships with a built-in backend.

    `version` waits for the framework to load, so it is called only if a shipped file is wanted.
    """
    if option is not None:
        return _with_contents(None if option.strip().lower() == "none" else Path(option))
    if not shipped_expectations(backend):
        return None, None
    # Each suite that a backend brings has a file of its own, but for users' checks.
    apart = {
        suite: _with_contents(
            None if suite == USER else suite_expectations(suite, backend, version())
        )
        for suite in CALL_SUITES
        if suite in suites
    }
    if len(apart) == len(suites) == 1:
        return apart.popitem()[1]
    path, own = _with_contents(shipped_expectations(backend, version()))
    return path, own and replace(own, apart={suite: each for suite, (_, each) in apart.items()})


def _with_contents(path: Path | None) -> tuple[Path | None, Expectations | None]:
    return path, read_expectations(path) if path else None


def read_expectations(path: Path) -> Expectations:
    return parse_expectations(path, read_text(path))


def parse_expectations(path: Path, text: str) -> Expectations:
    shipped = EXPECTATIONS in path.parents
    try:
        document = tomlkit.parse(text).unwrap()
    except (TOMLKitError, RecursionError) as error:
        line = f":{error.line}" if hasattr(error, "line") else ""
        raise InputError(f"{path}{line}: {error}; mend the TOML there") from None
    lines = text.split("\n")
    headers = header_lines(lines)

    @contextmanager
    def blame(key: str, start: int = 0) -> Iterator[None]:
        """Put errors down to the line of `key` in the table that starts at line `start`."""
        try:
            yield
        except InputError as error:
            end = next((n for n in headers if n > start), len(lines))
            named = re.compile(rf"(?i)[\s\[]*\"?{re.escape(key)}\"?\s*[=\]]")
            line = next((n for n in range(start, end) if named.match(lines[n])), start)
            raise InputError(f"{path}:{line + 1}: {error}") from None

    top: dict[str, Any] = {}
    for key, value in sorted(document.items(), key=lambda item: item[0].lower() != "format"):
        with blame(key):
            _read_field(top, _TOP, key, value)
    tables = top.pop("expect", [])
    with blame("expect"):
        if not isinstance(tables, list) or len(tables) != len(headers):
            raise InputError("start each entry with a line [[expect]]")
    with blame("format"):
        if "format" not in top:
            raise InputError(f"the format is missing; start the file with format = {FORMAT}")

    entries, readers = [], _SHIPPED_ENTRY if shipped else _ENTRY
    for table, start in zip(tables, headers, strict=True):
        fields: dict[str, Any] = {}
        for key, value in table.items():
            with blame(key, start):
                _read_field(fields, readers, key, value)
        with blame("expect", start):
            entries.append(_entry(fields, top))
    del top["format"]
    return Expectations(tuple(entries), **top)


def header_lines(lines: Sequence[str]) -> list[int]:
    """Where each entry starts."""
    return [n for n, line in enumerate(lines) if re.match(r"(?i)\s*\[\[\s*expect\s*]]", line)]


def _read_field(
    into: dict[str, Any], readers: Mapping[str, Callable[[Any], Any]], key: str, value: object
) -> None:
    (name,) = check_names("key", [key.lower()], readers)
    if name in into:
        raise InputError(f"{name} is given in two spellings; write it one way, in lower case")
    try:
        into[name] = readers[name](value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _entry(fields: dict[str, Any], top: Mapping[str, Any]) -> Entry:
    for key in ("status", "reason"):
        if key not in fields:
            raise InputError(f"this entry has no {key}; give it one")
    entry = Entry(**fields)
    if not (entry.ids.texts or entry.tags or entry.ops or entry.layouts):
        raise InputError(
            'this entry has no ops, no layouts, no ids and no tags; for every case, say ids = "*"'
        )
    if top["format"] > 1 and not entry.message and set(RAISING).intersection(entry.status):
        raise InputError(
            'an error needs a message, like "RuntimeError: cannot view *"; for any error, say "*"'
        )
    if INDIRECT in entry.status and not top.get("direct"):
        raise InputError("this file does not record which passes are direct; add direct = true")
    if Status.PASS in entry.status and (not entry.ids.texts or any(map(is_glob, entry.ids.texts))):
        raise InputError("a pattern must not hide passing cases; list flaky cases by whole ids")
    return entry


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise InputError("give a string or a list of strings, and none empty")
    return [str(item).strip() for item in items]


def _text(value: object) -> str:
    if isinstance(value, list):
        raise InputError("give one string, not a list")
    return _texts(value)[0]


def _names(what: str, known: Collection[str]) -> Callable[[object], tuple[str, ...]]:
    return lambda value: tuple(check_names(what, [t.lower() for t in _texts(value)], known))


def _ops(value: object) -> tuple[str, ...]:
    """Only a backend knows the names of its calls."""
    names = [text.lower() for text in _texts(value)]
    check_names("op", [name for name in names if not _CALL.fullmatch(name)], _OPS)
    return tuple(names)


def _patterns(value: object) -> Patterns:
    return Patterns(tuple(t if is_glob(t) else parse_id(t).id for t in _texts(value)))


def _version(value: object) -> SpecifierSet:
    text = _text(value)
    try:
        return SpecifierSet(f"=={text}" if text[0].isdigit() else text)
    except InvalidSpecifier:
        raise InputError(f'{text!r} is no range; write it like "==2.13.*" or ">=2.8,<3"') from None


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise InputError("give a whole number, without quotes")
    return value


def _format(value: object) -> int:
    if not 1 <= (number := _count(value)) <= FORMAT:
        raise InputError(f"it is {value}, not 1 to {FORMAT}; upgrade sbpcheck")
    return number


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError("give true or false, without quotes")
    return value


def _layouts(value: object) -> tuple[str, ...]:
    return tuple(map(layout_pattern, _texts(value)))


def _samples(value: object) -> dict[str, Sample]:
    if not isinstance(value, dict) or not all(isinstance(each, dict) for each in value.values()):
        raise InputError('write it like {jit = {one_in = 8, tags = ["grad"]}}')
    samples = {}
    for mode, table in value.items():
        fields: dict[str, Any] = {}
        for key, each in table.items():
            _read_field(fields, {"one_in": _count, "tags": _names("tag", TAGS)}, key, each)
        samples[mode.lower()] = Sample(**fields)
    return samples


_TOP: dict[str, Callable[[Any], Any]] = {
    "format": _format,
    "suite": _count,
    "level": lambda value: LEVELS[_names("level", LEVELS)(_text(value))[0]],
    "sampled": _samples,
    "direct": _flag,
    "expect": lambda tables: tables,
}
_ENTRY: dict[str, Callable[[Any], Any]] = {
    "ids": _patterns,
    "tags": _names("tag", TAGS),
    "except_ids": _patterns,
    "except_tags": _names("tag", TAGS),
    "ops": _ops,
    "except_ops": _ops,
    "layouts": _layouts,
    "except_layouts": _layouts,
    "message": lambda value: tuple(_texts(value)),
    "some": _flag,
    "status": _names("expected status", _EXPECTABLE),
    "reason": _text,
    "version": _version,
    "mode": lambda value: tuple(text.lower() for text in _texts(value)),
    "device": _names("device", PLATFORMS),
}
# A test keeps these ids canonical. To parse them all would add a second to every start.
_SHIPPED_ENTRY = _ENTRY | dict.fromkeys(
    ["ids", "except_ids"], lambda value: Patterns(tuple(_texts(value)))
)
