"""Inputs must not pass by luck, and must never change."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError, assemble, scatter
from sbpcheck.oracle.dtypes import DTYPES, differs, float_info
from sbpcheck.oracle.ids import parse_id
from sbpcheck.suites.axes import FLOATS, Level
from sbpcheck.suites.catalog import listed

RELEASED = Path(__file__).parent / "samples" / "released-cases.txt"


def feed_of(name, rule="chunk"):
    return make_feed(parse_id(name), rule)


def digest(name):
    feed, hashed = feed_of(name), hashlib.sha256()
    for tensor in feed.tensors:
        hashed.update(repr(tensor.strides).encode())
        for _, shard in sorted(tensor.shards.items()):
            hashed.update(shard.tobytes())
    for sequence in feed.values[len(feed.tensors) :]:  # of a loader's files
        hashed.update(sequence.tobytes())
    return hashed.hexdigest()[:12]


def test_released_cases_stay_listed_and_keep_their_data():
    lines = [line for line in RELEASED.read_text().splitlines() if not line.startswith("#")]
    released = dict(line.split("  # ") for line in lines)
    assert len(released) > 200
    assert released.keys() <= set(listed(Level.STANDARD))
    assert {name: digest(name) for name in released} == released


def test_shards_are_a_valid_form_of_the_values():
    for name in listed(Level.STANDARD)[::23]:
        feed = feed_of(name)
        values = [] if name.startswith("data/") else feed.values  # Those are in files.
        for value, tensor in zip(values, feed.tensors, strict=True):
            shards = [shard for _, shard in sorted(tensor.shards.items())]
            whole = assemble(shards, tensor.type.mesh, tensor.type.layout, "chunk")
            assert not differs(whole, value).any(), name


def test_the_id_alone_decides_the_values():
    name = "cast/4/f32:5x7:S0/to=B"
    (x,) = feed_of(name).values
    assert np.array_equal(feed_of(name, "balanced").values[0], x)
    for other in (f"{name}/seed=1", "cast/4/f32:5x7:S0/to=S1"):
        assert (feed_of(other).values[0] != x).all()


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_moved_elements_are_distinct_and_use_all_their_bits(dtype):
    (x,) = feed_of(f"cast/2/{dtype}:12x20:S0/to=B").values
    raw = x.view(f"u{x.itemsize}")
    assert len(np.unique(raw)) == x.size
    assert (raw >> (8 * x.itemsize - 1)).any()
    assert (raw & 1).all() if dtype in FLOATS else (raw & 1).any()


def test_a_million_elements_are_distinct():
    (x,) = feed_of("cast/2/f32:1024x1024:S0/to=B").values
    assert len(np.unique(x)) == x.size


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("mesh", "layout"), [("2", "P"), ("3", "P"), ("2x3", "P,P")])
def test_summands_are_unequal_non_zero_and_of_both_signs(dtype, mesh, layout):
    (tensor,) = feed_of(f"cast/{mesh}/{dtype}:5x7:{layout}/to=B/mesh=1").tensors
    stack = np.array(list(tensor.shards.values())).astype(float).reshape(-1, 35)
    assert stack.all()
    assert all(len(set(column)) == len(column) for column in stack.T.tolist())
    assert (stack.min(axis=0) < 0).all()
    assert (stack.max(axis=0) > 0).all()
    assert (stack % 1).any()


@pytest.mark.parametrize("rule", ["balanced", "chunk"])
@pytest.mark.parametrize("layout", ["S0,B", "B,S0", "S0,S0"])
def test_indices_hit_the_edges_of_every_shard_and_repeat(rule, layout):
    _, indices = feed_of("gather/2x3/f32:1001x2:B,B/i32:32:B,B/axis=0").values
    edges = {s[end] for s in scatter(np.arange(1001), "2x3", layout, rule) for end in (0, -1)}
    assert edges <= set(indices)
    assert len(set(indices)) < len(indices)
    assert set(indices) <= set(range(1001))


def test_values_that_become_indices_are_in_range():
    name = "gather/2/i64:9:S0/i32:6:B/axis=0/+cast/to=B/+gather/f32:3:B/_3/axis=0"
    table, indices, _ = feed_of(name).values
    assert set(table) == {0, 1, 2}
    assert indices.max() == 8


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_floats(dtype):
    (x,) = feed_of(f"cast/2/{dtype}:5x7:S0/to=B/data=nan").values
    assert {"nan", "inf", "-inf", "-0.0"} <= set(map(str, x.astype(float).ravel()))
    (x,) = feed_of(f"cast/2/{dtype}:5x7:S0/to=B/data=extremes").values
    info = float_info(x.dtype)
    assert {float(info.max), float(info.min), float(info.tiny)} <= set(x.astype(float).ravel())
    (summed,) = feed_of(f"cast/4/{dtype}:5x7:P/to=B/data=extremes").tensors
    sizes = np.abs(np.array(list(summed.shards.values())).astype(float))
    assert float(info.max) / 16 < sizes.max() <= float(info.max)


def test_integer_extremes():
    (x,) = feed_of("cast/2/i64:5x7:S0/to=B/data=extremes").values
    assert (x.min(), x.max()) == (-(2**63), 2**63 - 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cast/2/f32:4:S0/to=B/data=vast", "unknown recipe"),
        ("cast/2/i32:4:S0/to=B/data=nan", "needs a float input"),
    ],
)
def test_recipe_mistakes(name, cause):
    with pytest.raises(InputError, match=cause):
        feed_of(name)


@pytest.mark.parametrize(("mesh", "layout"), [("4", "S0"), ("4", "B"), ("2x2", "S0,S0")])
def test_rank0_ignored(mesh, layout):
    name = f"nll/{mesh}/f32:8x3:{layout}/i64:8:{layout}/reduction=mean/data=rank0-ignored"
    _, targets = feed_of(name).values
    assert (targets == -100).tolist() == [True] * 2 + [False] * 6


def test_ignored_targets_fall_unevenly():
    _, targets = feed_of("nll/2/f32:64x3:S0/i64:64:S0/reduction=mean/ignore=7/data=ignored").values
    assert (targets[:32] == 7).sum() > (targets[32:] == 7).sum() + 8


def test_huge_logits_overflow_exp_and_still_compete():
    (x,) = feed_of("softmax/2/f64:4x16:S1/axis=1/data=huge").values
    assert x.max() > 710 > -710 > x.min()
    assert (np.sort(x)[:, -1] - np.sort(x)[:, -2] < 8).all()


@pytest.mark.parametrize("op", ["all", "any"])
@pytest.mark.parametrize("dtype", ["bool", "i8", "f32"])
def test_all_and_any_get_both_answers(op, dtype):
    (x,) = feed_of(f"{op}/2/{dtype}:12x6:S0/axis=0").values
    assert set(getattr(x, op)(axis=0)) == {True, False}


@pytest.mark.parametrize("dtype", ["u8", "i8", "i32", "i64"])
def test_integer_summands_do_not_wrap_where_a_sum_widens_them(dtype):
    feed = feed_of(f"sum/3/{dtype}:5x7:P")
    summands = np.array(list(feed.tensors[0].shards.values()), object)
    assert (summands.sum(axis=0) == feed.values[0]).all()
    assert (summands != 0).mean() > 0.7


def test_ties_and_signs():
    assert len(set(feed_of("max/2/f32:40:S0/data=ties").values[0])) == 3
    assert (feed_of("max/2/i32:40:S0/data=negative").values[0] < 0).all()
    assert (feed_of("nll/2/f32:4x9:S0/i64:4:S0/f32:9:B/reduction=sum").values[2] > 0).all()
