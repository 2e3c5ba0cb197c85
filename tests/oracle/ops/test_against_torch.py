"""No false alarms: plain torch lies inside every interval, in every dtype."""

from dataclasses import replace

import numpy as np
import pytest
from drawn import cases_of
from hypothesis import given, settings

from sbpcheck.backends import UnsupportedError
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.fixtures.strategies import cases
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.errors import RefusalError, UndecidableError
from sbpcheck.oracle.programs.evaluation import evaluate
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, listed
from sbpcheck.suites.versions import LISTINGS

plain_torch = pytest.importorskip("plain_torch", exc_type=ModuleNotFoundError)


def compared(case):
    """Whether torch has the case. It is held to the bounds of one rank, which are the tightest."""
    if case.drawn:
        return False
    values, alone = make_feed(case, "chunk").values, case.on_one_rank()
    feed = replace(make_feed(alone, "chunk", values), conventions=plain_torch.CONVENTIONS)
    try:
        outputs, gradients = evaluate(alone, feed)
    except UndecidableError:
        return False
    except RefusalError:
        if not any(plain_torch.lacks(step) for step in case.steps):
            with pytest.raises((IndexError, RuntimeError)):
                plain_torch.run(case, values)
        return True
    if any(plain_torch.lacks(step) for step in case.steps):
        return False
    try:
        results = plain_torch.run(case, values)
    except UnsupportedError:
        return False
    for got, want in zip(results, outputs + gradients, strict=True):
        assert (got.dtype, got.shape) == (want.type.dtype, want.type.shape), case.id
        wrong = want.rejects(got, np.asarray)
        assert not wrong.any(), (case.id, got[wrong], want.value[wrong], want.error[wrong])
    return True


# Torch has no counterpart of these, and training has a module of its own.
_APART = ("cast", "randint", "collective", "checkpoint", "data", "train")


@pytest.mark.parametrize("suite", [suite for suite in SUITES if suite not in _APART])
def test_a_fifth_of_the_standard_level(suite):
    names = [name for name in listed(Level.STANDARD, [suite]) if "1024x1024" not in name][::5]
    assert sum(compared(parse_id(name)) for name in names) > 0.85 * len(names)


@pytest.mark.parametrize("op", [op for op in LISTINGS if op != "partial_fc_sample"])
def test_drawn_cases(op):
    outcomes = []

    @settings(max_examples=40)
    @given(cases_of(op))
    def check(case):
        outcomes.append(compared(case))

    check()
    assert sum(outcomes) > 20


@given(cases())
def test_programs_of_casts_and_gathers(case):
    assert compared(case)


def test_the_fused_attention_kernel(monkeypatch):
    from torch.nn.functional import scaled_dot_product_attention

    def fused(*operands, causal=0, scale=None):
        return scaled_dot_product_attention(*operands, is_causal=bool(causal), scale=scale)

    monkeypatch.setitem(plain_torch.CALLS, "attention", fused)
    names = [name for name in listed(Level.STANDARD, ["math"]) if name.startswith("attention")]
    assert all(compared(parse_id(name)) for name in names[::3])
