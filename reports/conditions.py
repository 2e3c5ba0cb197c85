"""What sets failures apart from their passing neighbours."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from sbpcheck.oracle.calls.signature import CALL_SUITES, split_head
from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.reports.results import CaseResult

_MOST_CONDITIONS = 3
_WORDS = re.compile(
    r"/((?:data|reduction|approximate|by)=[\w-]+|(?:smoothing|padding|scale|ord|step)=)"
)
_OPERAND = re.compile(r"[/=](\w+):\w+:([^/]+)")
_STATES = {"S": "split", "P": "partial"}


def ops_of(name: str) -> tuple[str, ...]:
    return (split_head(name)[0].lower(), *re.findall(r"/\+(\w+)", name))


def conditions(failures: Sequence[CaseResult], passing: Iterable[CaseResult]) -> list[str]:
    """What all the failures have, and a passing case that has nearly all the rest does not."""
    shared = _shared(failures)
    lacks = Counter(lack for case in passing if (lack := shared - _features(case)))
    often = Counter(feature for lack, count in lacks.items() for feature in [*lack] * count)
    chosen: list[str] = []
    for lack in sorted(lacks, key=lambda lack: (len(lack), -lacks[lack], sorted(lack))):
        if len(lack) <= 2 and not lack.intersection(chosen):
            chosen.append(max(sorted(lack), key=often.__getitem__))
    return list(map(_sentence, chosen[:_MOST_CONDITIONS]))


def still_true(stated: Sequence[str], failures: Sequence[CaseResult]) -> list[str]:
    """Of conditions that were found on fewer failures, those that all of these meet."""
    met = set(map(_sentence, _shared(failures)))
    return [condition for condition in stated if condition in met]


def _sentence(feature: str) -> str:
    return f"only when {feature}"


def _shared(failures: Sequence[CaseResult]) -> frozenset[str]:
    return frozenset.intersection(*map(_features, failures))


def _features(case: CaseResult) -> frozenset[str]:
    found = {TAGS[tag] for tag in case.tags if tag in TAGS and tag != "chain"}
    found |= {f"it has {word}" for word in _WORDS.findall(case.id)}
    if case.suite in CALL_SUITES:  # Any of a call's tensors may matter as much as the first.
        layouts = [layout for _, layout in _OPERAND.findall(case.id)]
        found -= {TAGS["partial_input"]}
        for n, layout in enumerate(layouts):
            tensor = f"tensor {n + 1} of {len(layouts)}" if len(layouts) > 1 else "the tensor"
            found |= {f"{tensor} is {_STATES[entry[0]]}" for entry in re.findall("[SP]", layout)}
    elif first := _OPERAND.search(case.id):
        found |= {f"the dtype is {first[1]}"} if first[1] != "f32" else set()
        found |= {f"the first tensor is {kind}" for kind in re.findall("P[a-z]+", first[2])}
        found |= {"the first tensor is split"} if "S" in first[2] else set()
    return frozenset(found)
