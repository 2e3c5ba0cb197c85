"""From many failures to few causes, each with its smallest case and what sets it apart."""

from itertools import islice

import conditional
import faulty
import pytest
from hypothesis import given, settings
from in_process import verdict

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.strategies import case_ids

LONG = "cast/2x3/f64:12x7:S0,S1/to=S1,B/+relu/+transpose/+cast/to=B,B/+sum/axis=0"


@pytest.mark.parametrize(
    ("backend", "name", "smallest"),
    [
        ("conditional:Uneven", LONG, "cast/2/f32:3:S0/to=B"),
        ("conditional:EmptyShard", "cast/4/i16:9x2:S1/to=B/+relu", "cast/2/f32:1:S0/to=B"),
        ("conditional:Nonsquare", "cast/2x3/f32:12x6:S0,S1/to=B,B", "cast/1x2/f32:2:B,S0/to=B,B"),
        ("conditional:Three", "cast/4/f32:8x8:S1/to=B/data=nan", "cast/3/f32:3:S0/to=B"),
        ("conditional:Summands", "sum/4/f32:8x8:S0/axis=0/+mul/scalar=3/+relu", "relu/2/f32:1:P"),
        (
            "conditional:Scaled",
            "slice/2/f32:8:S0/axis=0/start=0/size=2/step=2",
            "slice/2/f32:1:B/axis=0/start=0/size=1",
        ),
        (
            "conditional:Scaled",
            "reduce_scatter/6/f32:6x3x2:S0/groups=0,1,2:3,4,5/by=max",
            "all_gather/2/f32:2x2:S0/groups=0,1",
        ),
        ("faulty:ChangedDtype", "cast/2x2/f32:4x6:S0,P/to=B,B/+relu", "cast/1/f32:0d:B/to=B"),
    ],
)
def test_shrinks_to(sbpcheck, backend, name, smallest):
    done = sbpcheck("shrink", name, "--backend", backend)
    assert done.returncode == 0, done.stderr
    got = parse_id(done.stdout.splitlines()[-1])
    assert got.complexity("balanced")[:4] <= parse_id(smallest).complexity("balanced")[:4], (
        done.stdout
    )
    assert sbpcheck("run", got.id, "--backend", backend, "--shrink", "0").returncode == 1


def test_only_a_failure_shrinks(sbpcheck):
    done = sbpcheck("shrink", "cast/2/f32:4:S0/to=B")
    assert (done.returncode, "this is pass in eager" in done.stderr) == (2, True)


@settings(max_examples=40)
@given(case_ids())
def test_simpler_cases_are_legal_and_lighter(name):
    case = parse_id(name)
    assert case.id == name
    for other in islice(case.simpler("chunk"), 40):
        assert other.complexity("chunk") < case.complexity("chunk")


@pytest.mark.parametrize(
    ("backend", "conditions"),
    [
        ("EmptyShard", ["a shard is empty"]),
        ("Nonsquare", ["the mesh is not square"]),
        ("Uneven", ["shards are uneven"]),
        ("TwoCauses", ["a shard is empty", "the mesh is not square"]),
    ],
)
def test_failures_are_grouped_by_cause(sbpcheck, backend, conditions):
    sbpcheck.shrinks = True
    globs = ["cast/?/f32:*/to=B", "cast/2x?/f32:*/to=B,B"]
    done = sbpcheck("run", *globs, "--backend", f"conditional:{backend}")
    groups = sbpcheck.results()["groups"]
    assert len(groups) == len(conditions), done.stdout
    assert sum(group["count"] for group in groups) > 20
    for condition in conditions:
        (group,) = (g for g in groups if condition in " ".join(g["conditions"]))
        assert group["smallest"] in done.stdout
        assert all(f"  {line}\n" in done.stdout for line in group["conditions"])
        assert "right on one rank, so the sharding causes it" in group["findings"]


def test_ops_that_need_a_faulty_cast_are_one_group_and_the_last_screen_has_it(sbpcheck):
    sbpcheck.shrinks = True
    names = ["relu/2/f32:4x6:P", "max/2/f32:4x6:P", "softmax/2/f32:4x6:P/axis=0"]
    names += ["mean/2/f32:4x6:P", "cast/2/f32:4:S0/to=B"]
    done = sbpcheck("run", *names, "--backend", "conditional:LosesASummand")
    cast, mean = sbpcheck.results()["groups"]
    assert (sorted(cast["ops"]), cast["smallest"][:7]) == (["max", "relu", "softmax"], "cast/2/")
    assert mean["ops"] == ["mean"]
    order = ["rows are src", ". pass   X failure", "\nall ", "the gate fails", "it shows in"]
    order += [cast["command"], mean["command"]]
    assert (places := [done.stdout.index(words) for words in order]) == sorted(places)


def test_one_exception_from_one_line_is_one_group_with_no_shrinking(sbpcheck):
    names = [f"{op}/2/f32:4:S0" for op in ("relu", "max", "sum")]
    sbpcheck("run", *names, "--backend", "conditional:OneCheckInManyOps")
    assert [group["count"] for group in sbpcheck.results()["groups"]] == [3]


def test_shrinking_can_be_left_out(sbpcheck):
    sbpcheck("run", LONG, "--backend", "conditional:Uneven", "--shrink", "0")
    assert [group["smallest"] for group in sbpcheck.results()["groups"]] == [""]


@pytest.mark.parametrize(
    ("backend", "name", "pattern"),
    [
        (faulty.StaleReplica, "cast/3/f32:4:S0/to=B", "replicas differ"),
        (faulty.DroppedSummand, "cast/3/f32:4:P/to=B", "a summand missing: the part of input on"),
        (conditional.Reversed, "cast/2/f32:3x4:S1/to=B", "in the wrong order, along dimension 1"),
        (conditional.Scaled, "cast/3/f32:4:B/to=B", "3 times too large"),
        (conditional.Scaled, "mean/2x3/f32:4:B,B", "6 times too large"),
        (conditional.Scaled, "sum/4/i32:4:S0", "4 times too large"),
        (conditional.Unreduced, "sum/2/f32:4x3:S0/axis=0", "the part of input on rank 1"),
    ],
)
def test_the_usual_patterns_are_named(backend, name, pattern):
    assert pattern in verdict(name, backend()).details[-1]


def test_no_pattern_is_named_where_there_is_none():
    details = verdict("cast/2/f32:4:B/to=S0", faulty.OneUnitOff()).details
    assert details
    assert all(line.startswith("at [") for line in details)
