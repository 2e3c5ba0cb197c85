"""The demo of a sample of an op database, and rounder data for it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.calls.trial import Trial
from sbpcheck.oracle.calls.values import is_signs
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import CallDemo
from sbpcheck.oracle.demos.round_numbers import ROUNDINGS, laid_out_like, rounded_values
from sbpcheck.oracle.demos.subjects import to_compare
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.noise import LIMIT
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.tensors.dtypes import Array, kind_of, widen
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType


def rounder_call_feeds(feed: Feed) -> Iterator[Feed]:
    """Each has one set of values for all trials. The last ones have the case's own."""
    baseline = feed.baseline
    assert baseline
    count, last = len(baseline.signature.tensors), baseline.trials[-1].inputs
    kept = [kind_of(x.dtype) != "float" or is_signs(x) for x in last.values]
    for how in ROUNDINGS:
        values = rounded_values(last.values, kept, how)
        cotangents = rounded_values(last.cotangents, [False] * len(last.cotangents), how)
        if trial := baseline.trial_of(values, cotangents):
            fed = laid_out_like(values, feed.tensors[-count:], kept, how, feed.rule)
            yield _of_one_trial(feed, trial, fed)
    for number, trial in enumerate(baseline.trials):
        yield _of_one_trial(feed, trial, feed.tensors[number * count :][:count])


def _of_one_trial(feed: Feed, trial: Trial, fed: list[Sharded]) -> Feed:
    assert feed.baseline
    times = len(feed.baseline.trials)
    return replace(
        feed,
        values=[*trial.inputs.values] * times,
        tensors=fed * times,
        shared=[feed.shared[0], *[*trial.inputs.cotangents] * times],
        baseline=feed.baseline.with_trial(trial),
    )


def call_demo(feed: Feed, verdict: Verdict, mesh: Mesh, grad: bool) -> CallDemo:
    """Of the last trial."""
    baseline = feed.baseline
    assert baseline
    trial = baseline.trials[-1] if grad else baseline.trials[-1].without_gradients
    values, cotangents = trial.inputs.values, trial.inputs.cotangents
    answers = [
        Answer(name, TensorType(x.dtype, x.shape, mesh, None), x, _error(trial, name))
        for name, x in trial.own.items()
    ]
    return CallDemo(
        verdict,
        baseline.signature.call,
        values,
        feed.tensors[-len(values) :],
        trial.wanted,
        cotangents,
        answers=to_compare(answers, verdict, feed.rule),
    )


def _error(trial: Trial, name: str) -> Array:
    own = trial.own[name]
    if own.dtype.kind in "biu":
        return np.zeros(own.shape)
    others = (each[name] for each in (trial.right, *trial.few_draws) if name in each)
    with np.errstate(all="ignore"):
        shifts = [np.abs(widen(x) - widen(own)) for x in others if x.shape == own.shape]
    return np.full(own.shape, LIMIT * np.nan_to_num(shifts, posinf=0).max(initial=0))
