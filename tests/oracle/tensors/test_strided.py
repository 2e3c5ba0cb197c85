"""Two mesh axes on one dimension, with the inner one first."""

from itertools import product

import numpy as np
import pytest
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.oracle import InputError, Layout, assemble, scatter


@pytest.mark.parametrize(
    "layout",
    [
        "SS0,S0",
        "(_S(0, 2), S(0))",
        "(_StridedShard(dim=0, sf=2), Shard(dim=0))",
        ["_StridedShard(0, split_factor=2)", "Shard(0)"],
    ],
)
def test_the_inner_axis_splits_first(layout):
    assert str(Layout.parse(layout)) == "SS0,S0"
    shards = scatter(np.arange(4), "2x2", layout)
    assert [shard.tolist() for shard in shards] == [[0], [2], [1], [3]]
    assert assemble(shards, "2x2", layout).tolist() == [0, 1, 2, 3]


def test_uneven_shards_follow_the_rule_at_each_depth():
    shards = scatter(np.arange(7), "2x3", "SS0,S0", "chunk")
    assert [shard.tolist() for shard in shards] == [[0, 1], [3, 4], [6], [2], [5], []]
    assert assemble(shards, "2x3", "SS0,S0").tolist() == [*range(7)]


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("SS0,B", "no later mesh axis splits dimension 0"),
        ("S0,SS0", "no later mesh axis splits dimension 0"),
        ("(_S(0, 4), S(0))", "split factor 4"),
    ],
)
def test_a_stride_that_is_no_nesting_is_refused(layout, cause):
    with pytest.raises(InputError, match=cause):
        scatter(np.arange(8), "2x2", layout)


def test_sim_casts_to_and_from_both_nestings():
    layouts = ["SS0,S0", "S0,S0", "SS1,S1", "P,S0", "S0,P", "B,S0", "S1,S0"]
    for source, target in product(layouts, repeat=2):
        name = f"cast/2x3/f32:7x5:{source}/to={target}/grad={source}"
        assert verdict(name).status == "pass", name


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cast/2x2/f32:4:S0,S0/to=SS0,S0", "the adapter has no strided splits"),
        ("cast/2x2/f32:2:S0,S0/to=B,B/setup=flattened", "the adapter has no setup=flattened"),
    ],
)
def test_an_adapter_that_does_not_opt_in_is_not_given_it(name, reason):
    class Released(Sim):
        strided_splits, setups = False, ()

    assert verdict(name).status == "pass"
    refused = verdict(name, Released())
    assert (refused.status, refused.reason) == ("unsupported", reason)
