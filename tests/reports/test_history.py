"""A site's history: it keeps every run, loses none, stays small, and leads with a whole run."""

import errno
import json
import shutil
from contextlib import closing

import pytest
from folders import SAMPLES
from made_up import A, B, C, D, Site, headline, made_up_bench, made_up_run, measurement, passing
from made_up import report as run_report

from sbpcheck.reports import folder as folders
from sbpcheck.reports.results import read_results
from sbpcheck.reports.site import cases, history, writing

WHOLE = passing(20)
FIRST, *_ = WHOLE
STANDARD = {"level": "standard"}
SWEEP = [measurement(1024 * n) for n in range(1, 21)]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def night(site, tmp_path):
    """Report one more run from the same folder, as a CI machine that keeps only the site would."""

    def add(statuses, day, version=None, **fields):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        backend = {"version": version or str(day)}
        return site(made_up_run(tmp_path / "run", statuses, day, backend, **fields))["mine"]

    return add


def versions(site):
    return [run["version"] for run in site.runs()]


def refused(site, *arguments):
    """The one line of an error that has changed nothing."""
    before = site.files()
    done = run_report(*arguments, out=site.out)
    assert (done.exit_code, len(done.output.splitlines())) == (2, 1), done.output
    assert site.files() == before
    return done.output


def test_runs_go_by_their_start_and_each_is_compared_with_the_one_before(site, tmp_path):
    last = made_up_run(tmp_path / "a", {A: "wrong", B: "pass", C: "hang"}, 3, {"version": "3"})
    made_up_run(last / "previous", {A: "pass", B: "error", C: "crash"}, 2, {"version": "2"})
    gpu = made_up_run(tmp_path / "c", {A: "pass"}, 4, {"device": "cuda"})
    assert list(site(last, gpu)) == ["mine", "mine on cuda"]
    site(made_up_run(tmp_path / "b", {A: "pass", B: "pass", C: "pass"}))
    first, second, third = site.runs()
    assert versions(site) == ["1", "2", "3"]
    assert second["changes"].items() >= {"since": first["key"], "regressions": 2}.items()
    counts = {"since": second["key"], "regressions": 1, "fixes": 1, "others": 1, "same": 0}
    assert third["changes"].items() >= counts.items()


def test_a_run_counts_once_however_often_and_in_whatever_form_it_is_given(site, tmp_path):
    folder, copy = (made_up_run(tmp_path / name, {A: "pass"}) for name in "ab")
    text = json.dumps(json.loads((copy / "results.json").read_text()), indent=2)
    (copy / "results.json").write_text(text, encoding="utf-16", newline="\r\n")
    site(folder, folder / "results.json")
    site(copy, folder)
    assert len(site.runs()) == 1


def test_runs_that_differ_only_in_their_results_get_their_own_keys(site, tmp_path):
    site(*(made_up_run(tmp_path / status, {A: status}) for status in ("pass", "wrong")))
    assert len({run["key"] for run in site.runs()}) == 2


def test_a_run_that_was_reported_before_it_finished_keeps_its_key(site, night):
    plan = {"digest": "of its cases", "cases": 2}
    night({A: "pass"}, 1, plan=plan, complete=False)
    (unfinished,) = site.runs()
    night({A: "pass", B: "pass"}, 1, plan=plan, seconds=9.0)
    night({A: "pass"}, 1, plan=plan, complete=False)
    (run,) = site.runs()
    assert (run["key"], run["complete"], run["size"]) == (unfinished["key"], True, 2)


def test_runs_between_two_reports_wait_in_their_folder(site, tmp_path, monkeypatch):
    def run(day):
        results = read_results(made_up_run(tmp_path / "x", WHOLE, day, {"version": str(day)}))
        with closing(folders.Folder(tmp_path / "run")) as folder:
            folder.begin(results)
            folder.finish(results)

    for day in range(1, 6):
        run(day)
    site(tmp_path / "run")
    assert versions(site) == ["1", "2", "3", "4", "5"]

    monkeypatch.setattr(folders, "_MOST_EARLIER_FILES", 2)
    run(6)
    older, newer = folders.earlier_files(tmp_path / "run")
    assert (older.name, newer.name) == ("000003-results.json.gz", "000004-results.json.gz")
    older.write_bytes(older.read_bytes()[:50])
    site(tmp_path / "run")
    assert f"left out: {older} is damaged" in site.output
    assert len(site.runs()) == 6


