"""Sets of a run's cases as bit masks, and the conditions that select them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import or_
from typing import Literal, NamedTuple

from sbpcheck.gate.matching import Row, row_matches, rows_of
from sbpcheck.oracle.calls.signature import split_head
from sbpcheck.reports.conditions import ops_of
from sbpcheck.reports.results import CaseResult
from sbpcheck.selection.cases import compile_globs
from sbpcheck.selection.sampling import without_seed

Key = Literal["mode", "tags", "ops", "layouts", "ids"]
_PART = re.compile(r"/(?:(\w+):(\w+):[^/]+|(\w+)=([^/]+)|(\+\w+))")
_LAYOUT_KEYS = ("to", "gradto", "grad", "out", "layout")


class Condition(NamedTuple):
    """One value of a key of an entry, or of its `except_` twin."""

    key: Key
    text: str
    negated: bool = False


class CaseSets:
    def __init__(self, cases: Sequence[CaseResult]) -> None:
        self.cases, self._names = cases, [without_seed(case.id) for case in cases]
        having, by_row = defaultdict(list), defaultdict(list)
        for number, case in enumerate(cases):
            for condition in _plain_conditions(case):
                having[condition].append(number)
            for row in rows_of(case.id):
                by_row[row].append(number)
        self._plain = {condition: self.mask(numbers) for condition, numbers in having.items()}
        self._rows = {row: self.mask(numbers) for row, numbers in by_row.items()}
        self.meeting, self._rows_with = cache(self._meeting), cache(self._find_rows)

    def mask(self, numbers: Iterable[int]) -> int:
        bits = bytearray(len(self.cases) // 8 + 1)
        for number in numbers:
            bits[number >> 3] |= 1 << (number & 7)
        return int.from_bytes(bits, "little")

    def conditions_of(self, number: int) -> Iterator[Condition]:
        """Some that a case meets. Each says one thing about it."""
        yield from _plain_conditions(self.cases[number])
        for row in rows_of(name := self._names[number]):
            yield from (Condition("layouts", text) for text in _layout_patterns(row))
        yield from (Condition("ids", glob) for glob in _globs(name))

    def _meeting(self, condition: Condition) -> int:
        key, text, negated = condition
        if negated:
            return ~self.meeting(Condition(key, text))
        if key == "layouts":
            words = enumerate(text.split())
            rows = (self._rows_with(w if "=" in w else "* " * at + w) for at, w in words)
            return reduce(or_, map(self._rows.__getitem__, frozenset.intersection(*rows)), 0)
        if key == "ids":
            longest, match = max(re.split("[*?]", text), key=len), compile_globs([text]).match
            return self.mask(n for n, x in enumerate(self._names) if longest in x and match(x))
        return self._plain.get(condition, 0)

    def _find_rows(self, pattern: str) -> frozenset[Row]:
        return frozenset(row for row in self._rows if row_matches(pattern, row))


def members(mask: int) -> list[int]:
    return [found.start() for found in re.finditer("1", bin(mask)[::-1])]


def _plain_conditions(case: CaseResult) -> Iterator[Condition]:
    yield Condition("mode", case.mode.lower())
    yield from (Condition("tags", tag) for tag in case.tags)
    yield from (Condition("ops", op) for op in ops_of(case.id))


def _layout_patterns(row: Row) -> Iterator[str]:
    """From one word up to the whole row, each with and without its dimensions."""
    inputs = [word for word in row if "=" not in word]
    named = [word for word in row if word.partition("=")[0] in _LAYOUT_KEYS]
    starts = [inputs[:1], inputs[:2], inputs]
    choices = [
        *([*"*" * at, word] for at, word in enumerate(inputs)),
        *starts,
        *([*start, word] for word in named for start in ([], inputs[:1], inputs)),
        [*inputs, *named],
        *([*start, *row[len(inputs) + len(named) :]] for start in (inputs[:1], inputs + named)),
    ]
    for text in filter(None, map(" ".join, choices)):
        any_dimension = re.sub(r"S\d+", "S*", text)
        yield from (text, any_dimension, re.sub(r"P\w*", "P*", any_dimension))


def _globs(name: str) -> Iterator[str]:
    op, rest = split_head(name)
    yield from (f"{op}/*", f"*/{rest.partition('/')[0]}/*")
    for dtype, shape, key, value, step in _PART.findall(name):
        if dtype:
            yield from (f"*/{dtype}:*", f"*:{shape}:*")
        elif key in _LAYOUT_KEYS:
            yield f"*/{key}=*"
        elif key:
            yield from (f"*/{key}=*", f"*/{key}={value}*")
        else:
            yield f"*/{step}*"
