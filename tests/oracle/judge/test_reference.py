"""Right values, and bounds that are sound where rounding can happen and zero where it cannot."""

from functools import reduce
from itertools import permutations

import numpy as np
import pytest

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.evaluation import evaluate
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed


def evaluated(name, values=None):
    case = parse_id(name)
    feed = make_feed(case, "balanced", values)
    return feed, *evaluate(case, feed)


def everywhere(array):
    return array


def test_gather_and_its_gradient():
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    cotangent = np.array([[1, 2], [10, 20], [100, 200]], np.float32)
    values = [x, np.array([2, 0, 2]), cotangent]
    _, (y,), (gradient,) = evaluated("gather/2/f32:3x2:S0/i64:3:B/axis=0/grad=S1", values)
    assert y.value.tolist() == [[4, 5], [0, 1], [4, 5]]
    assert gradient.value.tolist() == [[10, 20], [0, 0], [101, 202]]


def test_a_cast_passes_its_cotangent_back():
    feed, _, (gradient,) = evaluated("cast/2x2/f32:5x7:P,S0/to=S1/mesh=4/grad=P")
    assert np.array_equal(gradient.value, feed.values[-1])


def test_listed_cases_are_exact_unless_they_divide_by_three():
    names = [name for name in listed(Level.STANDARD, ["cast", "gather"]) if "1024" not in name]
    names = [
        name for name in names if name.startswith(("cast/", "gather/")) and "=index" not in name
    ][::7]
    checked = 0
    for name in names:
        case = parse_id(name)
        means = "Pavg" in name or any(t.layout.partial_axes() for t in case.requested_types)
        thirds = means and any(3 in value.type.mesh.shape for value in case.values)
        # 8 and 11 bits can be too few for the spare ones that a long program needs.
        short = "f16" in name and (means or case.grad)
        if not (thirds or short):
            _, outputs, gradients = evaluated(name)
            assert not any(r.terms and r.terms.error.any() for r in outputs + gradients), name
            checked += 1
    assert checked > 1500


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("ranks", [3, 5, 6, 7])
def test_dividing_into_summands_and_adding_them_lies_inside_the_bound(dtype, ranks):
    feed, (want,), _ = evaluated(f"cast/{ranks}/{dtype}:500:B/to=P/+cast/to=B")
    (x,) = feed.values
    n = np.array(ranks, x.dtype)
    for share in (x / n, x * (np.ones_like(n) / n)):
        total = reduce(np.add, [share.astype(x.dtype)] * ranks)
        assert not want.rejects(total, everywhere).any()
    assert want.rejects(reduce(np.add, [x / n] * (ranks - 1)), everywhere).all()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("recipe", ["distinct", "extremes"])
def test_a_mean_taken_in_any_order_lies_inside_the_bound(dtype, ranks, recipe):
    feed, (want,), _ = evaluated(f"cast/{ranks}/{dtype}:300:Pavg/to=B/data={recipe}")
    n = np.array(ranks, want.type.dtype)
    for order in permutations(feed.tensors[0].shards.values()):
        assert not want.rejects(reduce(np.add, order) / n, everywhere).any()
        assert not want.rejects(reduce(np.add, [s / n for s in order]), everywhere).any()


def test_the_bound_for_thirds_is_a_few_units_in_the_last_place():
    feed, (want,), _ = evaluated("cast/3/f32:500:B/to=P")
    (x,) = feed.values
    assert want.rejects(x + 8 * np.spacing(x), everywhere).all()


def test_a_sum_too_long_for_its_dtype_gets_a_bound():
    feed, _, (want,) = evaluated("gather/2/bf16:1x50:B/i32:50:B/axis=0/grad=B")
    rounded = reduce(np.add, np.sort(feed.values[-1], axis=0))[None]
    assert (rounded != want.value).any()
    assert not want.rejects(rounded, everywhere).any()
