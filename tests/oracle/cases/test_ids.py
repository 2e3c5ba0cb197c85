import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sbpcheck.fixtures.strategies import cases
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.tags import TAGS

TWO_LOOKUPS = "gather/2/f32:4x3:S0/i64:3:B/axis=0/+gather/_0/i64:5:S0/axis=1"


@given(cases())
def test_round_trip(case):
    name = case.id
    assert parse_id(name) == parse_id(name.upper()) == case
    assert shlex.quote(name) == name
    assert set(case.tags()) <= set(TAGS)


@given(cases(), st.data())
def test_a_damaged_id_parses_or_gets_one_line(case, data):
    name = case.id
    start = data.draw(st.integers(0, len(name)))
    insert = data.draw(st.text("/:=,_+@x-019SBP(\n ", max_size=3))
    damaged = name[:start] + insert + name[start + data.draw(st.integers(0, 4)) :]
    try:
        parsed, message = parse_id(damaged), ""
    except InputError as error:
        parsed, message = case, str(error)
    assert "\n" not in message
    assert parse_id(parsed.id) == parsed


@pytest.mark.parametrize(
    "name",
    [
        "cast/2x2/f32:5x7:S0,S1/to=B,P",
        "cast/2x2/f32:4x6:S0,S1/to=S0/mesh=4",
        "cast/2x2/f32:5x7:S0,S1/to=B,S0/grad=P,B",
        "gather/2x2/f32:1024x1024:S0,B/i32:64:B,S0/axis=0/+cast/to=S0,S1",
        "cast/4@3,2,1,0/bf16:0d:Pavg/to=B,B/mesh=2x2@4-7/gradto=P/grad=B,P/data=nan/seed=3",
        "cast/2/i32:3:S0/to=B/+gather/f32:4:B/_1/axis=0",
        TWO_LOOKUPS,
    ],
)
def test_canonical_ids_stay_as_they_are(name):
    assert parse_id(name).id == name


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("cast/2/f32:4:S0/seed=0/mesh=2/data=distinct/to=B", "cast/2/f32:4:S0/to=B"),
        ("cast/2/f32:4:S0/grad=B/mesh=3/to=B", "cast/2/f32:4:S0/to=B/mesh=3/grad=B"),
        ("cast/2/f32:4:S0/to=B/seed=1/+cast/_1/to=P", "cast/2/f32:4:S0/to=B/+cast/to=P/seed=1"),
        (
            " Cast/(2, 2)/F32:4X6:(Shard(dim=0), Replicate())/TO=[partial_sum, R] ",
            "cast/2x2/f32:4x6:S0,B/to=P,B",
        ),
    ],
)
def test_other_spellings(typed, canonical):
    assert parse_id(typed).id == canonical


def test_outputs_are_the_results_that_nothing_uses():
    assert parse_id(TWO_LOOKUPS).outputs == (2, 4)
    assert parse_id("cast/2/f32:4:S0/to=B/+cast/to=P").outputs == (2,)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "unknown op ''"),
        ("cats/2/f32:4:S0/to=B", "unknown op 'cats'; use one of add, all"),
        ("cast", "no mesh"),
        ("cast/f32:4:S0/to=B", "not a mesh"),
        ("cast/2/f32:4:S0/to=B/", "stray '/'"),
        ("cast/2/to=B", "cast has 0 operands"),
        ("cast/2/f32:4/to=B", "DTYPE:SHAPE:LAYOUT"),
        ("cast/2/float:4:S0/to=B", "unknown dtype 'float'"),
        ("cast/2/f32:4x:S0/to=B", "not a shape"),
        ("cast/2/f32:4:S0", "cast needs to="),
        ("cast/2/f32:4:S0/to=B/to=P", "given twice"),
        ("cast/2/f32:4:S0/to=B/axis=0", "no argument axis="),
        ("cast/2/f32:4:S0/to=B/mesh=2x2", "does not fit mesh 2x2"),
        ("cast/2/f32:4:S0/to=B/gradto=S1", "splits dimension 1"),
        ("cast/2/f32:4:S0/to=B/grad=B,B", "does not fit mesh 2"),
        ("cast/2/i32:4:S0/to=B/grad=B", "only a float result"),
        ("cast/2/f32:4:S0/to=B/grad=B/+cast/to=P", "not on the last step"),
        ("cast/2/f32:4:S0/to=B/seed=-1", "negative"),
        ("cast/2/f32:4:S0/to=B/+cast/_2/to=P", "use _0 to _1"),
        ("cast/2/f32:4:S0/to=B/+cast/f32:4:B/f32:4:B/to=P", "3 operands, counting the last result"),
        ("gather/2/f32:4:S0/i32:2:B/axis=1", "no axis 1; use -1 to 0"),
        ("gather/2/f32:4:S0/i32:2:B/axis=a", "not a whole number"),
        ("gather/2/f32:4:S0/f32:2:B/axis=0", "use i32 or i64"),
        ("gather/2/f32:0:S0/i32:2:B/axis=0", "no index is in range"),
        ("gather/2/f32:4:B/i32:2:B/axis=0/+cast/to=B/mesh=3/+gather/_3/_1/axis=0", "cast one"),
        ("gather/2/f32:4:B/i32:2:B/axis=0/+gather/f32:4:B/_1/axis=0/grad=B", "not depend on _0"),
        ("cast/2/f32:999999x999999:S0/to=B", "past the limit"),
        ("cast/2/f32:0x999999999999:S0/to=B", "past the limit"),
        ("cast/2/f32:1x1x1x1x1x1x1x1x1:S0/to=B", "9-d"),
        ("cast/2/f32:4:S0/to=B" + "/+cast/to=B" * 256, "257 steps"),
    ],
    ids=lambda text: text[:50],
)
def test_mistakes(name, cause):
    with pytest.raises(InputError, match=cause):
        parse_id(name)


@pytest.mark.parametrize(
    ("name", "rule", "tags"),
    [
        ("cast/2/f32:4:S0/to=B", None, "moves_data"),
        ("cast/1x2/f32:4:S0,P/to=B,P", None, "nonsquare partial_input partial_output unit_axis"),
        ("gather/2/f32:4:B/i32:2:P/axis=0", None, "partial_index partial_input"),
        ("cast/4/f32:5:B/to=S0", "balanced", "uneven"),
        ("cast/4/f32:5:B/to=S0", "chunk", "empty_shard uneven"),
        ("cast/4/f32:5:B/to=S0", None, "empty_shard uneven"),
        ("cast/2x2/f32:6:S0,S0/to=B,B", None, "moves_data nested_split uneven"),
        ("cast/1x2/f32:0d:P,B/to=B,B", None, "nonsquare partial_input scalar unit_axis"),
        ("cast/2/f32:0:S0/to=P/grad=B", None, "empty grad new_partial partial_output"),
        (
            "cast/2/f32:4:B/to=B/mesh=2@1,0",
            None,
            "mesh_change moves_data named_ranks permuted_ranks",
        ),
        ("gather/2/f32:4:S0/i32:2:B/axis=-1/+cast/to=B", None, "chain negative_axis split_axis"),
    ],
)
def test_tags(name, rule, tags):
    assert parse_id(name).tags(rule) == tags.split()


def test_the_id_of_a_program_loads_no_model():
    code = (
        "import sys; from sbpcheck.oracle.cases.ids import parse_id;"
        "parse_id('cast/2/f32:4:S0/to=B'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "sbpcheck.oracle.cases.program" in loaded
    assert "training.models" not in loaded
