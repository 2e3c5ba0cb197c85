"""Finding a few entries that match just the cases that need one.

This is sequential covering: grow a rule by the condition with the best FOIL gain until it matches
no case of another status, set aside what it covers, and start again. Sets of cases are bit masks.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sbpcheck.gate.expectations import Entry, Patterns
from sbpcheck.reports.results import CaseResult
from sbpcheck.selection.cases import compile_globs
from sbpcheck.selection.sampling import without_seed

_MOST_CONDITIONS = 5
# A rule must be this much shorter than the list of ids that it replaces, or it is a coincidence.
_LEAST_SAVING = 12
_PART = re.compile(r"/(?:(\w+):(\w+):([^/]+)|(\w+)=([^/]+)|(\+\w+))")


@dataclass(frozen=True, order=True)
class _Condition:
    """A tag, or a glob over the id, that a case has or lacks. Simpler ones sort first."""

    is_glob: bool
    negated: bool
    text: str


class Learner:
    """Learns among the cases of one mode."""

    def __init__(self, cases: Sequence[CaseResult]) -> None:
        self._cases = cases
        having: dict[_Condition, list[int]] = defaultdict(list)
        for number, case in enumerate(cases):
            for tag in case.tags:
                having[_Condition(False, False, tag)].append(number)
        names = [without_seed(case.id) for case in cases]
        for glob in {glob for name in names for glob in _globs(name)}:
            longest, match = max(glob.split("*"), key=len), compile_globs([glob]).match
            numbers = [n for n, name in enumerate(names) if longest in name and match(name)]
            having[_Condition(True, False, glob)] = numbers
        masks = {condition: self._mask(numbers) for condition, numbers in having.items()}
        masks |= {replace(condition, negated=True): ~mask for condition, mask in masks.items()}
        self._masks = dict(sorted(masks.items()))

    def entries(self, wanted: Sequence[CaseResult], blank: Entry) -> Iterator[Entry]:
        """Variants of `blank` that match all of `wanted`, and no case of another status."""
        keys = {case.key for case in wanted}
        left = self._mask(n for n, case in enumerate(self._cases) if case.key in keys)
        others = self._mask(n for n, c in enumerate(self._cases) if c.status not in blank.status)
        while left:
            conditions, reach = self._grow(left, others)
            entry = _entry(blank, conditions, self._cases[next(_members(reach & left))].id)
            hits = self._mask(n for n in _members(reach) if entry.matches(self._cases[n]))
            covered, strays = (hits & left).bit_count(), self._ids(hits & others)
            if covered - 4 * len(strays) < _LEAST_SAVING:
                break
            yield replace(entry, except_ids=Patterns((*entry.except_ids.texts, *strays)))
            left &= ~hits
        if left:
            yield replace(blank, ids=Patterns(self._ids(left)))

    def _grow(self, wanted: int, others: int) -> tuple[list[_Condition], int]:
        conditions: list[_Condition] = []
        reach = wanted | others
        while reach & others and len(conditions) < _MOST_CONDITIONS:
            right, wrong = reach & wanted, reach & others
            before = _purity(right.bit_count(), wrong.bit_count())
            gains = {
                condition: kept * (_purity(kept, (wrong & mask).bit_count()) - before)
                for condition, mask in self._masks.items()
                if (kept := (right & mask).bit_count())
            }
            best = max(gains, key=gains.__getitem__)
            if gains[best] <= 0:
                break
            conditions.append(best)
            reach &= self._masks[best]
        return conditions, reach

    def _mask(self, numbers: Iterable[int]) -> int:
        digits = bytearray(b"0" * (len(self._cases) + 1))
        for number in numbers:
            digits[-1 - number] = ord("1")
        return int(digits, 2)

    def _ids(self, mask: int) -> tuple[str, ...]:
        return tuple(sorted(self._cases[number].id for number in _members(mask)))


def _members(mask: int) -> Iterator[int]:
    return (number for number, digit in enumerate(reversed(bin(mask))) if digit == "1")


def _purity(right: int, wrong: int) -> float:
    return math.log2(right / (right + wrong))


def _globs(name: str) -> Iterator[str]:
    """Globs that each say one thing about an id."""
    op, mesh = name.split("/")[:2]
    yield from (f"{op}/*", f"*/{mesh}/*")
    for dtype, shape, layout, key, value, step in _PART.findall(name):
        if dtype:
            yield from (f"*/{dtype}:*", f"*:{shape}:*")
            yield from (f"*:*{entry}*" for entry in layout.split(",") if entry[0] == "P")
        elif key:
            yield from (f"*/{key}=*", f"*/{key}=*P*" if "P" in value else f"*/{key}={value}*")
        else:
            yield f"*/{step}/*"


def _entry(blank: Entry, conditions: Sequence[_Condition], example: str) -> Entry:
    def texts(is_glob: bool, negated: bool) -> tuple[str, ...]:
        return tuple(c.text for c in conditions if (c.is_glob, c.negated) == (is_glob, negated))

    globs, tags = texts(True, False), texts(False, False)
    return replace(
        blank,
        ids=Patterns((_joint_glob(globs, example),) if globs or not tags else ()),
        tags=tags,
        except_ids=Patterns(texts(True, True)),
        except_tags=texts(False, True),
    )


def _joint_glob(globs: Iterable[str], example: str) -> str:
    """One glob that asks for what all of these do, in the order that `example` has it."""
    kept: set[int] = set()
    for glob in globs:
        end = 0
        for piece in filter(None, glob.split("*")):
            start = example.lower().index(piece.lower(), end)
            end = start + len(piece)
            kept.update(range(start, end))
    return re.sub(
        r"\*+", "*", "".join(c if n in kept else "*" for n, c in enumerate(example)) + "*"
    )
