"""Runs across hosts: on loopback with torchrun's variables, and under torchrun in namespaces."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import wait_until
from folders import PLANTED
from unruly import act

RANKS = ["--backend", "unruly:Ranks"]
thorough = pytest.mark.skipif(not os.environ.get("THOROUGH_TESTS"), reason="tox -e hosts runs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Processes:
    """Two nodes of two processes each, as torchrun would start them."""

    def __init__(self, sbpcheck):
        self.sbpcheck, self.port, self.started = sbpcheck, free_port(), []

    def start(self, rank, *arguments, **more):
        names = {"RANK": rank, "LOCAL_RANK": rank % 2, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}
        names |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port - 1, "NODE": rank // 2}
        environment = os.environ | {name: str(value) for name, value in (names | more).items()}
        self.started.append(self.sbpcheck.start("run", *arguments, env=environment))
        return self.started[-1]

    def start_all(self, *arguments, **more):
        return [self.start(rank, *arguments, **more) for rank in range(4)]


def ends(processes):
    errors = [process.communicate(timeout=120)[1] for process in processes]
    return [process.returncode for process in processes], errors


@pytest.fixture
def world(sbpcheck):
    yield (processes := Processes(sbpcheck))
    for process in processes.started:
        process.kill()
        process.communicate()


def test_the_statuses_are_those_of_a_local_run(sbpcheck, world, tmp_path):
    acts = [
        "pass",
        "all raise",
        "one raises, the rest block",
        "one hangs",
        "one aborts",
        "all refuse",
    ]
    names = [act(name, mesh) for mesh in (2, 5) for name in acts[: 6 if mesh == 2 else 2]]
    names += [act("the host is killed", 3), act("pass", 3)]
    arguments = [*names, *RANKS, "--timeout", 1]
    assert sbpcheck("run", *arguments, "--out", tmp_path / "local").returncode == 1
    assert ends(world.start_all(*arguments))[0] == [1, 0, 0, 0]
    assert sbpcheck.statuses() == sbpcheck.statuses(tmp_path / "local")
    assert set(sbpcheck.statuses().values()) == {
        "pass",
        "error",
        "diverged",
        "hang",
        "crash",
        "unsupported",
    }
    results = sbpcheck.results()
    (aborted,) = (case for case in results["cases"] if case["id"] == act("one aborts", 2))
    assert (aborted["reason"], aborted["details"]) == ("rank 1 died of SIGABRT", ["last words"])
    assert results["hardware"]["hosts"] == 2


def test_even_two_ranks_are_on_two_hosts_and_each_has_its_gpu(sbpcheck, world, tmp_path):
    names = {"CUDA_VISIBLE_DEVICES": "0,1", "CARDS_LOCATIONS": tmp_path / "locations"}
    cases = [act("pass", mesh) for mesh in (2, 4, 5)]
    assert ends(world.start_all(*cases, "--backend", "on_gpus:Cards", "--device", "cuda", **names))[
        0
    ] == [3, 0, 0, 0]
    assert list(sbpcheck.statuses().values()) == ["pass", "pass", "not_run"]
    rank_locations = sorted((tmp_path / "locations").read_text().splitlines())
    assert rank_locations == [
        "2 0 0 cuda:0",
        "2 1 1 cuda:0",
        "4 0 0 cuda:0",
        "4 1 1 cuda:0",
        "4 2 0 cuda:1",
        "4 3 1 cuda:1",
    ]


def finished(sbpcheck):
    with contextlib.suppress(OSError, ValueError):
        return len(sbpcheck.results()["cases"])
    return 0


def test_a_lost_node_ends_the_run_with_its_results_kept_and_it_can_be_resumed(
    sbpcheck, world, tmp_path
):
    arguments = [act("pass", 2), act("one hangs until mended", 2), act("pass", 3), *RANKS]
    processes = world.start_all(*arguments, UNRULY_MENDED=tmp_path / "mended")
    wait_until(lambda: finished(sbpcheck))
    for process in processes[2:]:
        process.kill()
    assert ends(processes)[0][:2] == [3, 0]
    results = sbpcheck.results()
    assert [case["status"] for case in results["cases"]] == ["pass", "not_run", "not_run"]
    assert not results["complete"]
    assert "process 2 on" in results["cases"][1]["reason"]

    (tmp_path / "mended").touch()
    assert (
        ends(world.start_all(*arguments, "--resume", UNRULY_MENDED=tmp_path / "mended"))[0]
        == [0] * 4
    )


def test_agents_and_their_ranks_go_when_the_runner_does(sbpcheck, world, tmp_path):
    processes = world.start_all(
        act("pass", 4), act("one hangs", 4), *RANKS, UNRULY_PIDS=tmp_path / "pids"
    )
    wait_until(lambda: finished(sbpcheck))
    processes[0].kill()
    codes, errors = ends(processes)
    assert codes[1:] == [3] * 3
    assert all("lost the runner" in error for error in errors[1:])
    pids = (tmp_path / "pids").read_text().split()
    wait_until(lambda: not any(Path("/proc", pid, "cwd").exists() for pid in pids))


def test_another_version_of_the_framework_is_refused(world):
    arguments = [act("pass", 2), "--backend", "on_gpus:Cards"]
    codes, errors = ends(
        [world.start(rank, *arguments, CARDS_VERSION=1 + (rank == 3)) for rank in range(4)]
    )
    assert codes == [3] * 4
    assert all("the backend is Cards 2 in process 3" in error for error in errors)


def test_another_version_of_sbpcheck_is_refused(world, tmp_path):
    (tmp_path / "sbpcheck-9.9.dist-info").mkdir()
    (tmp_path / "sbpcheck-9.9.dist-info" / "METADATA").write_text("Name: sbpcheck\nVersion: 9.9\n")
    other = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    codes, errors = ends(
        [world.start(n, act("pass"), *RANKS, **(other if n == 2 else {})) for n in range(4)]
    )
    assert codes == [3] * 4
    assert "sbpcheck is 9.9 (" in errors[0]


def test_a_mistake_of_the_runners_ends_the_agents_too(world):
    assert ends(world.start_all("cast/2/nonsense", *RANKS))[0] == [2, 0, 0, 0]


def test_a_process_that_never_joins_is_named(world):
    codes, errors = ends(
        [world.start(n, act("pass"), *RANKS, SBPCHECK_JOIN_SECONDS=5) for n in range(3)]
    )
    assert codes == [3] * 3
    assert "process 3 of 4 did not join" in errors[0]


def test_connections_that_are_not_part_of_the_run_are_turned_away(sbpcheck, world):
    arguments = [act("pass", 4), *RANKS]
    runner = world.start(0, *arguments, SBPCHECK_TOKEN="ours")
    (code,), (error,) = ends([world.start(1, *arguments, SBPCHECK_TOKEN="theirs")])
    assert (code, "same SBPCHECK_TOKEN" in error) == (3, True)

    address = ("127.0.0.1", world.port)
    with socket.create_connection(address), socket.create_connection(address, 20) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n".ljust(60))
        assert len(browser.makefile("rb").read()) == 24  # the greeting, and then the door closes
        agents = [world.start(rank, *arguments, SBPCHECK_TOKEN="ours") for rank in (1, 2, 3)]
        assert ends([runner, *agents])[0] == [0] * 4
    assert list(sbpcheck.statuses().values()) == ["pass"]


class Nodes:
    """Two network namespaces on one cable, each with a temporary folder of its own."""

    def __init__(self, folder):
        self.names, self.folder, self.started = (
            [f"sbp{os.getpid()}{end}" for end in "ab"],
            folder,
            [],
        )

    def ip(self, node, command):
        subprocess.run(["ip", "-n", self.names[node], *command.split()], check=True)

    def connect(self):
        self.ip(0, f"link add cable type veth peer name cable netns {self.names[1]}")
        for node in (0, 1):
            for command in (
                f"address add 10.77.0.{node + 1}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ):
                self.ip(node, command)

    def torchrun(self, node, *arguments):
        (own := self.folder / f"node{node}").mkdir()
        launch = f"--nnodes 2 --nproc-per-node 2 --node-rank {node} --master-addr 10.77.0.1"
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch.split(),
            "-m",
            "sbpcheck",
            "run",
            "--shrink=0",
        ]
        path = os.pathsep.join([str(PLANTED), os.environ.get("PYTHONPATH", "")])
        with (own / "log").open("w") as log:
            self.started.append(
                subprocess.Popen(
                    ["ip", "netns", "exec", self.names[node], *command, *map(str, arguments)],
                    cwd=own,
                    env=os.environ | {"TMPDIR": str(own), "PYTHONPATH": path},
                    stdout=log,
                    stderr=log,
                )
            )
        return self.started[-1]


@pytest.fixture
def nodes(tmp_path):
    pytest.importorskip("torch")
    made = Nodes(tmp_path)
    with contextlib.ExitStack() as undo:
        try:
            for name in made.names:
                subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
                undo.callback(subprocess.run, ["ip", "netns", "delete", name])
            made.connect()
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("it needs iproute2, and the right to make network namespaces")
        yield made
        for process in made.started:
            process.send_signal(signal.SIGTERM)  # torchrun passes it on
            process.wait(60)


@thorough
def test_two_torchrun_nodes_give_the_statuses_of_a_local_run(sbpcheck, nodes, tmp_path):
    planted = [f"cast/3/f32:{length}:S0/to=B" for length in (5, 14, 6, 13, 7, 11, 8)]
    others = [
        "cast/2x2/f32:5x7:P,S0/to=S1,B",
        "cast/2x3/f32:5x7:S0,S1/to=B,S0",
        "cast/2/f32:4:S0/to=P",
    ]
    arguments = [*planted, *others, "--backend", "planted_dtensor:Planted"]
    both = [nodes.torchrun(node, *arguments) for node in (0, 1)]
    both[0].wait(300)
    assert sbpcheck("run", *arguments).returncode == 1
    assert set(sbpcheck.statuses().values()) == {
        "pass",
        "wrong",
        "crash",
        "diverged",
        "unsupported",
    }
    assert [path.parts[-3] for path in tmp_path.glob("node*/*/results.json")] == ["node0"]
    assert sbpcheck.statuses(tmp_path / "node0" / "sbpcheck-results") == sbpcheck.statuses()


@thorough
def test_a_node_that_falls_silent_ends_the_run_with_its_results_kept(sbpcheck, nodes):
    arguments = ["--backend", "dtensor", "--suite", "cast", "--mesh", "2x2", "--timeout", 5]
    first, _ = (nodes.torchrun(node, *arguments, "--out", sbpcheck.out) for node in (0, 1))
    wait_until(lambda: finished(sbpcheck) > 20 or first.poll() is not None, seconds=200)
    nodes.ip(1, "link set cable down")
    assert first.wait(120) != 0
    results = sbpcheck.results()
    statuses = [case["status"] for case in results["cases"]]
    assert not results["complete"]
    assert statuses.count("pass") > 5
    assert set(statuses) == {"pass", "unsupported", "not_run"}
    assert "is lost" in results["cases"][-1]["reason"]
