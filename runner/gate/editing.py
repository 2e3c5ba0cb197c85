"""Changing the text of an expectations file, and nothing in it that need not change."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from sbpcheck.gate.expectations import Entry
from sbpcheck.gate.reading import header_lines
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.selection.cases import is_glob
from sbpcheck.selection.sampling import without_seed

_WIDTH = 100


def with_keys(text: str, keys: dict[str, object]) -> Any:
    """The document with these top-level keys. New ones follow `format`, and no entry's comment."""
    document = tomlkit.parse(text)
    missing = {key: value for key, value in keys.items() if spelling(document, key) not in document}
    after_format = re.compile(r"""(?im)^\s*["']?format\b.*\n""")
    text = after_format.sub(lambda line: line[0] + tomlkit.dumps(missing), f"{text}\n", count=1)
    document = tomlkit.parse(text)
    for key, value in keys.items():
        document[spelling(document, key)] = value
    return document


def without_entries(text: str, numbers: Sequence[int]) -> str:
    """The text less those entries, each with the comment right above it and with no other."""
    lines = text.split("\n")
    starts = [*header_lines(lines), len(lines)]
    for number in reversed(numbers):
        start, end = starts[number], min(starts[number + 1], len(lines))
        while not lines[end - 1].strip() or _ends_in_comment(lines[start:end]):
            end -= 1
        while _ends_in_comment(lines[starts[number - 1] if number else 0 : start]):
            start -= 1
        start -= not lines[start - 1].strip()
        del lines[start:end]
        starts[number] = start
    return "\n".join(lines)


def _ends_in_comment(lines: Sequence[str]) -> bool:
    """The last line of a string of several lines can look like one."""
    if not lines[-1].lstrip().startswith("#"):
        return False
    try:
        tomlkit.parse("\n".join(lines[:-1]))
    except TOMLKitError:
        return False
    return True


def exempt(table: Any, names: Sequence[str]) -> bool:
    """Take these cases out of an entry. False if that leaves nothing of it."""
    ids_key, except_key = spelling(table, "ids"), spelling(table, "except_ids")
    ids, gone = _as_list(table.get(ids_key, [])), {*names, *map(without_seed, names)}
    staying = [text for text in ids if is_glob(text) or parse_id(text).id not in gone]
    if ids and not staying:
        return False
    if len(staying) < len(ids):
        table[ids_key] = array(staying)
    if not ids or any(map(is_glob, staying)):
        exempted = [*_as_list(table.get(except_key, [])), *sorted(set(names))]
        table[except_key] = array(exempted)
    return True


def entry_text(entry: Entry) -> str:
    """Its keys, each with its value, without the line that starts it."""
    singles = {
        "status": entry.status,
        "reason": (entry.reason,),
        "message": entry.message,
        "version": (str(entry.version),) if entry.version else (),
        "mode": entry.mode,
        "device": entry.device,
    }
    lists = {
        "ops": entry.ops,
        "except_ops": entry.except_ops,
        "layouts": entry.layouts,
        "except_layouts": entry.except_layouts,
        "tags": entry.tags,
        "except_tags": entry.except_tags,
        "ids": entry.ids.texts,
        "except_ids": entry.except_ids.texts,
    }
    return (
        "".join(
            f"{key} = {_written(key, values, key in singles)}\n"
            for key, values in (singles | lists).items()
            if values
        )
        + "some = true\n" * entry.some
    )


def _written(key: str, values: Sequence[str], may_stand_alone: bool) -> str:
    """A long list has one id or message on a line, and as many shorter values as fit."""
    quoted = [tomlkit.string(value).as_string() for value in values]
    if may_stand_alone and len(quoted) == 1:
        return quoted[0]
    line = f"[{', '.join(quoted)}]"
    if len(f"{key} = {line}") <= _WIDTH:
        return line
    lines = [f"{each}," for each in quoted]
    if not key.endswith(("ids", "message")):
        joined = " ".join(each.replace(" ", "~") for each in lines)
        lines = [
            each.replace("~", " ")
            for each in textwrap.wrap(joined, _WIDTH - 4, break_on_hyphens=False)
        ]
    return "[\n" + "".join(f"    {each}\n" for each in lines) + "]"


def array(values: Sequence[str]) -> Any:
    items = tomlkit.array()
    items.extend(values)
    return items.multiline(sum(map(len, values)) > 70)


def _as_list(value: Any) -> list[str]:
    return [str(value)] if isinstance(value, str) else [str(item) for item in value]


def spelling(table: Any, key: str) -> str:
    """A key as the file spells it."""
    return next((str(written) for written in table if written.lower() == key), key)
