"""Ops outside their domains, where an earlier step takes their operands."""

import numpy as np
import pytest
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.evaluation import evaluate

NEGATIVE = "add/2/f32:4:S0/scalar=-1000"
VARIANCE = "/+batch_norm/f32:3x4:B/f32:4:B/f32:4:B/f32:4:B/_1"


@pytest.mark.parametrize("name", [f"{NEGATIVE}/+sqrt", NEGATIVE + VARIANCE])
def test_the_root_of_a_negative_number_is_nan(name):
    case = parse_id(name)
    (*_, result), _ = evaluate(case, make_feed(case, "balanced"))
    assert np.isnan(result.value).all()
    assert verdict(case).status == "pass"


def test_the_root_of_the_absolute_value_is_wrong():
    class Absolute(Sim):
        def apply(self, op, *operands, **arguments):
            if op == "sqrt":
                operands = [super().apply("prims.absolute", *operands)]
            return super().apply(op, *operands, **arguments)

    assert verdict(f"{NEGATIVE}/+sqrt", Absolute()).status == "wrong"


def test_summands_that_are_each_divided_by_zero_may_give_nan():
    name = "relu/2/f32:8:B/+div/f32:8:P/_1"
    assert {verdict(f"{name}/seed={seed}").status for seed in range(5)} == {"pass"}


def test_a_zero_that_summands_add_up_to_may_have_either_sign():
    assert verdict("mul/2/f32:4x4:P/scalar=0/+div/f32:4x4:B/_1").status in ("pass", "not_run")


def test_a_plain_zero_gives_an_infinity_and_an_open_gradient():
    case = parse_id("relu/2/f32:8:B/+div/f32:8:S0/_1/grad=B")
    feed = make_feed(case, "balanced")
    (*_, result), (gradient, _) = evaluate(case, feed)
    zero = feed.values[0] < 0
    assert 0 < zero.sum() < 8
    assert result.rejects(np.full(8, 1e30), np.asarray).all()
    assert (np.isinf(result.value) == zero).all()
    assert ((gradient.error < np.inf) == ~zero).all()
