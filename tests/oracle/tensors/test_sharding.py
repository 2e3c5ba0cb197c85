from fractions import Fraction
from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sbpcheck.fixtures.recorded import FRAMEWORKS, recordings
from sbpcheck.fixtures.strategies import tensor_types
from sbpcheck.oracle import InputError, ShardError, assemble, scatter
from sbpcheck.oracle.tensors.dtypes import differs, float_info, parse_dtype

FLOATS = [parse_dtype(name) for name in ("f16", "bf16", "f32", "f64")]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_reproduces_the_shards_of_real_frameworks(framework):
    cases = recordings(framework)
    assert len(cases) > 80
    for case in cases:
        shards = scatter(case.value, case.mesh, case.layout, case.rule)
        assert [(s.shape, s.tolist()) for s in shards] == [
            (s.shape, s.tolist()) for s in case.shards
        ]
        assert np.array_equal(assemble(case.shards, case.mesh, case.layout), case.value)


@pytest.mark.parametrize(
    ("length", "mesh", "layout", "rule", "lengths"),
    [
        (10, 4, "S0", "balanced", [3, 3, 2, 2]),
        (5, 4, "S0", "balanced", [2, 1, 1, 1]),
        (10, 4, "S0", "chunk", [3, 3, 3, 1]),
        (5, 4, "S0", "chunk", [2, 2, 1, 0]),
        (8, 4, "S0", "even", [2, 2, 2, 2]),
        (6, "2x2", "S0,S0", "balanced", [2, 1, 2, 1]),
    ],
)
def test_split_rules(length, mesh, layout, rule, lengths):
    assert [len(s) for s in scatter(np.arange(length), mesh, layout, rule)] == lengths


def test_even_refuses_with_axis_parts_and_shape():
    with pytest.raises(InputError, match=r"cut 5 into 2 parts \(dimension 1 of 4x10, mesh axis 1"):
        scatter(np.zeros((4, 10)), "2x2", "S1,S1", "even")


def test_unknown_rule():
    with pytest.raises(InputError, match="unknown split rule 'ragged'"):
        scatter(np.zeros(4), 2, "B", "ragged")


def test_shards_come_by_rank_number_and_own_their_memory():
    x = np.arange(4)
    shards = scatter(x, "4@3,2,1,0", "S0")
    assert [shard.item() for shard in shards] == [3, 2, 1, 0]
    first, second = scatter(x, 2, "B")
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(first, x)


def any_bits(shape, dtype, seed):
    """Any bit pattern at all, with the floats' corner cases made common."""
    random = np.random.RandomState(seed)
    size = int(np.prod(shape))
    if dtype.kind == "b":
        return (random.rand(size) < 0.5).reshape(shape)
    x = np.frombuffer(random.bytes(size * dtype.itemsize), dtype).copy()
    if dtype in FLOATS:
        info = float_info(dtype)
        corners = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.min, info.smallest_subnormal]
        with np.errstate(invalid="ignore"):
            x[np.isnan(x)] = np.nan  # Signalling NaNs only make numpy warn.
    else:
        corners = [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
    x[::3] = np.array(corners, dtype)[random.randint(len(corners), size=len(x[::3]))]
    return x.reshape(shape)


@given(tensor_types(), st.sampled_from(["balanced", "chunk"]), st.integers(0, 999))
def test_assemble_undoes_scatter(tensor, rule, seed):
    x = any_bits(tensor.shape, tensor.dtype, seed)
    shards = scatter(x, tensor.mesh, tensor.layout, rule)
    assert all(isinstance(shard, np.ndarray) and shard.dtype == x.dtype for shard in shards)
    for back in (assemble(shards, tensor.mesh, tensor.layout, r) for r in (None, rule)):
        assert (back.dtype, back.shape) == (x.dtype, x.shape)
        assert not differs(back, x).any()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("mesh", "layout"), [(2, "P"), (3, "Pavg"), ("2x3", "P,Pavg"), ("3x2", "Pavg,P"), (7, "Pavg")]
)
def test_any_float_survives_its_summands(dtype, mesh, layout):
    x = any_bits((3000,), dtype, seed=0)
    assert not differs(assemble(scatter(x, mesh, layout), mesh, layout), x).any()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_summands_add_up_exactly_in_any_order(dtype, ranks):
    x = np.random.RandomState(1).randn(200).astype(dtype)
    for order in permutations(scatter(x, ranks, "P")):
        assert np.array_equal(reduce(np.add, order), x)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_summands_are_unequal_non_zero_and_of_both_signs(dtype):
    shards = np.array(scatter(np.arange(24, dtype=dtype), 4, "P"))
    assert shards.all()
    assert all(len(set(column)) == 4 for column in shards.T.tolist())
    assert all(shard.min() < 0 < shard.max() for shard in shards)


@pytest.mark.parametrize("layout", ["Pmax", "Pmin"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_every_rank_alone_wins_some_elements(layout, dtype):
    x = np.arange(-6, 6, dtype=dtype)
    wins = np.array(scatter(x, 3, layout)) == x
    assert wins.sum(axis=0).tolist() == [1] * 12
    assert wins.sum(axis=1).tolist() == [4] * 3


def test_reductions_of_given_shards():
    shards = [np.array([1.0, 8.0]), np.array([2.0, -4.0])]
    got = {layout: assemble(shards, 2, layout).tolist() for layout in ("P", "Pavg", "Pmax", "Pmin")}
    assert got == {"P": [3, 4], "Pavg": [1.5, 2], "Pmax": [2, 8], "Pmin": [1, -4]}
    assert assemble([np.int8(100), np.int8(100)], 2, "P") == -56
    assert assemble([np.float64(v) for v in (1, 2, 4, 8)], "2x2", "Pavg,P") == 7.5


def test_a_sum_is_rounded_once():
    terms = [1e16, 0.1, -1e16, 0.2]
    assert assemble(map(np.float64, terms), 4, "P") == float(sum(map(Fraction, terms)))


@pytest.mark.parametrize(
    ("mesh", "layout", "index", "spoil", "message"),
    [
        (3, "B", 0, lambda s: s + 1, "rank 0 differs from its replica on rank 1"),
        ("2x2@4-7", "P,B", 3, lambda s: s + 1, "rank 7 differs from its replica on rank 6"),
        (3, "S0", 0, lambda s: s.astype(np.float32), "rank 0 holds a shard of dtype f32, want f64"),
        (3, "S0", 0, lambda s: s[:, 1:], "rank 0 holds a shard of shape 2x5, want 2x6"),
        (3, "S0", 1, lambda s: s[:0], "rank 1 holds a shard of shape 0x6"),
        ("2x2", "S0,S1", 3, lambda s: s[1:], "rank 3 holds a shard of shape 2x3, want 3x3"),
        (3, "P", 2, lambda s: s[0], "rank 2 holds a 1-d shard"),
    ],
)
def test_invalid_shards_name_the_rank(mesh, layout, index, spoil, message):
    shards = scatter(np.arange(36.0).reshape(6, 6), mesh, layout)
    shards[index] = spoil(shards[index])
    with pytest.raises(ShardError, match=message):
        assemble(shards, mesh, layout)


def test_assemble_holds_shards_to_a_given_rule_and_count():
    shards = scatter(np.arange(5), 4, "S0", "chunk")
    with pytest.raises(ShardError, match=r"rank 1 .* rule balanced"):
        assemble(shards, 4, "S0", "balanced")
    with pytest.raises(ShardError, match="got 3 shards"):
        assemble(shards[:3], 4, "S0")
