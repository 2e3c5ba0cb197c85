"""`sbpcheck report`: what it reads, the data that it writes, and what it leaves alone."""

import re

import pytest
from folders import SAMPLES
from made_up import A, B, C, Site, made_up_bench, made_up_run, measurement, report

from sbpcheck.reports.site.writing import LEDGER

SAMPLE = SAMPLES / "results-1.json"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


def test_a_file_of_the_first_release(site):
    site(SAMPLE)
    (run,) = site.runs("WrongSlice")
    assert run["suites"] == [["cast", [["pass", 1], ["wrong", 1]]]]
    assert (run["gate"], run["changes"]) == (1, None)
    (group,) = site.load(site.load(run["table"])["groups"])
    assert group["findings"] == ["right on one rank, so the sharding causes it"]
    evidence = site.evidence(run, group["id"])
    assert evidence["command"] == group["command"]
    assert (evidence.keys(), len(evidence["details"])) == ({"command", "details"}, 3)


def test_what_a_later_release_may_write(site, tmp_path):
    later = {"status": "melted", "steps": 2, "heat": 9}
    site(made_up_run(tmp_path / "run", {"future/thing/mesh=2": later, A: "pass"}, weather="fine"))
    (run,) = site.runs()
    assert run["suites"] == [["future", [["melted", 1]]], ["cast", [["pass", 1]]]]
    assert (run["gate"], run["surprises"]) == (1, 1)


def test_a_killed_run_has_groups_and_no_green_gate(site, tmp_path):
    known = {"status": "wrong", "expected": "known"}
    site(made_up_run(tmp_path / "run", {A: known, B: known, C: "pass"}, complete=False))
    (run,) = site.runs()
    groups = site.column(run, "group")
    assert (run["complete"], run["gate"]) == (False, 3)
    assert groups[A] == groups[B] != groups[C] == ""


def test_scripts_stay_if_their_groups_have_since_become_one(site, tmp_path):
    groups = [{"id": name, "mode": "eager", "count": 1, "script": f"# {name}"} for name in (A, B)]
    site(made_up_run(tmp_path / "run", {A: "wrong", B: "wrong"}, groups=groups))
    (run,) = site.runs()
    assert len(set(site.column(run, "group").values())) == 1
    assert [site.evidence(run, name)["script"] for name in (A, B)] == [f"# {A}", f"# {B}"]


def test_benchmarks_by_any_name_and_no_time_for_a_wrong_result(site, tmp_path):
    old = made_up_bench(tmp_path / "old", [measurement(median=0.004), measurement(4096)])
    wrong = measurement(4096, status="wrong", bus_bandwidth=1e9, sent_bytes=1)
    new = made_up_bench(tmp_path / "new", [measurement(median=0.002), wrong], 2)
    mine = site(new, (old / "bench.json").rename(tmp_path / "monday.json"))["mine"]
    (page,) = (site.load(name, "data") for name in mine["times"])
    assert mine["tracks"] == []
    assert [medians for _, _, medians in page["times"]] == [[0.004, 0.002], [0.001, None]]
    shown = site.load(mine["benches"]["runs"][1]["table"])[1]
    assert (shown["median"], shown["bus_bandwidth"], shown["sent_bytes"]) == (None, None, None)


def test_a_folder_whose_last_run_gave_no_results_is_named(site, tmp_path):
    (made_up_run(tmp_path / "run", {A: "pass"}) / "stale").touch()
    site(tmp_path / "run")
    assert f"the last run that was started in {tmp_path / 'run'} gave no results" in site.output


def test_no_runs_at_all(site):
    done = report(out=site.out)
    assert (done.exit_code, site.out.exists()) == (2, False)
    assert "has no runs yet" in done.output


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "cannot read"),
        ({"notes.txt": ""}, "has no results.json or bench.json; give the --out"),
        ({"monday/results.json": ""}, "for the runs in it, give"),
        ({"results.json": "{\n,"}, "results.json:2: JSON is malformed"),
        ({"results.json": '{"format": 2}'}, "upgrade sbpcheck"),
        ({"previous/bench.json": '{"format": 1}'}, "give a bench.json that sbpcheck wrote"),
    ],
)
def test_bad_input(tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).write_text(text)
    done = report(SAMPLE, tmp_path / "run", out=tmp_path / "site")
    assert (done.exit_code, len(done.output.splitlines())) == (2, 1)
    assert words in done.output
    assert not (tmp_path / "site").exists()


def test_out_is_a_file(tmp_path):
    (tmp_path / "site").write_text("mine")
    done = report(SAMPLE, out=tmp_path / "site")
    assert (done.exit_code, (tmp_path / "site").read_text()) == (2, "mine")
    assert "give another --out" in done.output


def test_a_new_report_replaces_the_old_page_and_nothing_else(site, tmp_path):
    site(SAMPLE)
    own = {"data/mine.js": b"1", "assets/logo.svg": b"2", "CNAME": b"3", "history/mine.js": b"4"}
    for name, data in own.items():
        (site.out / name).write_bytes(data)
    folder, fresh = made_up_run(tmp_path / "run", {A: "pass"}), Site(tmp_path / "fresh")
    assert site(folder) == fresh(SAMPLE, folder)
    assert site.files() == fresh.files() | own


@pytest.mark.parametrize("reported_before", [False, True])
@pytest.mark.parametrize("name", ["index.html", "assets/styles/theme.css", LEDGER])
def test_a_file_that_the_user_wrote_or_edited_is_kept(site, name, reported_before):
    if reported_before:
        site(SAMPLE)
    (site.out / name).parent.mkdir(parents=True, exist_ok=True)
    (site.out / name).write_text("mine")
    before = site.files()
    done = report(SAMPLE, out=site.out)
    assert (done.exit_code, site.files()) == (2, before)
    assert f"{site.out / name} is not as" in done.output


def test_the_page_loads_every_asset_and_the_library_has_its_licence(site):
    site(SAMPLE)
    named = set(re.findall('(?:src|href)="([^#].*?)"', (site.out / "index.html").read_text()))
    assets = {name for name in site.files() if name.startswith("assets/")}
    assert assets == named | {"assets/vendor/uPlot.LICENSE.txt"}
