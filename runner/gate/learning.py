"""Finding a few entries that match just the cases that need one.

This is sequential covering. A rule grows by the condition with the best FOIL gain until it matches
no case that it must not. It is then widened to lists of ops and of layouts. What it covers is set
aside, and the search starts again. What no rule covers in fewer lines is listed.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

from sbpcheck.gate.case_sets import CaseSets, Condition, Key, members
from sbpcheck.gate.expectations import Entry
from sbpcheck.gate.matching import Patterns
from sbpcheck.reports.results import CaseResult

FEWEST_FOR_A_RULE = 8  # A rule for fewer ids is a coincidence.
_ENTRY_LINES = 6
_FEWEST_FOR_A_VALUE = 3  # of a list of ops or layouts
_MOST_CONDITIONS = 6
_SAMPLE = 24  # cases, whose conditions are tried at each step
_MISSES = 4  # searches in a row that may find no rule
_KEYS: tuple[Key, ...] = ("mode", "tags", "ops", "layouts", "ids")  # the plainest first
_LISTS: tuple[Key, ...] = ("layouts", "ops")  # A case must meet one of their values, and not all.


@dataclass(frozen=True)
class _Rule:
    conditions: tuple[Condition, ...]

    def without(self, key: Key) -> "_Rule":
        return _Rule(tuple(c for c in self.conditions if c.key != key or c.negated))

    def texts(self, key: Key, negated: bool = False) -> tuple[str, ...]:
        return tuple(c.text for c in self.conditions if (c.key, c.negated) == (key, negated))


class Learner:
    def __init__(
        self, cases: Sequence[CaseResult], start: Callable[[str], str] | None = None
    ) -> None:
        """With `start`, each rule is held to the glob that it gives for one of the rule's ids."""
        self._sets, self._cases, self._start = CaseSets(cases), cases, start
        self._modes = tuple(dict.fromkeys(case.mode.lower() for case in cases))

    def entries(
        self, wanted: Sequence[CaseResult], blank: Entry, barred: Callable[[CaseResult], bool]
    ) -> Iterator[Entry]:
        """Variants of `blank` that match all of `wanted`, and no case that is `barred`."""
        keys, sets = {case.key for case in wanted}, self._sets
        left = sets.mask(n for n, case in enumerate(self._cases) if case.key in keys)
        others = sets.mask(n for n, case in enumerate(self._cases) if barred(case)) & ~left
        hopeful, misses = left, 0
        while hopeful.bit_count() > FEWEST_FOR_A_RULE and misses < _MISSES:
            grown = self._grow(hopeful, others)
            rule = max(
                self._variants(grown, left, others), key=lambda x: self._saving(x, left, others)
            )
            if (reach := self._reach(rule)) & left and self._saving(rule, left, others) > 0:
                entry = self._entry(blank, rule, members(reach & left)[0])
                hits = sets.mask(n for n in members(reach) if entry.matches(self._cases[n]))
                strays = self._ids(hits & others)
                covered = sets.mask(
                    n for n in members(hits & left) if self._cases[n].id not in strays
                )
                if len(self._ids(covered)) >= FEWEST_FOR_A_RULE:
                    yield replace(
                        entry, except_ids=Patterns((*entry.except_ids.texts, *sorted(strays)))
                    )
                    left &= ~covered
                    hopeful, misses = hopeful & left, 0
                    continue
            hopeful, misses = hopeful & ~self._reach(grown), misses + 1
        yield from self._lists(blank, left, others)

    def _lists(self, blank: Entry, wanted: int, others: int) -> Iterator[Entry]:
        """An entry for each set of modes. An id goes in as many modes as do not bar it."""
        barred = defaultdict(set)
        for case in map(self._cases.__getitem__, members(others)):
            barred[case.id].add(case.mode.lower())
        while wanted:
            numbers = members(wanted)
            choices = Counter(frozenset(barred[self._cases[n].id]) for n in numbers)
            unfit = max(choices, key=lambda each: (choices[each], sorted(each)))
            modes = tuple(mode for mode in self._modes if mode not in unfit)
            in_modes = reduce(or_, (self._sets.meeting(Condition("mode", mode)) for mode in modes))
            fitting = (
                self._sets.mask(n for n in numbers if barred[self._cases[n].id] <= unfit) & in_modes
            )
            yield replace(blank, mode=modes, ids=Patterns(tuple(sorted(self._ids(fitting)))))
            wanted &= ~fitting

    def _grow(self, wanted: int, others: int) -> _Rule:
        first = self._cases[members(wanted)[0]].id
        rule = _Rule((Condition("ids", self._start(first)),) if self._start else ())
        while (reach := self._reach(rule)) & others and len(rule.conditions) < _MOST_CONDITIONS:
            right, wrong = reach & wanted, reach & others
            tried = {
                c for c in self._sampled(right) if c.key not in _LISTS or not rule.texts(c.key)
            }
            tried |= {c._replace(negated=True) for c in self._sampled(wrong)}
            before = _purity(right.bit_count(), wrong.bit_count())
            gains = {
                condition: kept * (_purity(kept, (wrong & mask).bit_count()) - before)
                for condition in sorted(tried, key=_plainness)
                if (kept := (right & (mask := self._sets.meeting(condition))).bit_count())
            }
            if gains[best := max(gains, key=gains.__getitem__)] <= 0:
                break
            rule = _Rule((*rule.conditions, best))
        return rule

    def _variants(self, rule: _Rule, wanted: int, others: int) -> Iterator[_Rule]:
        """The rule and each of its beginnings, with lists for single ops and layouts."""
        for count in range(len(rule.conditions), bool(self._start) - 1, -1):
            yield (start := _Rule(rule.conditions[:count]))
            for keys in (_LISTS, _LISTS[::-1]):
                wider = start
                for key in keys:
                    yield (wider := self._widened(wider, key, wanted, others))
            yield self._narrowed(start, wanted, others)

    def _widened(self, rule: _Rule, key: Key, wanted: int, others: int) -> _Rule:
        reach = self._reach(base := rule.without(key))
        values = self._cover(key, reach & wanted, reach & others)
        return _Rule((*base.conditions, *values)) if values else rule

    def _narrowed(self, rule: _Rule, wanted: int, others: int) -> _Rule:
        reach = self._reach(rule)
        values = self._cover("layouts", reach & others, reach & wanted)
        return _Rule((*rule.conditions, *(c._replace(negated=True) for c in values)))

    def _cover(self, key: Key, wanted: int, others: int) -> list[Condition]:
        """Values that are each met by some cases of `wanted`, and by none of `others`."""
        meeting, chosen = self._sets.meeting, []
        tried = sorted(
            (c for c in self._sampled(wanted, 8 * _SAMPLE) if c.key == key), key=_plainness
        )
        tried = [condition for condition in tried if not meeting(condition) & others]
        while tried := [
            c for c in tried if (meeting(c) & wanted).bit_count() >= _FEWEST_FOR_A_VALUE
        ]:
            chosen.append(max(tried, key=lambda c: (meeting(c) & wanted).bit_count()))
            wanted &= ~meeting(chosen[-1])
        return chosen

    def _saving(self, rule: _Rule, wanted: int, others: int) -> float:
        """In lines, beside a list of ids."""
        reach, modes = self._reach(rule), math.sqrt(len(self._modes))
        lines = (reach & wanted).bit_count() - 2 * (reach & others).bit_count()
        return lines / modes - len(rule.conditions) - _ENTRY_LINES

    def _reach(self, rule: _Rule) -> int:
        meeting = self._sets.meeting
        masks = [meeting(c) for c in rule.conditions if c.negated or c.key not in _LISTS]
        for key in filter(rule.texts, _LISTS):
            masks.append(reduce(or_, (meeting(Condition(key, text)) for text in rule.texts(key))))
        return reduce(and_, masks, (1 << len(self._cases)) - 1)

    def _sampled(self, mask: int, size: int = _SAMPLE) -> set[Condition]:
        numbers = members(mask)
        return {
            c for n in numbers[:: len(numbers) // size + 1] for c in self._sets.conditions_of(n)
        }

    def _ids(self, mask: int) -> set[str]:
        return {self._cases[number].id for number in members(mask)}

    def _entry(self, blank: Entry, rule: _Rule, example: int) -> Entry:
        globs, modes = rule.texts("ids"), rule.texts("mode") or self._modes
        named = globs or not any(map(rule.texts, ("tags", *_LISTS)))
        return replace(
            blank,
            mode=tuple(mode for mode in modes if mode not in rule.texts("mode", negated=True)),
            ops=tuple(sorted(rule.texts("ops"))),
            layouts=tuple(sorted(rule.texts("layouts"))),
            tags=rule.texts("tags"),
            ids=Patterns((_joint_glob(globs, self._cases[example].id),) if named else ()),
            except_ops=rule.texts("ops", negated=True),
            except_layouts=tuple(sorted(rule.texts("layouts", negated=True))),
            except_tags=rule.texts("tags", negated=True),
            except_ids=Patterns(rule.texts("ids", negated=True)),
        )


def by_id(cases: Iterable[CaseResult], blank: Entry) -> Iterator[Entry]:
    """Entries that match just those cases."""
    modes, names = defaultdict(list), defaultdict(list)
    for case in cases:
        modes[case.id].append(case.mode.lower())
    for name, own in modes.items():
        names[tuple(sorted(own))].append(name)
    for in_modes, listed in names.items():
        yield replace(blank, mode=in_modes, ids=Patterns(tuple(sorted(listed))))


def _plainness(condition: Condition) -> tuple[int, bool, int, str]:
    return _KEYS.index(condition.key), condition.negated, len(condition.text), condition.text


def _purity(right: int, wrong: int) -> float:
    return math.log2(right / (right + wrong))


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
