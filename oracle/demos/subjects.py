"""Which of a case's tensors its script compares."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.sharding import reduced_groups
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded


def to_compare(answers: Sequence[Answer], verdict: Verdict, rule: str) -> list[Answer]:
    """The tensor that is wrong; or if none is, all but the arguments."""
    if not (subject := verdict.subject):
        return [answer for answer in answers if answer.role != "argument"]
    (answer,) = (answer for answer in answers if answer.name == subject.name)
    if verdict.aspect != "values" or not subject.tensor:
        return [answer]
    return [replace(answer, got=_furthest(subject.tensor, answer.value, rule))]


def _furthest(tensor: Sharded, right: Array, rule: str) -> Array:
    """Its value. Where replicas differ, it has the element that is not right."""
    whole, held = right.astype(tensor.type.dtype), regions(tensor.type, rule)
    with np.errstate(all="ignore"):
        for ranks, value in reduced_groups(tensor):
            own, wanted = (window(x, held[ranks[0]]) for x in (whole, widen(right)))
            errors = [np.abs(widen(x) * 1.0 - wanted) for x in (value, own)]
            own[...] = np.where(errors[0] < errors[1], own, value)
    return whole
