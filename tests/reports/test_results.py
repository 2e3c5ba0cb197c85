"""The results file, and the views of it."""

import json
import re
from xml.etree import ElementTree

import pytest
from folders import SAMPLES
from markdown_it import MarkdownIt

from sbpcheck.oracle import InputError
from sbpcheck.reports.diff import compare
from sbpcheck.reports.diff_text import diff_lines
from sbpcheck.reports.junit import junit
from sbpcheck.reports.markdown import markdown
from sbpcheck.reports.results import (
    BackendInfo,
    CaseResult,
    Results,
    encode_results,
    read_results,
)
from sbpcheck.reports.text import summary_lines

SAMPLE = SAMPLES / "results-1.json"
NASTY = "</failure> ]]> ``` \n# <b>x</b> \x00\x1b[2J | [a](b) \ufffe"


def run_of(*statuses, complete=True):
    cases = [
        CaseResult(f"cast/2/f32:{n}:S0/to=B", "eager", "cast", status, 0.5)
        for n, status in enumerate(statuses)
    ]
    return Results(format=1, complete=complete, backend=BackendInfo("b", "1", "cpu"), cases=cases)


def test_format_1_opens_whole():
    stored = json.loads(SAMPLE.read_text())
    # The fields that came after this sample, as a reader fills them in.
    stored["backend"] |= {"writes_scripts": False, "imports": [], "through_files": False}
    stored["backend"] |= {"shares_gpus": False}
    stored |= {"cut_short": "", "rank_starts": 0, "restarts": 0}
    stored["plan"] |= {"sampled": {}, "retried": []}
    stored |= {"expectations_digest": "", "code_digest": "", "ops_with_rules": [], "notes": []}
    for group in stored["groups"]:
        group.update(repro="", script="", smallest="", conditions=[])
        group.update(ops=[], title="", no_script="", report="", issue="")
    for case in stored["cases"]:
        case.update(
            steps=0, cause="", excerpt=None, aspect="", location="", basis="", refused=False
        )
        case.update(reached=[], modules=[], where="")
    assert json.loads(encode_results(read_results(SAMPLE))) == stored


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = SAMPLE.read_text().replace('"status": "wrong"', '"status": " Wrong"')
    text = text.replace('"mode": "eager",\n      "suite"', '"mode": " EAGER ", "suite"')
    text = text.replace('"id": "cast/2/f32:4x2:S0/to=B"', '"id": "CAST/2/f32:4x2:s0/to=b "')
    path = tmp_path / "results.json"
    path.write_bytes(f"// nightly\n\n{text}\n".replace("\n", " \r\n").encode(encoding))
    assert read_results(tmp_path) == read_results(SAMPLE)


def test_unknown_fields_and_statuses_are_tolerated_and_never_green(tmp_path):
    case = {"id": "later/op", "mode": "m", "suite": "s", "status": "odd", "seconds": 1, "new": 1}
    backend = {"name": "b", "version": "1", "device": "tpu"}
    stored = {"format": 1, "complete": True, "backend": backend, "cases": [case], "new": 1}
    (tmp_path / "results.json").write_text(json.dumps(stored))
    results = read_results(tmp_path)
    assert "s       1 odd" in summary_lines(results)
    assert compare(run_of("pass"), run_of("odd")).exit_code() == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2, not 1; upgrade"),
        (lambda text: text.replace('"complete": true', '"complete": yes'), r"json:3: JSON is mal"),
        (lambda text: text.replace('"status": "wrong"', '"status": 1'), r"cases\[1\].status"),
        (lambda text: text[:-200], "truncated"),
        (lambda text: text.replace("S0/to=B", "B/to=S0"), "twice"),
    ],
)
def test_a_damaged_file(tmp_path, edit, message):
    (tmp_path / "results.json").write_text(edit(SAMPLE.read_text()))
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


def test_an_unfinished_file_that_is_torn_anywhere_gives_its_whole_lines(tmp_path):
    run, path = run_of("pass", "wrong", complete=False), tmp_path / "results.json"
    data = encode_results(run)
    for end in range(data.index(b"\n"), len(data)):
        path.write_bytes(data[:end])
        assert read_results(path).cases == run.cases[: data[:end].count(b'"where":""}')]


