from pathlib import Path

import pytest
from hypothesis import Phase, find, settings
from in_process import verdict

from sbpcheck.gate.reading import parse_expectations
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.ranks.session import Session
from sbpcheck.suites.fuzzer import programs
from sbpcheck.suites.matrix_builder import legal
from sbpcheck.triage.fuzzing import Search, batches


@pytest.fixture(scope="module")
def drawn():
    stream = batches(seed=0, max_ranks=8, even=False)
    return [case for _ in range(4) for case in next(stream)]


def test_programs_are_varied_and_pass_on_sim(drawn):
    assert {len(case.steps) for case in drawn} == {1, 2, 3, 4, 5, 6}
    ops = {step.op for case in drawn for step in case.steps}
    assert len(ops) > 0.7 * len(OPS)
    tags = {tag for case in drawn for tag in case.tags()}
    assert tags >= {"grad", "uneven", "empty_shard", "nonsquare", "partial_input", "mesh_change"}
    assert any("/_" in case.id for case in drawn)
    statuses = [verdict(case).status for case in drawn]
    assert set(statuses) <= {"pass", "not_run"}
    assert statuses.count("pass") > 0.9 * len(drawn)


def test_a_loss_may_take_its_weights_from_an_earlier_step():
    assert legal("relu/2/f16:2:B/+cross_entropy/_1/i64:0d:B/_0/reduction=sum")


def test_the_seed_decides_the_programs(drawn):
    same, other, small = (next(batches(*how, even=False)) for how in [(0, 8), (1, 8), (0, 2)])
    assert same == drawn[: len(same)] != other
    assert max(case.world_size for case in small) == 2


def search(monkeypatch, names, backend, expected=""):
    """One batch of these programs."""
    monkeypatch.setattr("sbpcheck.triage.fuzzing.batches", lambda *_: [list(map(parse_id, names))])
    expectations = parse_expectations(Path("file"), f"format = 1\n{expected}")
    with Session(f"conditional:{backend}", timeout=1) as session:
        found = Search(session, expectations)
        found.run(0, 600, 8, lambda find: None)
    return found


def test_it_survives_hangs_and_crashes_and_finds_each_fault_once(monkeypatch):
    names = [
        "relu/2/f32:4:S0/+gelu",
        "all/1/f32:0d:B",
        "gelu/3/f64:4x4:S1/+sum",
        "cast/2/f32:4x6:S1/to=B",
        "relu/2/f32:8:S0/+cast/to=B",
        "sum/2/f32:4:S0",
    ]
    found = search(monkeypatch, names, "Violent")
    counts = {find.shrunk.smallest.status: find.count for find in found.finds}
    assert (counts, len(found.finds)) == ({"crash": 2, "hang": 1, "wrong": 2}, 3)
    assert found.counts["pass"] == 1


def test_a_find_like_an_expected_failure_is_known(monkeypatch):
    entry = '[[expect]]\nstatus = "wrong"\nreason = "old"\nids = "cast/4/f32:1x2:S0/to=B"'
    names = ["cast/3/i32:2x2:S1/to=B", "cast/2x3/f32:6x6:S0,S1/to=B,B"]
    assert [f.known for f in search(monkeypatch, names, "TwoCauses", entry).finds] == ["old", ""]


@pytest.mark.parametrize(("status", "label"), [("wrong", "undecided"), ("hang", "new")])
def test_an_interrupt_loses_no_failure_and_raises_no_false_alarm(monkeypatch, status, label):
    def interrupt(*_):
        raise KeyboardInterrupt

    names = ["relu/2/f32:4x6:S1/+cast/to=B"]
    monkeypatch.setattr("sbpcheck.triage.fuzzing.batches", lambda *_: [list(map(parse_id, names))])
    monkeypatch.setattr("sbpcheck.triage.fuzzing.shrink", interrupt)
    entry = f'format = 1\n[[expect]]\nstatus = "{status}"\nreason = "old"\nids = "sum/*"'
    reported = []
    with Session("conditional:Reversed") as session, pytest.raises(KeyboardInterrupt):
        Search(session, parse_expectations(Path("file"), entry)).run(0, 600, 8, reported.append)
    assert [(find.shrunk.smallest.id, find.label) for find in reported] == [(*names, label)]


def test_finds_are_saved_beside_earlier_ones_and_run(sbpcheck, tmp_path):
    earlier = "cast/2/f32:4:S0/to=B  # kept\n"
    (finds := tmp_path / "finds.txt").write_text(earlier)
    backend = ["--backend", "faulty:ChangedDtype"]
    done = sbpcheck("fuzz", *backend, "--seconds", "6", "--out", tmp_path)
    assert done.returncode == 1, done.stderr
    assert finds.read_text().startswith(earlier)
    assert sbpcheck("run", *backend, "--cases", finds, "--shrink", "0").returncode == 1
    assert len(sbpcheck.statuses()) > 1
    assert set(sbpcheck.statuses().values()) <= {"wrong", "error"}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--seconds", "3"], 0, "0 new finds"),
        (["--seconds", "0"], 2, "above 0"),
        (["--seconds", "nan"], 2, "above 0"),
        (["--max-ranks", "0"], 2, "1 or more"),
        (["--seconds", "1", "--backend", "unruly:Sampled", "--mode", "fast"], 2, "has no mode"),
    ],
)
def test_exit_codes(sbpcheck, tmp_path, arguments, code, words):
    done = sbpcheck("fuzz", *arguments, "--out", tmp_path)
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)


@pytest.mark.parametrize("op", ["div", "sqrt", "cumsum", "conv2d", "attention"])
def test_the_fuzzer_draws(op):
    first_found = settings(max_examples=2000, phases=[Phase.generate])
    case = find(programs(max_steps=1), lambda case: case.ops == [op], settings=first_found)
    assert case.id.startswith(f"{op}/")