def test_a_site_can_be_given_to_another_or_to_itself(site, night, tmp_path):
    night(WHOLE, 1)
    night(WHOLE, 2)
    other = Site(tmp_path / "other")
    assert other(site.out) == site(site.out) == site()


@pytest.mark.parametrize(
    ("statuses", "fields", "why"),
    [
        ({FIRST: "wrong"}, {}, "only 1 of 20 cases"),
        (passing(19), {}, "only 19 of 20 cases"),
        (WHOLE, {"complete": False}, "stopped early"),
        (WHOLE, {"plan": {"part": 2, "parts": 3}}, "part 2 of 3"),
        (WHOLE, {"plan": {"retried": [[FIRST, "eager"]]}}, "a rerun of failures"),
        (dict.fromkeys(WHOLE, "not_run"), {"plan": STANDARD}, "ran no case"),
        (dict.fromkeys(WHOLE, "not_run") | passing(5), {"plan": STANDARD}, "only 5 of 20 ran"),
        (dict.fromkeys(WHOLE, "crash"), {"plan": STANDARD}, "no case gave a result"),
        ({}, {"complete": False}, "stopped early"),
        (WHOLE | {FIRST: "not_run"}, {"plan": STANDARD}, ""),
        (dict.fromkeys(WHOLE, "wrong"), {"plan": STANDARD}, ""),
        (passing(30), {}, ""),
    ],
)
def test_only_a_whole_run_becomes_the_headline(site, night, statuses, fields, why):
    night(WHOLE, 1, plan=STANDARD)
    (track,) = night(statuses, 2, **fields)["tracks"]
    assert [run["partial"] for run in track["runs"]] == ["", why]
    assert headline(track)["version"] == ("1" if why else "2")
    assert (f"({why})" in site.output) == bool(why)
    (track,) = night(WHOLE, 3, plan=STANDARD)["tracks"]
    assert headline(track)["version"] == "3"
    if why:
        assert headline(track)["changes"]["since"] == track["runs"][0]["key"]


@pytest.mark.parametrize(
    ("measurements", "fields", "why"),
    [
        (SWEEP[:1], {}, "only 1 of 20 benchmarks"),
        (SWEEP, {"complete": False}, "stopped early"),
        ([each | {"status": "error"} for each in SWEEP], {}, "timed nothing"),
        ([*SWEEP[1:], SWEEP[0] | {"status": "wrong"}], {}, "benchmarks failed"),
        ([*SWEEP[1:], SWEEP[0] | {"status": "not_run"}], {}, ""),
    ],
)
def test_only_a_whole_benchmark_run_becomes_the_headline(site, tmp_path, measurements, fields, why):
    site(made_up_bench(tmp_path / "run", SWEEP))
    track = site(made_up_bench(tmp_path / "run", measurements, 2, **fields))["mine"]["benches"]
    assert [run["partial"] for run in track["runs"]] == ["", why]
    assert headline(track) == track["runs"][not why]


@pytest.mark.parametrize(("size", "leading"), [(5, [1] * 6 + [8, 9]), (1, [1] * 8)])
def test_a_smaller_selection_takes_over_after_a_week_but_one_case_never(night, size, leading):
    night(WHOLE, 1)
    tracks = [night(passing(size), day)["tracks"][0] for day in range(2, 10)]
    assert [int(headline(track)["version"]) for track in tracks] == leading


def test_each_level_is_whole_but_smoke_yields_to_a_larger_run_of_the_last_week(night):
    sizes = {"smoke": 5, "standard": 20, "full": 40}
    levels = {1: "smoke", 2: "full", 3: "standard", 4: "smoke", 11: "smoke"}
    tracks = [
        night(passing(sizes[level]), day, plan={"level": level})["tracks"][0]
        for day, level in levels.items()
    ]
    assert [headline(track)["version"] for track in tracks] == ["1", "2", "3", "3", "11"]
    runs = tracks[-1]["runs"]
    assert {run["partial"] for run in runs} == {""}
    assert runs[3]["changes"]["since"] == runs[0]["key"]


