"""Holding results to an expectations file."""

import re
from pathlib import Path

import pytest
from folders import SAMPLES

from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import parse_expectations, read_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.reports.results import BackendInfo, CaseResult

SAMPLE = SAMPLES / "expectations-1.toml"
KNOWN, PLAIN = "cast/2/f32:5x7:S0/to=B", "cast/2/f32:12x24:S0/to=B"
UNLISTED = "cast/2/f32:11:S0/to=B"
ENTRY = '[[expect]]\nids = "*"\nstatus = "wrong"\nreason = "r"\n'


def surprise(expectations, name, status, mode="eager", version="2.13.0+cpu", device="cpu"):
    case = CaseResult(name, mode, "cast", status, 0.0, parse_id(name).tags())
    Gate(expectations, BackendInfo("any", version, device)).mark(case)
    assert not (case.surprise and case.expected)
    return case.surprise


@pytest.mark.parametrize(
    ("name", "status", "want"),
    [
        (KNOWN, "wrong", ""),
        (KNOWN, "error", ""),
        (f"{KNOWN}/seed=4", "wrong", ""),
        ("cast/3/f32:5x7:S0/to=B/seed=4", "wrong", ""),
        (KNOWN, "not_run", ""),
        (KNOWN, "pass", "pass, but expected to be wrong or error"),
        (KNOWN, "crash", "crash, but expected to be wrong or error"),
        (KNOWN, "adapter_error", "adapter_error, but expected to be wrong or error"),
        (PLAIN, "pass", ""),
        (PLAIN, "wrong", "new failure"),
        (PLAIN, "unsupported", "unsupported, but expected to pass"),
        (f"{KNOWN}/grad=B", "wrong", "new failure"),
        ("cast/2/f32:5x7:S0/to=P", "wrong", "new failure"),
        (UNLISTED, "pass", ""),
        (UNLISTED, "unsupported", ""),
        (UNLISTED, "hang", "failure of a case beyond the file's level"),
    ],
)
def test_statuses(name, status, want):
    assert surprise(read_expectations(SAMPLE), name, status) == want


@pytest.mark.parametrize(("suite", "want"), [(3, ""), (4, "unsupported, but expected to pass")])
def test_a_case_that_enters_the_smoke_level_is_new_to_a_mode_that_samples(suite, want):
    text = f'format = 1\nsuite = {suite}\nlevel = "standard"\nsampled = {{jit = {{one_in = 0}}}}\n'
    expectations = parse_expectations(Path("x"), text)
    assert surprise(expectations, "sqrt/2/f32:4x6:S1", "unsupported", mode="jit") == want


@pytest.mark.parametrize(
    "other", [{"version": "2.14.1"}, {"version": "unknown"}, {"mode": "jit"}, {"device": "cuda"}]
)
def test_an_entry_holds_only_under_its_conditions(other):
    assert surprise(read_expectations(SAMPLE), KNOWN, "wrong", **other) == "new failure"
    assert surprise(read_expectations(SAMPLE), KNOWN, "pass", **other) == ""


def test_a_prerelease_counts_as_a_version():
    assert surprise(read_expectations(SAMPLE), KNOWN, "wrong", version="2.13.0a0+git1f") == ""


def test_without_expectations_only_failures_surprise():
    got = [surprise(None, PLAIN, status) for status in ("pass", "unsupported", "hang")]
    assert got == ["", "", "failure"]


@pytest.mark.parametrize("level", ["", 'level = "standard"'])
def test_cases_of_a_later_suite_version_are_new(level):
    older = parse_expectations(SAMPLE, f"format = 1\nsuite = 0\n{level}")
    assert surprise(older, PLAIN, "wrong") == "failure of a new case"
    assert surprise(older, PLAIN, "unsupported") == ""


def test_a_file_with_no_level_speaks_for_unlisted_cases_too():
    everything = parse_expectations(SAMPLE, f"format = 1\n{ENTRY}")
    assert surprise(everything, UNLISTED, "pass") == "pass, but expected to be wrong"


