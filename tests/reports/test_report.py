"""`sbpcheck report`: what it reads, the data that it writes, and what it leaves alone."""

import json
import re

import pytest
from folders import SAMPLES
from typer.testing import CliRunner

from sbpcheck.cli import app
from sbpcheck.reports.site.writing import LEDGER

SAMPLE = SAMPLES / "results-1.json"
A, B, C, D = (f"cast/2/f32:4x2:S0/to={to}" for to in ("B", "S0", "S1", "P"))


def store(path, day, backend, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = {
        "format": 1,
        "complete": True,
        "backend": {"name": "mine", "version": "1", "device": "cpu", **backend},
        "started": f"2030-01-{day:02}T00:00:00+00:00",
    }
    path.write_text(json.dumps(head | fields))
    return path.parent


def made_up_run(folder, statuses, day=1, backend=(), **fields):
    """`statuses` has for each id its status, or all of its fields."""
    cases = [
        {"id": name, "mode": "eager", "suite": name.partition("/")[0], "seconds": 0.1}
        | (status if isinstance(status, dict) else {"status": status})
        for name, status in statuses.items()
    ]
    return store(folder / "results.json", day, dict(backend), cases=cases, **fields)


def measurement(size=1024, source="S0", target="B", **fields):
    return {
        "id": f"cast/2/f32:{size // 16}x4:{source}/to={target}",
        "series": f"cast/2/f32:*:{source}/to={target}",
        "op": "cast",
        "mode": "eager",
        "mesh": "2",
        "source": source,
        "target": target,
        "size": size,
        "status": "pass",
        "median": 0.001,
    } | fields


def made_up_bench(folder, measurements, day=1, backend=()):
    return store(folder / "bench.json", day, dict(backend), measurements=measurements)


def report(*paths, out):
    return CliRunner().invoke(app, ["report", *map(str, paths), "--out", str(out)])


class Site:
    """Writes a site, and reads its data as its scripts do."""

    def __init__(self, out):
        self.out = out

    def __call__(self, *paths):
        done = report(*paths, out=self.out)
        assert done.exit_code == 0, done.output
        name = re.search('data-summary="(.*?)"', (self.out / "index.html").read_text())[1]
        return {backend["label"]: backend for backend in self.load(name)["backends"]}

    def load(self, name):
        text = (self.out / name).read_text()
        return json.loads(text.removeprefix("receive(").removesuffix(");\n"))

    def column(self, run, name):
        table = self.load(run["cases"])
        column = table["columns"][name]
        return dict(zip(table["ids"], (column["values"][n] for n in column["picks"]), strict=True))

    def files(self):
        found = (path for path in self.out.rglob("*") if path.is_file())
        return {path.relative_to(self.out).as_posix(): path.read_bytes() for path in found}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


def test_a_file_of_the_first_release(site):
    (run,) = site(SAMPLE)["WrongSlice"]["runs"]
    assert run["suites"] == [["cast", [["pass", 1], ["wrong", 1]]]]
    assert (run["gate"], run["changes"]) == (1, None)
    (group,) = site.load(run["cases"])["groups"]
    assert group["findings"] == ["right on one rank, so the sharding causes it"]
    evidence = site.load(site.column(run, "evidence")[group["id"]])[str(group["first"])]
    assert evidence["command"] == group["command"]
    assert (evidence["excerpt"], evidence["script"], len(evidence["details"])) == (None, "", 3)


def test_what_a_later_release_may_write(site, tmp_path):
    later = {"status": "melted", "steps": 2, "heat": 9}
    statuses = {"future/thing/mesh=2": later, A: "pass"}
    (run,) = site(made_up_run(tmp_path / "run", statuses, weather="fine"))["mine"]["runs"]
    assert run["suites"] == [["future", [["melted", 1]]], ["cast", [["pass", 1]]]]
    assert (run["gate"], run["surprises"]) == (1, 1)


def test_a_killed_run_has_groups_and_no_green_gate(site, tmp_path):
    known = {"status": "wrong", "expected": "known"}
    folder = made_up_run(tmp_path / "run", {A: known, B: known, C: "pass"}, complete=False)
    (run,) = site(folder)["mine"]["runs"]
    assert (run["complete"], run["gate"]) == (False, 3)
    assert site.column(run, "group") == {A: 0, B: 0, C: None}


def test_history_goes_by_start_and_takes_in_the_run_before(site, tmp_path):
    last = made_up_run(tmp_path / "a", {A: "wrong", B: "pass", C: "hang"}, 3, {"version": "3"})
    made_up_run(last / "previous", {A: "pass", B: "error", C: "crash"}, 2, {"version": "2"})
    first = made_up_run(tmp_path / "b", {A: "pass", B: "pass", C: "pass"})
    gpu = made_up_run(tmp_path / "c", {A: "pass"}, 4, {"device": "cuda"})
    backends = site(last, first, gpu)
    assert list(backends) == ["mine", "mine on cuda"]
    runs = backends["mine"]["runs"]
    assert [run["version"] for run in runs] == ["1", "2", "3"]
    assert runs[2]["changes"]["since"] == runs[1]["key"]
    assert site.column(runs[2], "change") == {
        A: ["regression", "pass"],
        B: ["fix", "error"],
        C: ["other", "crash"],
    }


def test_another_selection_is_no_regression(site, tmp_path):
    whole = {A: "pass", B: "pass", C: "wrong"}
    selections = [whole, {A: "pass", D: "wrong"}, whole, {"relu/2/f32:4:B": "wrong"}]
    folders = [made_up_run(tmp_path / str(n), each, n + 1) for n, each in enumerate(selections)]
    first, narrow, again, apart = site(*folders)["mine"]["runs"]
    counts = {"regression": 0, "same": 1, "new": 1, "newFailures": 1, "dropped": 2}
    assert narrow["changes"].items() >= counts.items()
    assert (again["changes"]["since"], again["changes"]["same"]) == (first["key"], 3)
    assert apart["changes"] is None
    assert first["selection"] == again["selection"] != narrow["selection"]
    assert (first["cases"], bool(narrow["cases"])) == (None, True)


def test_a_run_counts_once_however_often_it_is_given(site, tmp_path):
    folder, copy = (made_up_run(tmp_path / name, {A: "pass"}) for name in "ab")
    assert len(site(folder, folder / "results.json", copy)["mine"]["runs"]) == 1


def test_benchmarks_by_any_name_and_their_trend(site, tmp_path):
    old = made_up_bench(tmp_path / "old", [measurement(median=0.004), measurement(4096)])
    wrong = measurement(4096, status="wrong", bus_bandwidth=1e9, sent_bytes=1)
    new = made_up_bench(tmp_path / "new", [measurement(median=0.002), wrong], 2)
    renamed = (old / "bench.json").rename(tmp_path / "monday.json")
    mine = site(new, renamed)["mine"]
    assert mine["runs"] == []
    assert [dict(each["relative"])["cast"] for each in mine["benches"]] == pytest.approx([2, 1])
    shown = site.load(mine["measurements"])[1]
    assert (shown["median"], shown["bus_bandwidth"], shown["sent_bytes"]) == (None, None, None)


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


def test_a_new_report_replaces_the_old_one_and_nothing_else(site, tmp_path):
    site(SAMPLE)
    own = {"data/mine.js": b"1", "assets/logo.svg": b"2", "CNAME": b"3"}
    for name, data in own.items():
        (site.out / name).write_bytes(data)
    folder, fresh = made_up_run(tmp_path / "run", {A: "pass"}), Site(tmp_path / "fresh")
    assert site(folder) == fresh(folder)
    assert site.files() == fresh.files() | own


@pytest.mark.parametrize("reported_before", [False, True])
@pytest.mark.parametrize("name", ["index.html", "assets/page.css", LEDGER])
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