def test_another_seed_is_the_same_selection_and_is_compared_case_by_case(site, night):
    night(WHOLE, 1)
    night({f"{name}/seed=7": "wrong" if name == FIRST else "pass" for name in WHOLE}, 2, seed=7)
    first, second = site.runs()
    assert (second["selection"], second["partial"]) == (first["selection"], "")
    assert second["changes"].items() >= {"regressions": 1, "same": 19, "added": 0}.items()


def test_checks_and_suites_that_run_apart_do_not_hide_each_other(site, tmp_path):
    check, model = "sbpcheck.check(f, ...)", "sbpcheck.check_model(plan, ...)"
    runs = {
        "casts": (WHOLE, ""),
        "sums": ({"sum/2/f32:4:S0": "pass"}, ""),
        "opdb": ({"opdb/add/2/f32:4:S0/sample=0": "pass"}, ""),
        "transformers": ({"transformers/llama/mesh=tp:2": "pass"}, ""),
        "f": ({"user/f/2/f32:4:S0": "pass"}, check),
        "f on other examples": ({"user/f/2/f32:6:S0": "pass"}, check),
        "g": ({"user/g/2/f32:4:S0": "pass"}, check),
        "a lambda": ({"user/lambda/2/f32:4:S0": "wrong"}, check),
        "another lambda": ({"user/lambda/2/f32:4:S0": "pass"}, check),
        "model": ({"user/plan/mesh=tp:2": "pass"}, model),
        "checkpoint": ({"user/plan/src=tp:2/dst=none": "pass"}, model),
        "f again": ({"user/f/2/f32:4:S0": "error"}, check),
    }
    given = [
        made_up_run(tmp_path / name, statuses, day, {"version": name}, command=command)
        for day, (name, (statuses, command)) in enumerate(runs.items())
    ]
    tracks = site(*given)["mine"]["tracks"]
    assert {headline(track)["version"] for track in tracks} == runs.keys() - {"f"}
    assert headline(tracks[0])["version"] == "casts"


def test_a_night_stores_only_what_changed(site, night, monkeypatch):
    monkeypatch.setattr(cases, "_CASES_A_BLOCK", 4)

    def added(*arguments, **fields):
        before = set(site.out.glob("history/*.js"))
        night(*arguments, **fields)
        return len(set(site.out.glob("history/*.js")) - before)

    added(WHOLE, 1)
    assert added(WHOLE, 2) == 0
    assert added(WHOLE | {FIRST: "unsupported"}, 3) == 2  # one block, and the list of blocks
    for seed in (4, 5):
        count = added({f"{name}/seed={seed}": "pass" for name in WHOLE}, seed, seed=seed)
    assert count == 0


def test_a_forgotten_run_is_gone_and_stays_out(site, night, tmp_path):
    night(WHOLE, 1)
    kept = {name for name in site.files() if name.startswith("history/")}
    night(WHOLE | {FIRST: {"status": "error", "reason": "a secret"}}, 2)
    key = site.runs()[1]["key"]
    assert "no run in" in refused(site, "--forget", "nope")
    site("--forget", key)
    assert {name for name in site.files() if name.startswith("history/")} == kept
    site(tmp_path / "run", "--forget", key)
    assert versions(site) == ["1"]
    assert "as --forget has dropped its run" in site.output


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:-20], "index.json: Input data was truncated; restore it"),
        (lambda text: "", "restore it"),
        (lambda text: text.replace('"format":1', '"format":2'), "format 2, not 1; upgrade"),
        (lambda text: text.replace('"gate":0', '"gate":"ok"'), "$.runs[0].gate"),
        (lambda text: text.replace('"table":"', '"table":"../'), "can have no file for"),
        (None, "index.json is missing; restore it"),
    ],
)
def test_a_damaged_or_later_index_is_left_as_it_is(site, night, change, words):
    night(WHOLE, 1)
    index = site.out / "history" / "index.json"
    index.write_text(change(index.read_text())) if change else index.unlink()
    assert words in refused(site, SAMPLES / "results-1.json")


