"""Stale parts, lost failures, cut-off output and hollow backends are never exit code 0."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import wait_until

VECTORS = [f"cast/2/f32:{length}:S0/to=B" for length in (2, 4, 6, 8)]
CASTS = ["cast/2/f32:4x6:*", "--level", "smoke"]


def given(**variables):
    return {"env": os.environ | {f"HOLLOW_{name.upper()}": x for name, x in variables.items()}}


def test_refusing_everything_is_undecided_though_one_case_must_be_refused(sbpcheck):
    due = "randint/2/low=5/high=5/out=i64:4:S0"
    assert sbpcheck("run", due, "--backend", "hollow:NoKernels").returncode == 0
    done = sbpcheck("run", due, *VECTORS, "--backend", "hollow:NoKernels")
    assert done.returncode == 3
    assert "undecided, as every case is unsupported, or must be refused" in done.stdout


def test_an_expected_error_holds_only_that_error(sbpcheck, tmp_path):
    path = tmp_path / "expected.toml"

    def gate(error, *names):
        options = ["--backend", "hollow:Raising", *(["--expect", path] * path.exists())]
        return sbpcheck("run", *(names or VECTORS[:1]), *options, **given(error=error))

    gate("RuntimeError no view")
    sbpcheck("expect", sbpcheck.out, path)
    assert 'message = "RuntimeError: no view for the shape *"' in path.read_text()
    assert gate("RuntimeError no view").returncode == 0
    for other in ("ZeroDivisionError no view", "RuntimeError out of memory"):
        assert "error, but expected with another message" in (done := gate(other)).stdout
        assert done.returncode == 1


@pytest.mark.parametrize("mistake", [{}, {"--expect": "missing.toml"}])
def test_a_part_that_could_not_run_again_is_stale(sbpcheck, tmp_path, mistake):
    parts = [tmp_path / "1", tmp_path / "2"]

    def run(number, *more, **options):
        where = ["--part", f"{number}/2", "--out", parts[number - 1]]
        return sbpcheck("run", *VECTORS, "--backend", "hollow:ByLength", *where, *more, **options)

    def merged():
        return sbpcheck("merge", parts[0], parts[1] / "results.json", "--out", sbpcheck.out)

    assert (run(1).returncode, run(2).returncode, merged().returncode) == (0, 0, 0)
    failed = run(2, *mistake.popitem()) if mistake else run(2, **given(missing="1"))
    assert failed.returncode in (2, 3)
    assert (merged().returncode, sbpcheck("diff", parts[1], parts[1]).returncode) == (3, 3)
    assert (run(2).returncode, merged().returncode) == (0, 0)


def test_parts_must_be_held_to_the_same_entries(sbpcheck, tmp_path):
    entry = '[[expect]]\nstatus = "wrong"\nreason = "r"\nids = "gather/*"\n'
    for name, part, text in (("a", 1, ""), ("b", 2, entry), ("c", 2, "# A comment.\r\n")):
        (path := tmp_path / name / "expected.toml").parent.mkdir()
        path.write_text(f"format = 1\n{text}")
        sbpcheck("run", *VECTORS, "--part", f"{part}/2", "--expect", path, "--out", path.parent)
    refused = sbpcheck("merge", tmp_path / "a", tmp_path / "b", "--out", sbpcheck.out)
    assert (refused.returncode, "other expectations" in refused.stderr) == (2, True)
    assert sbpcheck("merge", tmp_path / "a", tmp_path / "c", "--out", sbpcheck.out).returncode == 0


def stop_after_first_case(sbpcheck, stop, *arguments, **options):
    def results():
        with suppress(FileNotFoundError):  # The last run's file is moved before the new one comes.
            return (sbpcheck.out / "results.json").read_text()
        return ""

    before = results()
    with sbpcheck.start("run", *arguments, **options) as process:
        wait_until(lambda: before != (now := results()) and '"id"' in now)
        process.send_signal(stop)
        process.communicate()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_failures_outlast_a_retry_that_is_stopped(sbpcheck, stop):
    backend = ["--backend", "hollow:ByLength"]
    assert sbpcheck("run", *VECTORS, *backend, **given(wrong="2 6 8")).returncode == 1
    stop_after_first_case(sbpcheck, stop, "--last-failed", *backend, **given(slow="6"))
    assert sbpcheck("run", "--last-failed", *backend, **given(wrong="6 8")).returncode == 1
    assert sbpcheck.statuses() == dict.fromkeys(VECTORS[2:], "wrong")


def test_resuming_after_the_adapter_changed_runs_everything_again(sbpcheck, tmp_path):
    source = (Path(__file__).parents[2] / "planted" / "hollow.py").read_text()
    (tmp_path / "mine.py").write_text(source)
    command = [*VECTORS, "--backend", "mine:ByLength", "--resume"]
    stop_after_first_case(sbpcheck, signal.SIGINT, *command, cwd=tmp_path, **given(slow="4"))
    assert sbpcheck.statuses()[VECTORS[0]] == "pass"
    (tmp_path / "mine.py").write_text(source.replace('"HOLLOW_WRONG", ""', '"HOLLOW_WRONG", "2"'))
    done = sbpcheck("run", *command, cwd=tmp_path)
    assert (done.returncode, "code has changed" in done.stdout) == (1, True)


def test_a_step_from_direct_to_indirect_is_a_regression(sbpcheck, tmp_path):
    path, direct, lazy = tmp_path / "expected.toml", tmp_path / "direct", "hollow:PutsOffCasts"
    sbpcheck("run", *CASTS, "--out", direct)
    sbpcheck("expect", direct, path)
    gated = sbpcheck("run", *CASTS, "--backend", lazy, "--expect", path)
    assert (gated.returncode, "expected to be direct (12)" in gated.stdout) == (1, True)
    diff = sbpcheck("diff", direct, sbpcheck.out)
    assert (diff.returncode, "12 pass -> indirect" in diff.stdout) == (1, True)

    sbpcheck("expect", sbpcheck.out, path)
    assert sbpcheck("run", *CASTS, "--backend", lazy, "--expect", path).returncode == 0
    path.write_text("format = 1\n")
    assert sbpcheck("run", *CASTS, "--backend", lazy, "--expect", path).returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
@pytest.mark.parametrize(
    "command",
    [["list", "sqrt/*"], ["plan", "--json"], ["explain", VECTORS[0]], ["run", *VECTORS]],
    ids=lambda command: command[0],
)
def test_output_into_a_full_disk_is_an_error(sbpcheck, command):
    with open("/dev/full", "w") as full:
        done = sbpcheck(*command, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "cannot write the output: No space left on device" in done.stderr
    if command[0] == "run":
        assert sbpcheck.statuses() == dict.fromkeys(VECTORS, "pass")


def test_a_diff_first_says_how_little_the_runs_share(sbpcheck, tmp_path):
    sbpcheck("run", VECTORS[0], "--out", tmp_path / "old")
    sbpcheck("run", *VECTORS[:3], "--backend", "hollow:ByLength", **given(wrong="4 6"))
    done = sbpcheck("diff", tmp_path / "old", sbpcheck.out)
    assert done.stdout.splitlines()[0] == "the runs share 1 case; 2 are new: 2 wrong"
    assert done.returncode == 0