@pytest.mark.parametrize("header", ["", "suite = 1", 'level = "smoke"'])
def test_a_file_from_before_an_op_is_not_held_to_it(header):
    old, new = (
        parse_expectations(SAMPLE, f"format = 1\n{header}"),
        "new_group/2/f32:2:S0/groups=0,1",
    )
    assert surprise(old, new, "unsupported") == ""
    assert surprise(old, new, "wrong") == "failure of a new case"


def test_a_flaky_case_may_be_listed_by_its_whole_id():
    entry = f'[[expect]]\nids = "{PLAIN}"\nstatus = ["pass", "hang"]\nreason = "flaky"'
    flaky = parse_expectations(SAMPLE, f"format = 1\n{entry}")
    assert [surprise(flaky, PLAIN, status) for status in ("pass", "hang")] == ["", ""]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = SAMPLE.read_text().replace("\n", "  \r\n\r\n# café\r\n")
    for clean in ("status", "wrong", "[[expect]]", "uneven", "cast/3/f32", "eager", "standard"):
        text = text.replace(clean, clean.upper())
    text = text.replace('"cpu"', '" CPU "').replace("UNEVEN splits", "Uneven splits")
    (tmp_path / "saved.toml").write_bytes(text.encode(encoding))
    assert read_expectations(tmp_path / "saved.toml") == read_expectations(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f:1: the format is missing"),
        ("\nformat = 3\ncolour = 1", "f:2: format: it is 3, not 1 to 2; upgrade"),
        ("format = 1\nlevel = 'huge'", "f:2: level: unknown level 'huge'"),
        ("format = 1\n\nsuite = ", "f:3: .*; mend the TOML"),
        ("format = 1\n[expect]\nids = '*'", r"f:2: start each entry with a line \[\[expect"),
        (f"format = 1\n{ENTRY}{ENTRY}tag = 'grad'", "f:10: unknown key 'tag'; use one of ids"),
        (f"format = 1\n{ENTRY}tags = ['odd']", "f:6: tags: unknown tag 'odd'"),
        (f"format = 1\n{ENTRY}tags = []", "f:6: tags: give a string or a list"),
        (f"format = 1\n{ENTRY}version = 'new'", "f:6: version: 'new' is no range"),
        (f"format = 1\n{ENTRY}except_ids = 'cast/2'", "f:6: except_ids: bad case id"),
        ("format = 1\n[[expect]]\nids = '*'\nstatus = 'wrong'", "f:2: this entry has no reason"),
        ("format = 1\n[[expect]]\nreason = 'r'\nstatus = 'wrong'", "f:2: .* no ids and no tags"),
        ("format = 1\n" + ENTRY.replace("wrong", "adapter_error"), "f:4: status: unknown"),
        ("format = 1\n" + ENTRY.replace('"wrong"', '["wrong", "pass"]'), "must not hide passing"),
    ],
)
def test_a_mistake_names_file_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_expectations(Path("f"), text)


def test_the_gate_from_end_to_end(sbpcheck, tmp_path):
    path, glob = tmp_path / "expected.toml", ["cast/2/f32:4x6:*", "--level", "smoke"]

    def gate(backend):
        done = sbpcheck("run", *glob, "--backend", backend, "--expect", path)
        return done.returncode, re.search(r"the gate against .*toml (.*)", done.stdout)[1]

    assert sbpcheck("run", *glob, "--backend", "faulty:DroppedSummand").returncode == 1
    assert sbpcheck("expect", sbpcheck.out, path).returncode == 0
    assert gate("faulty:DroppedSummand") == (0, "passes")
    assert list(sbpcheck.statuses().values()).count("wrong") == 7
    assert gate("sim") == (1, "fails: pass, but expected to be wrong (7)")
    assert sbpcheck("expect", sbpcheck.out, path).returncode == 0
    assert gate("sim") == (0, "passes")
    assert gate("faulty:RefusesSplits") == (1, "fails: unsupported, but expected to pass (8)")
    assert gate("faulty:DroppedSummand") == (1, "fails: new failure (7)")