@pytest.mark.parametrize("cure", ["give it again", "forget it"])
@pytest.mark.parametrize("damage", ["is damaged", "is missing"])
def test_a_damaged_piece_is_named_and_can_be_mended(site, night, tmp_path, damage, cure):
    night(WHOLE, 1)
    night(WHOLE | {FIRST: "wrong"}, 2)
    run = site.runs()[1]
    piece = site.out / "history" / f"{run['table']}.js"
    piece.write_text("receive(") if damage == "is damaged" else piece.unlink()
    assert f"{piece} {damage}, and run {run['key']} of mine needs it" in refused(site)
    site(*([tmp_path / "run"] if cure == "give it again" else ["--forget", run["key"]]))
    assert versions(site) == (["1", "2"] if cure == "give it again" else ["1"])


@pytest.mark.parametrize("start", [None, "site-1", "site-of-first-release"])
def test_a_report_may_be_stopped_at_any_write(tmp_path, monkeypatch, start):
    run = made_up_run(tmp_path / "run", {A: "pass", B: "wrong", D: "pass"}, 5, {"version": "5"})
    replace_file, written = history.replace_file, []

    def attempt(name, writes):
        def until_full(path, data):
            if len(written) == writes:
                raise OSError(errno.ENOSPC, "No space left on device")
            written.append(path)
            replace_file(path, data)

        site = Site(tmp_path / name)
        if start:
            shutil.copytree(SAMPLES / start, site.out)
        written.clear()
        with monkeypatch.context() as patch:
            for module in (history, writing):
                patch.setattr(module, "replace_file", until_full)
            return site, run_report(run, out=site.out).exit_code

    whole, _ = attempt("whole", None)
    assets = [n for n, path in enumerate(written) if "assets" in path.parts]
    index = max(n for n, path in enumerate(written) if path.name == "index.json")
    for writes in {0, 1, index, index + 1, assets[0], len(written) - 2, len(written) - 1}:
        site, code = attempt(str(writes), writes)
        assert (code, site(run)) == (3, whole.backends()), writes


def test_two_reports_at_once_lose_nothing(site, night, tmp_path, monkeypatch):
    check = history.History.check

    def overtaken(self):
        monkeypatch.setattr(history.History, "check", check)
        site(made_up_run(tmp_path / "other", WHOLE, 2, {"version": "2"}))

    monkeypatch.setattr(history.History, "check", overtaken)
    night(WHOLE, 1)
    assert versions(site) == ["1", "2"]


@pytest.mark.parametrize("sample", ["site-1", "site-of-first-release"])
def test_an_earlier_site_is_taken_over(site, night, tmp_path, sample):
    shutil.copytree(SAMPLES / sample, site.out)
    night({A: "pass", B: "pass", D: "unsupported"}, 3)
    made_up_bench(tmp_path / "bench", [measurement(median=0.004), measurement(4096)], 4)
    site(tmp_path / "bench")
    mine = night({A: "pass", B: "pass", D: "unsupported"}, 5)
    runs, benches = site.runs(), mine["benches"]["runs"]
    assert versions(site) == ["1", "2", "3", "4", "5"]
    assert [run["key"] for run in runs[:4]] == ["bee1a2de", "84bbb4fe", "e5522911", "578453de"]
    assert runs[0]["counts"] == [["pass", 2], ["unsupported", 1]]
    assert (runs[3]["changes"]["regressions"], runs[4]["changes"]["fixes"]) == (1, 1)
    evidence = site.evidence(runs[3], A)
    assert evidence["script"] == "print('the script')\n"
    assert evidence["command"] == f"sbpcheck run {A} --backend mine"
    assert evidence["excerpt"]["tiles"][0]["want"] == ["2.0"]
    assert [bench["ran"] for bench in benches] == [2, 2]
    assert site.load(benches[1]["table"])[0]["median"] == 0.004


def test_a_first_release_site_that_cannot_be_read_is_not_replaced(site):
    shutil.copytree(SAMPLES / "site-of-first-release", site.out)
    next((site.out / "data").iterdir()).write_text("receive({")
    assert "cannot be read, and would be lost" in refused(site, SAMPLES / "results-1.json")
