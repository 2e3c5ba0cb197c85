"""The patterns of an entry, and what they are matched with. None needs an id to be parsed."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import split_head
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.conditions import ops_of
from sbpcheck.reports.results import CaseResult
from sbpcheck.selection.cases import compile_globs, is_glob

RAISING = (Status.ERROR, Status.DIVERGED)
_LAYOUT = re.compile(r"/(?:(?:(out)=)?\w+:\w+:|(to|gradto|grad|layout)=)([^/]+)")
_LAYOUT_WORD = re.compile(
    r"(?i)((to|gradto|grad|out|layout)=)?(\*|B|SS?(\d+|\*)|P(avg|max|min|\*)?)|ranks=\d+"
)
# Numbers, shapes, dtypes and placements change from case to case.
_CHANGING = re.compile(
    r"\w*\((?:[^()]|\([^()]*\))+\)|\w*\[[^][]*\]|\{[^{}]*\}|\bR\b|-?\b\w*\d\w*\b"
)
_FROM_WILDCARD = re.compile(r"[*?[].*", re.DOTALL)
_MESSAGE_LENGTH = 120

# What a case has on one mesh axis: the entry of each input, and then words like `to=B`.
Row = tuple[str, ...]


@dataclass(frozen=True)
class Patterns:
    """Canonical ids and globs."""

    texts: tuple[str, ...] = ()

    @cached_property
    def exact(self) -> frozenset[str]:
        return frozenset(text for text in self.texts if not is_glob(text))

    @cached_property
    def _exact_ops(self) -> frozenset[tuple[str, ...]]:
        return frozenset(map(ops_of, self.exact))

    @cached_property
    def _glob_starts(self) -> frozenset[str]:
        globs = filter(is_glob, self.texts)
        return frozenset(_FROM_WILDCARD.sub("", text).lower() for text in globs)

    def may_match(self, ops: tuple[str, ...]) -> bool:
        """Whether an id with just these ops, in this order, can match."""
        head = f"{ops[0]}/"
        return ops in self._exact_ops or any(
            start.startswith(head) or head.startswith(start) for start in self._glob_starts
        )

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return compile_globs(filter(is_glob, self.texts))

    def match(self, names: Collection[str]) -> bool:
        return not self.exact.isdisjoint(names) or any(map(self._globs.match, names))


@lru_cache(maxsize=4096)
def rows_of(name: str) -> tuple[Row, ...]:
    """A row for each axis of the mesh. `ranks=` is the length of that axis."""
    found = [(out or key, text.split(",")) for out, key, text in _LAYOUT.findall(name)]
    found.sort(key=lambda layout: bool(layout[0]))
    lengths = split_head(name)[1].partition("/")[0].partition("@")[0].split("x")
    return tuple(
        (
            *(f"{key}={at[axis]}" if key else at[axis] for key, at in found if axis < len(at)),
            *(f"ranks={length}" for length in lengths[axis : axis + 1] if length.isdigit()),
        )
        for axis in range(max((len(entries) for _, entries in found), default=0))
    )


def has_layouts(name: str, patterns: tuple[str, ...]) -> bool:
    return any(_row_matches_any(patterns, row) for row in rows_of(name))


@lru_cache(maxsize=2**14)
def _row_matches_any(patterns: tuple[str, ...], row: Row) -> bool:
    return any(row_matches(pattern, row) for pattern in patterns)


@lru_cache(maxsize=2**16)
def row_matches(pattern: str, row: Row) -> bool:
    """Bare words are matched with the inputs in order, and the others with any word."""
    inputs = (word for word in row if "=" not in word)
    return all(
        any(map(_wildcards(word).fullmatch, row if "=" in word else [next(inputs, "")]))
        for word in pattern.split()
    )


def layout_pattern(text: str) -> str:
    """Raises `InputError` unless it is one."""
    words = re.sub(r"\s*=\s*", "=", text).split()
    for word in (word for word in words if not _LAYOUT_WORD.fullmatch(word)):
        raise InputError(
            f"{word!r} is no layout entry of one mesh axis; write the inputs' entries and then any "
            'others, with spaces between them, like "S1 S0" or "S* to=P*"'
        )
    return " ".join(words)


def message_of(case: CaseResult) -> str | None:
    """An exception's type and message, or why the case was refused. Other statuses have none."""
    if case.status in RAISING:
        return case.reason.partition(" raised ")[2] or case.reason
    return case.reason if case.status == Status.UNSUPPORTED else None


def says(message: str, patterns: Iterable[str]) -> bool:
    words = " ".join(message.split())
    return any(_wildcards(" ".join(pattern.split())).fullmatch(words) for pattern in patterns)


@lru_cache(maxsize=4096)
def message_pattern(message: str, raised: bool) -> str:
    """A pattern for messages like this one. An exception's type stays as it is."""
    kind, colon, words = message.partition(": ") if raised else ("", "", message)
    pattern = kind + colon + _CHANGING.sub("*", " ".join(words.split()))
    pattern = re.sub(r"\*([ ,]*\*)+", "*", "".join(c if c.isprintable() else "*" for c in pattern))
    if len(pattern) > _MESSAGE_LENGTH:
        if (end := pattern.find(". ", _MESSAGE_LENGTH // 3, _MESSAGE_LENGTH)) > 0:
            return f"{pattern[:end]}. *"  # The first sentence names the cause.
        return f"{pattern[:_MESSAGE_LENGTH].rpartition(' ')[0].rstrip(' *')}*"
    return pattern or "*"


@lru_cache(maxsize=4096)
def _wildcards(pattern: str) -> re.Pattern[str]:
    """Only `*` is special."""
    return compile_globs([re.sub(r"[?[]", r"[\g<0>]", pattern)])
