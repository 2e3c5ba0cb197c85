import numpy as np
import pytest

from sbpcheck.oracle import Broadcast, InputError, Layout, Partial, Split, scatter


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("s0, p", "S0,P"),
        (["S(0)", "B"], "S0,B"),
        ('["S(0)", "B"]', "S0,B"),
        ("(Shard(dim=0), Replicate())", "S0,B"),
        ("(Shard(dim=1),)", "S1"),
        ("[Shard(1), Partial()]", "S1,P"),
        ("split(0)", "S0"),
        ("(oneflow.sbp.split(dim=2), oneflow.sbp.partial_sum)", "S2,P"),
        ("BROADCAST", "B"),
        ("R", "B"),
        ("Partial(sum)", "P"),
        ("Partial(reduce_op='avg')", "Pavg"),
        ("P(max),PMIN,partial_max", "Pmax,Pmin,Pmax"),
        ([Split(3), Broadcast(), Partial("min")], "S3,B,Pmin"),
    ],
)
def test_forms(given, canonical):
    assert str(Layout.parse(given)) == canonical


@pytest.mark.parametrize(
    "text",
    ["", "S", "S-1", "Shard(-1)", "S0,,B", "B0", "Q", "Pprod", "S(0", "S0;B", "S0 B", "S1 0"],
)
def test_malformed(text):
    with pytest.raises(InputError, match="not a layout entry; use S0"):
        Layout.parse(text)


@pytest.mark.parametrize(
    ("dtype", "layout", "cause"),
    [
        (float, "S0", "one entry for each mesh axis: 2, not 1"),
        (float, "S0,S2", "dimension 2 of a 2-d tensor"),
        (float, "P,Pmax", "mixes reductions"),
        (float, "Pmin,Pmax", "mixes reductions"),
        (int, "Pavg,B", "i64 cannot be Pavg"),
        (bool, "P,B", "bool cannot be P; use one of S<d>, B, Pmax, Pmin"),
    ],
)
def test_illegal(dtype, layout, cause):
    with pytest.raises(InputError, match=cause):
        scatter(np.ones((4, 4), dtype), "2x2", layout)
