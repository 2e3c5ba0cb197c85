"""`--maxfail` and `--seconds`."""

import os
from collections import Counter
from xml.etree import ElementTree

import pytest
from unruly import act

from sbpcheck.reports.results import NO_TIME
from sbpcheck.reports.terminal import time_left

FAULTY = ["cast/2/f32:4x6:P*", "--backend", "faulty:DroppedSummand"]
CASTS = [f"cast/2/f32:{length}:S0/to=B" for length in range(1, 41)]


def test_maxfail_stops_at_that_many_surprises_and_resume_goes_on(sbpcheck):
    done = sbpcheck("run", *FAULTY, "--maxfail", 2)
    results = sbpcheck.results()
    assert (done.returncode, results["complete"], results["cut_short"]) == (1, False, "--maxfail 2")
    counts = Counter(sbpcheck.statuses().values())
    assert counts["wrong"] == 2
    assert f"--maxfail 2 left out {counts['not_run']} of {counts.total()} cases" in done.stdout
    assert [group["rerun"] for group in results["groups"]] == ["repeats"]

    assert sbpcheck("run", *FAULTY, "--resume").returncode == 1
    assert (sbpcheck.results()["complete"], sbpcheck.results()["cut_short"]) == (True, "")
    assert "not_run" not in sbpcheck.statuses().values()


def test_expected_failures_do_not_count_towards_maxfail(sbpcheck, tmp_path):
    sbpcheck("run", *FAULTY)
    sbpcheck("expect", sbpcheck.out, tmp_path / "known.toml")
    done = sbpcheck("run", *FAULTY, "--maxfail", 1, "--expect", tmp_path / "known.toml")
    assert (done.returncode, sbpcheck.results()["complete"]) == (0, True)


def test_seconds_ends_green_says_what_it_left_out_and_cannot_be_merged(sbpcheck, tmp_path):
    names = [
        *CASTS,
        "cast/2x2/f32:4:S0,B/to=B/mesh=4",
        "cast/2x2/f32:4:B,B/to=S0,B",
        "relu/4/f32:4:B",
    ]
    done = sbpcheck("run", *names, "--seconds", 0.001)
    assert (done.returncode, sbpcheck.results()["complete"]) == (0, False)
    assert Counter(sbpcheck.statuses().values()) == {"pass": 1, "not_run": len(names) - 1}
    assert "it ran no case of relu" in done.stdout
    assert "passes; the run is incomplete, as --seconds 0.001 cut it short" in done.stdout
    junit = ElementTree.parse(sbpcheck.out / "junit.xml")
    assert (len(junit.findall(".//skipped")), junit.findall(".//error")) == (len(names) - 1, [])

    merged = sbpcheck("merge", sbpcheck.out, "--out", tmp_path / "merged")
    assert (merged.returncode, "cut short by --seconds 0.001" in merged.stderr) == (2, True)


def test_seconds_does_not_wait_for_a_hang_but_names_it(sbpcheck):
    names = [act("pass"), act("one hangs")]
    done = sbpcheck("run", *names, "--backend", "unruly:Ranks", "--seconds", 2, "--timeout", 3000)
    assert (done.returncode, [*sbpcheck.statuses().values()]) == (0, ["pass", "not_run"])
    assert f"{names[1]} had not answered by the end, and may hang" in done.stdout


def test_seconds_ends_a_rerun_that_hangs(sbpcheck, tmp_path):
    name, environment = act("one raises, then hangs"), {"UNRULY_RAISED": str(tmp_path / "raised")}
    options = ["--backend", "unruly:Ranks", "--seconds", 1, "--timeout", 3000]
    done = sbpcheck("run", name, *options, env=os.environ | environment)
    assert (done.returncode, sbpcheck.statuses()) == (1, {name: "diverged"})
    assert [(x["rerun"], x["no_script"]) for x in sbpcheck.results()["groups"]] == [("", NO_TIME)]


def test_what_a_cut_retry_left_out_is_run_by_another_retry(sbpcheck):
    sbpcheck("run", *FAULTY, "--maxfail", 3)
    backend = FAULTY[FAULTY.index("--backend") :][:2]
    done = sbpcheck("run", *backend, "--last-failed", "--maxfail", 1)
    assert "left out 2 of 3 cases; --last-failed runs them" in done.stdout
    assert "one of --last-failed; give that" in sbpcheck("run", *FAULTY, "--resume").stderr
    sbpcheck("run", *backend, "--last-failed")
    assert list(sbpcheck.statuses().values()) == ["wrong"] * 3


def test_a_run_that_judges_nothing_is_not_green_however_short_its_time(sbpcheck):
    names = [f"relu/2/f32:{length}:S0" for length in (2, 4, 6)]
    done = sbpcheck("run", *names, "--backend", "unruly:Ranks", "--seconds", 0.001)
    assert (done.returncode, sbpcheck.results()["complete"]) == (3, True)


@pytest.mark.parametrize(
    "option", [("--maxfail", 0), ("--seconds", 0), ("--seconds", "nan"), ("--restart", "never")]
)
def test_a_bad_limit_is_refused(sbpcheck, option):
    done = sbpcheck("run", CASTS[0], *option)
    assert (done.returncode, option[0] in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("seconds", "done", "words"),
    [(1, 1, ""), (60, 100, ""), (60, 50, "; about 60 s left"), (60, 10, "; about 9 min left")],
)
def test_the_time_left_follows_the_pace_so_far(seconds, done, words):
    assert time_left(seconds, done, 100) == words
