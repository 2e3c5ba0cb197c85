"""The messages and the conditions of format 2."""

from pathlib import Path

import pytest
from folders import SAMPLES

from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.matching import Patterns, message_pattern, rows_of, says
from sbpcheck.gate.reading import parse_expectations, read_expectations
from sbpcheck.oracle import InputError
from sbpcheck.reports.conditions import ops_of
from sbpcheck.reports.results import BackendInfo, CaseResult

SAMPLE = SAMPLES / "expectations-2.toml"
CONTRACTED, VIEW = (
    "matmul/2/f32:4x6:S1/f32:6x5:S0",
    "ranks 0-1 raised RuntimeError: cannot view [4]",
)
TO_PARTIAL, LOOKUP = "cast/2x2/f32:5x7:B,S1/to=B,P", "embedding/2/f32:4x6:S0/i64:9:B"
OTHER_MESSAGE = "but expected with another message"


@pytest.mark.parametrize(
    ("name", "status", "reason", "want"),
    [
        (CONTRACTED, "error", VIEW, ""),
        (CONTRACTED, "error", "rank 0 raised AssertionError", ""),
        (CONTRACTED, "wrong", "any words", ""),
        (CONTRACTED, "error", VIEW.replace("Runtime", "Value"), f"error, {OTHER_MESSAGE}"),
        (CONTRACTED, "error", f"{VIEW} and more", f"error, {OTHER_MESSAGE}"),
        (CONTRACTED, "pass", "", "pass, but expected to be error or wrong"),
        ("matmul/2x2/f32:4x8:B,S1/f32:8x4:B,S0", "error", VIEW, ""),
        ("matmul/2x2/f32:4x8:S1,B/f32:8x4:B,S0", "error", VIEW, "new failure"),
        ("matmul/2/f32:4x6:B/f32:6x5:Pavg/grad=B", "error", VIEW, ""),
        ("matmul/2/f32:4x6:S0/f32:6x5:B", "error", VIEW, "new failure"),
        (
            "matmul/1/f32:5x7:S1/f32:7x5:S0",
            "error",
            VIEW,
            "failure of a case beyond the file's level",
        ),
        (f"{CONTRACTED}/+relu", "pass", "", ""),
        (TO_PARTIAL, "unsupported", "No  route from S1 to P", ""),
        (TO_PARTIAL, "unsupported", "not today", f"unsupported, {OTHER_MESSAGE}"),
        (
            "cast/2x2/f32:5x7:S1,B/to=B,P",
            "unsupported",
            "no route from B to P",
            "unsupported, but expected to pass",
        ),
        ("reshape/2/f32:4x6:S1/shape=24", "error", VIEW, ""),
        ("reshape/2/f32:4x6:S1/shape=24", "pass", "", ""),
        ("reshape/2/f32:4x6:S1/shape=24", "wrong", "", "new failure"),
        (LOOKUP, "error", VIEW, "error, but expected to be indirect"),
        (LOOKUP, "indirect", "", ""),
        (LOOKUP, "pass", "", "pass, but expected to be indirect"),
        ("cast/2/f32:5x7:S0/to=B", "indirect", "", "indirect, but expected to be direct"),
    ],
)
def test_an_entry_holds_the_same_failure_under_its_condition(name, status, reason, want):
    case = CaseResult(name, "eager", "", status.replace("indirect", "pass"), 0, reason=reason)
    case.indirect = status == "indirect"
    Gate(read_expectations(SAMPLE), BackendInfo("any", "1", "cpu")).mark(case)
    assert case.surprise == want


def test_a_row_has_the_inputs_first():
    name = "cast/2x3/f32:4:S0,P/to=B,SS0/+add/f32:4:B,Pavg/grad=S0,B"
    assert list(map(" ".join, rows_of(name))) == [
        "S0 B to=B grad=S0 ranks=2",
        "P Pavg to=SS0 grad=B ranks=3",
    ]
    assert rows_of("train/zero/stage=2") == ()


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        ("Utf8Error: bad byte 255 in f32[4@x,6]", "Utf8Error: bad byte * in *"),
        ("KeyError: Shard(dim=0), Partial(sum)?", "KeyError: *?"),
        ("AssertionError", "AssertionError"),
        (f"OSError: f() {'is ' * 12}bad. {'So ' * 40}", f"OSError: f() {'is ' * 12}bad. *"),
        ("OSError: a\tb \x1b[0m", "OSError: a b *[*"),
        (f"OSError: {'word ' * 40}", f"OSError: {'word ' * 21}word*"),
    ],
)
def test_a_pattern_keeps_the_type_and_the_words_and_matches_its_message(message, pattern):
    assert message_pattern(message, raised=True) == pattern
    assert says(message, [pattern])
    assert not says(f"Other{message}", [pattern])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = SAMPLE.read_text().replace("\n", " \r\n").replace("S1 S0", " S1  S0")
    text = (
        text.replace("matmul", "MatMul").replace("to=P*", "to = P*").replace("layouts", "Layouts")
    )
    (tmp_path / "saved.toml").write_bytes(text.encode(encoding))
    assert read_expectations(tmp_path / "saved.toml") == read_expectations(SAMPLE)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('status = "error"\nids = "*"', "f:2: an error needs a message"),
        ('status = "wrong"\nops = "matmull"', "f:5: ops: unknown op 'matmull'"),
        (
            'status = "wrong"\nlayouts = "S0,B"',
            "f:5: layouts: 'S0,B' is no layout entry of one mesh",
        ),
        ('status = "indirect"\nids = "*"', "f:2: .* add direct = true"),
    ],
)
def test_a_mistake_names_its_line_and_cause(keys, message):
    with pytest.raises(InputError, match=message):
        parse_expectations(Path("f"), f'format = 2\n[[expect]]\nreason = "r"\n{keys}')


@pytest.mark.parametrize(
    ("glob", "name"),
    [
        ("*/to=B", "cast/2/f32:4:S0/to=B"),
        ("CAST/2/*", "cast/2/f32:4:S0/to=B"),
        ("ca?t/*", "cast/2/f32:4:S0/to=B"),
        ("[bc]ast/*", "cast/2/f32:4:S0/to=B"),
        ("cast*", "cast/2/f32:4:S0/to=B/+relu"),
        ("opdb/*", "opdb/nn.functional.conv1d/0/2/S0"),
        ("opdb/linalg.LU/*", "opdb/linalg.LU/0/2/S0"),
    ],
)
def test_a_glob_is_ruled_out_only_for_ops_that_it_cannot_match(glob, name):
    patterns = Patterns((glob,))
    assert patterns.match([name])
    assert patterns.may_match(ops_of(name))
    assert patterns.may_match(("sum",)) == (glob[0] in "*[")