def test_diff():
    old = run_of("pass", "pass", "unsupported", "wrong", "wrong", "pass", "pass", "not_run")
    new = run_of("wrong", "unsupported", "hang", "pass", "crash", "pass", "not_run", "error")
    lines = list(diff_lines(compare(old, new)))
    assert lines[0] == "the runs share 6 cases; 1 is new: 1 error; 1 ran only in the old one"
    assert "    1 wrong -> pass; 1 fail in both runs" in lines
    assert lines[lines.index("other regressions (1):") + 2] == "    1 pass -> unsupported"
    assert "failures of cases that the old run lacks (1):" in lines
    assert lines[-1] == (
        "regressions: 3, fixes: 1, other changes: 1, same: 1, only in old: 1, only in new: 1"
    )


def test_a_fault_is_not_mended_while_another_entry_with_its_label_holds():
    old, new = run_of("wrong", "error"), run_of("pass", "error")
    for case, words in zip(old.cases, ["it adds twice", "it raises"], strict=True):
        case.expected = f"one-cause: {words}"
    assert "0 faults are mended, and 0 are new" in list(diff_lines(compare(old, new)))


def test_diff_tells_which_faults_are_mended_and_which_are_new():
    old = run_of("wrong", "error", "wrong", "wrong", "pass", "pass")
    new = run_of("pass", "pass", "pass", "wrong", "error", "error")
    for case, cause in zip(old.cases, ["gone", "gone", "stays", "stays"], strict=False):
        case.expected = f"{cause}: why"
    for case in new.cases[4:]:
        case.reason, case.location = "it raised KeyError", "f.py:1"
    lines = list(diff_lines(compare(old, new)))
    assert "\n".join(lines[3:-1]) == (
        "mended faults (1):\n  gone: why\n    1 wrong -> pass, 1 error -> pass\n"
        "    smallest: cast/2/f32:1:S0/to=B\n\n"
        "faults that show in fewer cases (1):\n  stays: why\n"
        "    1 wrong -> pass; 1 fail in both runs\n    cast/2/f32:2:S0/to=B\n\n"
        "new faults (1):\n  it raised KeyError\n    2 pass -> error\n"
        "    smallest: cast/2/f32:4:S0/to=B\n\n"
        "1 fault is mended, and 1 is new"
    )
    every = list(diff_lines(compare(old, new), every_case=True))
    assert sum("cast/2/" in line for line in every) == 5


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (run_of("pass", "pass"), 0),
        (run_of("error", "wrong"), 1),
        (run_of("pass", complete=False), 3),
        (run_of("pass", "not_run"), 3),
        (run_of(), 3),
    ],
)
def test_diffs_exit_code(new, code):
    assert compare(run_of("pass", "wrong"), new).exit_code() == code


def test_junit_fails_what_fails_the_gate():
    run = run_of("pass", "wrong", "wrong", "pass", "unsupported", "not_run")
    run.cases[1].surprise, run.cases[2].expected, run.cases[3].surprise = "new", "known", "fixed"
    (suite,) = ElementTree.fromstring(junit(run))
    outcomes = [[child.tag for child in case] for case in suite]
    assert outcomes == [[], ["failure"], ["skipped"], ["failure"], ["skipped"], ["error"]]
    counts = [suite.get(key) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == ["6", "2", "1", "2"]
    assert ElementTree.fromstring(junit(run_of("pass", complete=False))).findall(".//error")


def test_a_backends_words_stay_text():
    run = read_results(SAMPLE)
    run.backend.name = run.backend.version = run.command = NASTY
    for case in run.cases:
        case.reason, case.details, case.expected = NASTY, [NASTY], NASTY
    run.cases[0].status = "unsupported"
    (failure,) = ElementTree.fromstring(junit(run)).findall(".//failure")
    assert "</failure> ]]> ``` \\n# <b>x</b> \\x00" in failure.get("message")
    html = MarkdownIt("commonmark").enable("table").render(markdown(run))
    assert html.count("&lt;b&gt;x&lt;/b&gt;") >= 6
    assert re.findall("<h1>.*", html) == ["<h1>sbpcheck: fails</h1>"]
    assert not re.search("<b>|<a |\x1b", html)
