"""What each collective means, and that the suite notices when one means something else."""

import numpy as np
import pytest
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError, Sharded
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.evaluation import evaluate
from sbpcheck.ranks.messages import Finished, Raised
from sbpcheck.ranks.outcome import failure
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

BUFFERS = [[1, 20], [3, 4], [50, 6]]


@pytest.mark.parametrize(
    ("op", "arguments", "want"),
    [
        ("all_reduce", "groups=0,2", [[51, 26], [3, 4], [51, 26]]),
        ("all_reduce", "groups=0,1,2/by=max", [[50, 20]] * 3),
        ("all_reduce", "groups=0:1,2/by=min", [[1, 20], [3, 4], [3, 4]]),
        ("all_gather", "groups=0,2", [[1, 6], [3, 4], [1, 6]]),
        ("reduce_scatter", "groups=0,2", [[51, 20], [3, 4], [50, 26]]),
        ("all_to_all", "groups=0,2", [[1, 50], [3, 4], [20, 6]]),
        ("broadcast", "groups=1,2/root=1", [[1, 20], [50, 6], [50, 6]]),
        ("reduce", "groups=1,2/root=0", [[1, 20], [53, 10], [50, 6]]),
        ("send", "groups=0,1,2/root=2/peer=0", [[50, 6], [3, 4], [50, 6]]),
        ("new_group", "groups=2,0:1/via=unknown", None),
        ("new_group", "groups=2,0:0,1", BUFFERS),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_right_values(op, arguments, want, dtype):
    case = parse_id(f"{op}/3/{dtype}:3x2:S0/{arguments}")
    values = [np.array(BUFFERS, case.values[0].type.dtype)]
    if want:
        (result,), _ = evaluate(case, make_feed(case, "even", values))
        assert result.value.tolist() == want
        assert not result.error.any()
    got = verdict(case, values=values)
    assert (got.status, "refused" in got.reason) == ("pass", want is None)


class AcceptsAnyGroup(Sim):
    def ops(self):
        return {"new_group": lambda x, **_: x}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("groups=1/bare=1", "not a list"),
        ("groups=empty", "no ranks"),
        ("groups=0,1,1", "a rank twice"),
        ("groups=0,4", "has no rank 4"),
        ("groups=-1,0", "has no rank -1"),
        ("groups=0,1:1,3/called=model", "reused for other ranks"),
        ("groups=0,1/via=unknown", "no communication backend"),
    ],
)
def test_what_must_be_refused(arguments, reason):
    name = f"new_group/4/f32:4:S0/{arguments}"
    assert name in listed(Level.STANDARD, ["collective"])
    assert verdict(name).status == "pass"
    accepted = verdict(name, AcceptsAnyGroup())
    assert accepted.status == "wrong"
    assert reason in accepted.reason


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("all_reduce/2x2/f32:4:S0,S0/groups=0,1", "one row for each rank"),
        ("all_reduce/2/f32:2:B/groups=0,1", "one row for each rank"),
        ("all_reduce/2/f32:4:S0/groups=0,1", "one row for each rank"),
        ("all_reduce/2/f32:2:S0/groups=0,2", "has no rank 2"),
        ("all_reduce/2/f32:2:S0/groups=1,0", "rising order"),
        ("all_reduce/3/f32:3:S0/groups=0,1:1,2", "two groups at once"),
        ("all_reduce/2/bool:2:S0/groups=0,1", "bools have no sum"),
        ("all_reduce/2/f32:2:S0/groups=0;1", "not a whole number"),
        ("all_reduce/2/f32:2:S0/groups=0,1/grad=S0", "no gradient"),
        ("all_gather/2/f32:2x3:S0/groups=0,1", "no slot for each of 2"),
        ("broadcast/2/f32:2:S0/groups=1/root=1", "root=1 is no member"),
        ("send/2/f32:2:S0/groups=0,1/root=1/peer=1", "send to itself"),
        ("new_group/2/f32:2:S0/groups=0,1/bare=1", "groups of one"),
    ],
)
def test_illegal_steps(name, words):
    with pytest.raises(InputError, match=words):
        parse_id(name)


def test_ids_are_canonical():
    pasted = "ALL_REDUCE/4/f32:4:S0/groups= 0, 1 : 2,3"
    assert parse_id(pasted).id == "all_reduce/4/f32:4:S0/groups=0,1:2,3/by=sum"


@pytest.mark.parametrize(("raising", "want"), [({0, 2}, "unsupported"), ({0}, "diverged")])
def test_only_the_members_must_refuse_alike(raising, want):
    case = parse_id("all_reduce/3/f32:3:S0/groups=0,2")
    replies = {
        (rank,): Raised("refusal", "no") if rank in raising else Finished([], [], [])
        for rank in range(3)
    }
    assert failure(replies, case.involved, timeout=0).status == want


def rank_for_place(x, groups, **how):
    """A member's place in its group is taken for its rank."""
    return {"groups": tuple(tuple(range(len(group))) for group in groups[:1]), **how}


FAULTS = {
    "place for rank": rank_for_place,
    "first group only": lambda x, groups, **how: {"groups": groups[:1], **how},
    "root is always first": lambda x, **how: how | {"root": 0} if "peer" not in how else how,
    "min is max": lambda x, **how: how | {"by": "max"} if how.get("by") == "min" else how,
    "whole world": lambda x, groups, **how: {
        "groups": (x.type.mesh.ranks,) if how["kind"] == "all_reduce" else groups,
        **how,
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_standard_level_finds(fault):
    class Planted(Sim):
        def apply(self, op, *operands: Sharded, **how):
            if op == "prims.collective":
                changed = FAULTS[fault](*operands, **how)
                how = {name: changed[name] for name in how}
            return super().apply(op, *operands, **how)

    names = listed(Level.STANDARD, ["collective"])
    assert any(verdict(name, Planted()).status == "wrong" for name in names)
