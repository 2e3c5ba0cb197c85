"""A rank that raises, hangs or dies gives its case a status, and the run goes on."""

import os
import random
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import wait_until
from unruly import act

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Gives the pid of every rank of `unruly:Ranks` so far."""
    path = tmp_path / "pids"
    path.touch()
    monkeypatch.setenv("UNRULY_PIDS", str(path))
    return lambda: [int(pid) for pid in path.read_text().split()]


def run(session, name):
    return session.run(parse_id(name), "eager")


def running(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


@pytest.mark.parametrize(
    ("name", "status", "words", "restarts"),
    [
        ("pass", "pass", "", False),
        ("all refuse", "unsupported", "no", False),
        ("one is slow to refuse", "unsupported", "no", False),
        ("all raise", "error", "ranks 0, 1, 2 raised RuntimeError: planted", True),
        ("one raises, the rest refuse", "error", "rank 1 raised RuntimeError", True),
        ("one raises", "diverged", "ranks 0, 2 finished", True),
        ("one refuses", "diverged", "rank 1 raised no", True),
        ("one raises, the rest block", "diverged", "ranks 0, 2 did not answer", True),
        ("one hangs", "hang", "no answer from rank 1 in 3 s", True),
        ("one aborts", "crash", "rank 1 died of SIGABRT last words", True),
        ("one is killed", "crash", "rank 1 died of SIGKILL", True),
        ("one exits", "crash", "rank 1 exited with code 7", True),
        ("the host is killed", "crash", "rank 1 died", True),
    ],
)
@pytest.mark.parametrize("backend", ["Ranks", "Launched"])
def test_status_and_what_follows(started, backend, name, status, words, restarts):
    with Session(f"unruly:{backend}", timeout=3) as session:
        before, result, after = (run(session, act(each)) for each in ("pass", name, "pass"))
    assert [before.status, result.status, after.status] == ["pass", status, "pass"]
    assert words in " ".join([result.reason, *result.details])
    assert len(started()) == (6 if restarts else 3)
    wait_until(lambda: not any(map(running, started())))


@pytest.mark.parametrize(
    ("launcher", "words"),
    [("no-such-mpiexec", "exited with code 127"), ("false", "exited with code 1")],
)
def test_a_launcher_that_fails_is_no_fault_of_a_case(monkeypatch, launcher, words):
    monkeypatch.setenv("UNRULY_LAUNCHER", launcher)
    with Session("unruly:Launched") as session:
        result = run(session, act("pass"))
    assert (result.status, words in result.reason) == ("not_run", True)


def test_a_case_that_may_crash_leaves_its_ranks_to_no_other(started):
    names = [f"{act('pass')}/seed={seed}" for seed in (1, 2, 3)]
    with Session("unruly:Ranks") as session:
        session.known_failures = SimpleNamespace(
            expects_hang=lambda *_: False, may_crash=lambda name, *_: name == names[1]
        )
        results = list(session.run_all(map(parse_id, names), "eager"))
    assert [(result.id, result.status) for result in results] == [(n, "pass") for n in names]
    assert len(started()) == 6


def test_ranks_off_the_mesh_need_not_raise():
    with Session("unruly:Ranks") as session:
        assert run(session, act("all refuse", "2@2-3")).status == "unsupported"
        assert run(session, act("all raise", "2@2-3")).status == "error"


def test_a_death_between_cases_is_blamed_on_neither(started):
    with Session("unruly:Ranks") as session:
        assert run(session, act("pass")).status == "pass"
        os.kill(started()[0], signal.SIGKILL)
        wait_until(lambda: not running(started()[0]))
        assert run(session, act("pass")).status == "pass"


def test_a_world_that_cannot_start_is_not_run():
    with Session("unruly:TooFewDevices") as session:
        large, small = (run(session, f"cast/{mesh}/f32:4:S0/to=B") for mesh in (3, 2))
    assert (large.status, small.status) == ("not_run", "pass")
    assert "only 2 devices" in large.reason


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("ReadsArrays", "read returned list, not Sharded"),
        ("ReadsLists", "rank 0's shard as list"),
        ("MissesARank", "no shard for rank 1"),
        ("ReadsNoType", "malformed type"),
        ("BadRefusal", "refusal raised AttributeError"),
        ("ReturnsNothing", "cast returned None"),
        ("ReturnsOneOutput", "forward must return 1 outputs, and returned Sharded"),
        ("ReturnsAnArray", "read was given ndarray, where place gives Sharded"),
        ("PlacesNothing", "place returned None"),
        ("ListsItsOps", "ops returned list, not a mapping"),
        ("NamesItsOps", "ops has str for cast, not a function"),
        ("LooksUpNoRank", "read raised KeyError"),
        ("Misspelt", "NameError"),
    ],
)
def test_an_adapters_mistake_is_the_adapters(backend, words):
    with Session(f"unruly:{backend}") as session:
        result = run(session, "cast/2/f32:4:S0/to=B")
    assert result.status == "adapter_error"
    assert words in result.reason


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gather/2/f32:4:B/i32:2:B/axis=0", "the adapter has no gather"),
        ("cast/2/f32:1:B/to=B/mesh=3", "the adapter's cast does not take mesh="),
        ("cast/2/f32:1:B/to=B/grad=B", "the adapter has no backward"),
    ],
)
def test_what_an_adapter_lacks_is_unsupported(name, reason):
    with Session("unruly:Ranks") as session:
        result = run(session, name)
    assert (result.status, result.reason) == ("unsupported", reason)


def test_any_words_of_an_error_get_through():
    with Session("unruly:RaisesNoUnicode") as session:
        result = run(session, "cast/2/f32:4:S0/to=B")
    assert (result.status, result.reason[-14:]) == ("error", "no file \\udcff")


def test_a_runner_that_is_killed_during_the_import_leaves_nothing(sbpcheck, started, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with sbpcheck.start("run", "--backend", "unruly:HangsOnLoad", env=environment) as process:
        wait_until(started)
        process.kill()
    wait_until(lambda: not running(started()[0]))
    assert list(scratch.iterdir()) == []


def test_a_hundred_injected_faults_are_each_blamed_on_their_own_case(sbpcheck):
    kinds = {
        "all raise": "error",
        "one raises": "diverged",
        "one hangs": "hang",
        "one aborts, the rest finish": "crash",
        "one is killed": "crash",
    }
    chance, want = random.Random(0), {}
    for name in chance.sample([*kinds] * 20 + ["pass"] * 250 + ["all refuse"] * 50, 400):
        status = kinds.get(name, "pass" if name == "pass" else "unsupported")
        want[f"{act(name)}/seed={len(want) + 1}"] = status
    done = sbpcheck("run", *want, "--backend", "unruly:Ranks", "--timeout", "2", "--jobs", "4")
    assert done.returncode == 1
    assert sbpcheck.statuses() == want


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("backend", ["Ranks", "Launched"])
def test_a_stopped_run_leaves_its_results_and_nothing_else(
    sbpcheck, started, tmp_path, how, backend
):
    scratch, mended = tmp_path / "scratch", tmp_path / "mended"
    scratch.mkdir()
    names = [act("pass", 2), act("pass"), act("one hangs until mended"), act("pass", 4)]
    command = ["run", *names, "--backend", f"unruly:{backend}"]
    environment = {**os.environ, "TMPDIR": str(scratch), "UNRULY_MENDED": str(mended)}
    with sbpcheck.start(*command, env=environment) as process:
        wait_until(lambda: len(started()) == 5 and len(sbpcheck.statuses()) == 2)
        process.send_signal(how)
        _, errors = process.communicate(timeout=60)
    wait_until(lambda: not any(map(running, started())) and not list(scratch.iterdir()))
    assert errors == ""
    assert sbpcheck.results()["complete"] is False
    unrun = [] if how == signal.SIGKILL else ["not_run"] * 2
    assert list(sbpcheck.statuses().values()) == ["pass", "pass", *unrun]
    assert process.returncode == (-how if how == signal.SIGKILL else 3)

    mended.touch()
    assert sbpcheck(*command, "--resume", env=environment).returncode == 0
    assert sbpcheck.results()["complete"] is True
    assert sbpcheck.statuses() == dict.fromkeys(names, "pass")
    assert len(started()) == 5 + 3 + 4  # The world of 2 had nothing left to do.


def test_an_error_keeps_the_first_lines_of_its_message():
    with Session("unruly:RaisesAtLength") as session:
        result = run(session, "relu/2/f32:4:S0")
    assert result.reason.endswith("RuntimeError: it failed:")
    assert result.details[:-1] == ["the cause", "more", "more", "more"]


@pytest.mark.parametrize(
    ("timeout", "before", "status"), [(None, 0, "hang"), (None, 2, "pass"), (20, 0, "pass")]
)
def test_a_slow_backend_can_show_that_a_hang_is_mended(timeout, before, status):
    mended = "relu/1/f32:4:B"
    with Session("unruly:Slow", timeout=timeout) as session:
        session.known_failures = SimpleNamespace(
            expects_hang=lambda name, *_: name == mended, may_crash=lambda *_: False
        )
        assert run(session, f"relu/1/f32:{before}:B").status == "pass"
        assert run(session, mended).status == status
