import json

import pytest
from folders import SAMPLES

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.selection.cases import Selection

FIRST, SECOND = "cast/2x2/f32:5x7:S0,S1/to=B,P", "gather/5/f32:11x2:S0/i64:3:B/axis=0"


def selected(*patterns, **filters):
    return [case.id for case in Selection(patterns, **{"level": "smoke", **filters}).cases()]


def test_an_id_runs_unlisted_and_only_once():
    assert selected(SECOND, FIRST, SECOND.upper()) == [SECOND, FIRST]


def test_a_star_crosses_slashes_in_any_letter_case():
    found = selected("CAST/2x2*5x7*/to=b,?")
    assert FIRST in found
    assert all(name.endswith(("=B,B", "=B,P")) for name in found)


def test_filters_combine():
    found = selected(suites=["Gather "], meshes=["2"], tags=["grad,split_axis"])
    everything = map(parse_id, selected())
    assert found == [
        case.id
        for case in everything
        if (case.suite, str(case.mesh)) == ("gather", "2")
        and {"grad", "split_axis"} <= set(case.tags())
    ]
    assert len(found) > 5


def test_a_glob_finds_an_op_in_its_own_suite_and_in_chains():
    found = selected("SUM/2/*")
    assert found == [name for name in selected() if name.startswith("sum/2/")]
    assert {parse_id(name).suite for name in found} == {"reduce", "chain"}


def test_a_mesh_in_a_list_takes_its_own_commas():
    names = [FIRST, SECOND, "cast/4@3,2,1,0/f32:4:S0/to=B", "cast/4/f32:4:S0/to=B"]
    assert selected(*names, meshes=["(2, 2),4@3,2,1,0,5"]) == names[:3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST}\n{SECOND}",
        f"# café\n\n  {FIRST.lower()}\t# why\n\n{SECOND} \n\n",
        json.dumps({"format": 1, "cases": [FIRST, {"id": SECOND, "new": 1}]}, indent=2),
    ],
    ids=["plain", "untidy", "json"],
)
def test_case_files_as_people_save_them(tmp_path, text, newline, encoding):
    path = tmp_path / "cases"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert selected(files=[path]) == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{FIRST}\n\ncast/2/f32:4:S9/to=B\n", "cases:3: bad case id .* splits dimension 9"),
        ("# nothing\n", "holds no cases"),
        ('{"format": 2, "cases": {}}', "format 2, not 1; upgrade"),
        ('{"format": 1,\n"cases": [,]}', "cases:2: JSON is malformed"),
        ('{"format": 1, "cases": [7]}', r"cases\[0\]"),
        ('{"format": 1, "cases": ["cast"]}', "cases: case 1: bad case id"),
    ],
)
def test_a_mistake_in_a_file_names_its_place(tmp_path, text, message):
    (tmp_path / "cases").write_text(text)
    with pytest.raises(InputError, match=message):
        selected(files=[tmp_path / "cases"])


@pytest.mark.parametrize("sample", ["cases-1.json", "results-1.json"])
def test_released_formats_still_open(sample):
    assert sorted(selected(files=[SAMPLES / sample])) == [
        "cast/2/f32:4x2:B/to=S0",
        "cast/2/f32:4x2:S0/to=B",
    ]
