import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.fixtures.strategies import cases
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session


@pytest.fixture(scope="module")
def sessions():
    with Session("sim") as balanced, Session("faulty:Chunked") as chunk:
        yield balanced, chunk


@given(cases(), st.booleans())
def test_passes_any_legal_case_under_either_rule(sessions, case, chunk):
    verdict = sessions[chunk].check(case, "eager")
    too_long = verdict.symptom == "no power" and "f16" in case.id
    assert verdict.status == "pass" or too_long, (case.id, verdict)


@pytest.mark.parametrize(
    ("mesh", "source", "target", "tensors_sent"),
    [
        ("4", "B", "S0", 0),
        ("4", "S0", "P", 0),
        ("4", "S0", "B", 3),
        ("4", "P", "B", 6),
        ("4", "S0", "S1", 0.75),
        ("4", "P", "S0", 3),
        ("2x2", "S0,S1", "S1,S0", 0.5),
        ("2x2", "S0,B", "B,S0", 1),
    ],
)
def test_bytes_are_counted(mesh, source, target, tensors_sent):
    case, sim = parse_id(f"cast/{mesh}/f32:8x8:{source}/to={target}"), Sim()
    (x,) = make_feed(case, "balanced").tensors
    sim.apply("cast", x, to=case.steps[0].type.layout)
    assert sim.bytes_sent()[0] == tensors_sent * 8 * 8 * 4


def test_partial_fc_sampling_at_its_real_size():
    name = "partial_fc_sample/4/f32:50000x128:S0/i32:512:S0/samples=5000/grad=S0"
    assert verdict(name).status == "pass"


@pytest.mark.parametrize("target", ["B", "S0"])
def test_a_mean_over_ranks_is_right_where_their_sum_would_overflow(target):
    name = f"fill/4/f16:4x6:B/scalar=30000/+cast/to=Pavg/+cast/to={target}"
    assert verdict(name).status == "pass"
