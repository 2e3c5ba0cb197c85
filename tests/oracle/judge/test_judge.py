"""The judge can fail, and says on which rank. Each backend runs through the real runner."""

import pytest

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session


def run(backend, name):
    with Session(backend) as session:
        return session.run(parse_id(name), "eager")


FAULTS = [
    (
        "WrongSlice",
        "cast/2/f32:4x2:B/to=S0",
        "rank 1 holds rows 2-3 of the result (S0); 4 of its 4",
    ),
    ("WrongSlice", "cast/2/bool:4x6:B/to=S1", "rank 1 holds columns 3-5 of the result"),
    ("StaleReplica", "cast/2x2/i8:4x6:S0,S1/to=B,S1", "rank 2 holds columns 0-2"),
    ("StaleReplica", "cast/3/f32:0d:P/to=B", "rank 2 holds all of the result (B); its one element"),
    ("StaleFirstReplica", "cast/2/f32:4:S0/to=B", "rank 0 holds all"),
    ("StaleReplica", "cast/2x2/f32:4:P,S0/to=P,B", "ranks 0, 2 hold the summands of all"),
    ("SwappedSummands", "cast/2x2/f32:4:B,P/to=B,P", "rank 2 differs from its replica on rank 0"),
    ("OneUnitOff", "cast/3/f32:6:P/to=S0", "rank 1 holds [2:4] of the result"),
    ("OneUnitOff", "cast/2/f32:64:S0/to=P", "ranks 0, 1 hold the summands"),
    ("DroppedSummand", "cast/3/f32:4:P/to=B", "short by rank 1's summand of input[0]"),
    ("DroppedSummand", "cast/3/bf16:4:P/to=P", "0 on rank 1"),
    ("DroppedSummand", "cast/2/i64:4:P/to=B", "short by rank 1's summand"),
    ("ChangedDtype", "cast/2/f32:4:S0/to=B", "on rank 0, the result has dtype f64, want f32"),
    ("ChangedShardDtype", "cast/2/f32:4:S0/to=B", "rank 1 holds a shard of dtype f64, want f32"),
    ("ThroughSingle", "cast/2/f64:1:S0/to=B", "rank 1 holds all"),
    ("ThroughSingle", "cast/2/i32:4:S0/to=B", "rank 1 holds all"),
    ("PaddingLeft", "cast/2/f32:5:B/to=S0", "rank 1 holds a shard of shape 3, want 2"),
    ("OverwrittenInput", "cast/2/f32:4:P/to=B", "rank 1 overwrote its shard of the input (P)"),
    ("OverwrittenCotangent", "cast/2/f32:4:B/to=S0/grad=S0", "rank 1 overwrote its shard of the c"),
    ("WrongShape", "cast/2/f32:4:S0/to=B", "on rank 0, the result has shape 1x4, want 4"),
    ("NoCast", "cast/2/f32:4:S0/to=B", "on rank 0, the result has layout S0, want B"),
    ("NoCast", "cast/2/f32:4:B/to=B/mesh=2@2-3", "on rank 2, the result has mesh 2, want 2@2-3"),
    ("NoNaN", "cast/2/f32:8:S0/to=B/data=nan", "got 0.0, want nan"),
    ("IgnoredStrides", "cast/2/f32:4x3:S0/to=B/data=strided", "rank 0 holds all"),
    ("IgnoredStrides", "cast/2/f32:4x3:S0/to=B/data=transposed", "rank 0 holds all"),
    ("ImpossibleLayout", "gather/2/f32:4:B/i32:4:B/axis=0", "on rank 0, the result is in no valid"),
    ("DoubledGradient", "gather/2/f32:4:B/i32:4:B/axis=0/grad=B", "of the gradient of input _0"),
    ("IgnoredGradto", "cast/2/f32:4:S0/to=B/gradto=B/grad=B", "gradient has layout S0, want B"),
    ("LocalIndex", "gather/2/f32:4x2:S1/i32:4:B/axis=0/+gather/_0/_1/axis=0", "of result _2 (S1)"),
]


@pytest.mark.parametrize(("backend", "name", "message"), FAULTS)
def test_fault_is_caught(backend, name, message):
    result = run(f"faulty:{backend}", name)
    assert result.status == "wrong"
    assert message in "\n".join([result.reason, *result.details])


def test_those_cases_pass_without_the_faults():
    with Session("sim") as session:
        assert {session.run(parse_id(name), "eager").status for _, name, _ in FAULTS} == {"pass"}


def test_ranks_must_agree_on_the_layout():
    result = run("unruly:Disagreeing", "gather/2/f32:4:B/i32:4:B/axis=0")
    assert result.status == "wrong"
    assert result.reason == "the result has layout P on rank 1, but B on rank 0"


@pytest.mark.parametrize(("backend", "status"), [("Opaque", "pass"), ("OpaqueAndWrong", "wrong")])
def test_a_layout_beyond_sbp_is_judged_indirectly(backend, status):
    result = run(f"faulty:{backend}", "gather/2/f32:4x2:S1/i32:4:B/axis=0")
    assert (result.status, result.indirect) == (status, True)


@pytest.mark.parametrize("layout", ["S0", "P", "Pavg"])
def test_an_input_that_is_read_indirectly_is_judged_by_its_value(sbpcheck, layout):
    name = f"cast/3/f32:7:{layout}/to=B"
    done = sbpcheck("run", name, "--backend", "faulty:AllOpaque")
    assert (done.returncode, "1 passed on their value alone" in done.stdout) == (0, True)
    assert "the input after the call" in run("faulty:AllOpaqueAndOverwriting", name).reason


@pytest.mark.parametrize(("dtype", "count"), [("bf16", 200), ("bf16", 9), ("f32", 200)])
def test_a_bound_too_wide_to_fail_passes_nothing(dtype, count):
    name = f"gather/2/{dtype}:4x3:S0/i64:{count}:S0/axis=0/grad=S0/data=one-index"
    assert run("faulty:ZeroGradient", name).status == "wrong"


def test_extremes_leave_room_for_a_sum_longer_than_the_dtypes_bits():
    name = "gather/4/bf16:9x30:S0/i64:60:B/axis=0/grad=Pavg/data=extremes"
    assert run("sim", name).status == "pass"


def test_a_wrong_step_outranks_a_later_refusal():
    name = "gather/2/f32:4x2:{}/i32:4:B/axis=0/+cast/to=B/mesh=3"
    assert run("faulty:LocalIndex", name.format("B")).status == "unsupported"
    result = run("faulty:LocalIndex", name.format("S1"))
    assert result.status == "wrong"
    assert result.details[-1] == "that is after step 1; the backend refuses what follows"


def test_the_rule_even_leaves_uneven_cases_unsupported():
    assert run("faulty:Even", "cast/2/f32:4:B/to=S0").status == "pass"
    result = run("faulty:Even", "cast/2/f32:5:B/to=S0")
    assert result.status == "unsupported"
    assert "cannot cut 5 into 2 parts" in result.reason


def test_a_later_error_is_not_the_refusal_that_was_due():
    name = "embedding/2/f32:4x4:S0/i64:4:B/+relu/data=index-too-large"
    result = run("faulty:AcceptsAnyIndex", name)
    assert (result.status, result.symptom) == ("wrong", "not refused")
