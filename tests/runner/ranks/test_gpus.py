"""All of a GPU run that needs no GPU."""

import os
import subprocess
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from folders import ROOT
from unruly import act

from sbpcheck.backends import Meeting, World
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.gate.reading import read_expectations
from sbpcheck.ranks.devices import DeviceRequest, Slot, locate_ranks, rank_locations
from sbpcheck.reports.folder import is_stale

MESHES = {"1": 1, "2": 2, "3": 3, "4": 4, "2x3": 6, "2x4": 8}


def case(mesh):
    layout = ",".join("B" * (mesh.count("x") + 1))
    return f"cast/{mesh}/f32:1:{layout}/to={layout}"


@pytest.fixture
def on_cards(sbpcheck, tmp_path):
    def run(visible, *arguments, backend="Cards"):
        names = {
            "CUDA_VISIBLE_DEVICES": visible,
            "CARDS_LOCATIONS": str(tmp_path / "locations"),
        }
        device = [] if "--device" in arguments else ["--device", "cuda"]
        return sbpcheck(
            "run", "--backend", f"on_gpus:{backend}", *device, *arguments, env=os.environ | names
        )

    run.rank_locations = lambda: sorted(
        line.split() for line in (tmp_path / "locations").read_text().splitlines()
    )
    return run


@pytest.mark.parametrize("count", [1, 2, 4, 8])
def test_each_rank_gets_a_gpu_of_its_own_and_larger_meshes_do_not_run(sbpcheck, on_cards, count):
    visible = ",".join(str(9 - n) for n in range(count))
    done = on_cards(visible, *map(case, MESHES))
    assert sbpcheck.statuses() == {
        case(m): "pass" if n <= count else "not_run" for m, n in MESHES.items()
    }
    assert on_cards.rank_locations() == [
        [str(size), str(rank), "-", f"cuda:{rank}"]
        for size in MESHES.values()
        if size <= count
        for rank in range(size)
    ]
    hardware = sbpcheck.results()["hardware"]
    assert [gpu["model"] for gpu in hardware["gpus"]] == [f"Card {n}" for n in visible.split(",")]
    assert (hardware["versions"], hardware["shared_gpus"]) == ({"driver": "9.9"}, False)
    assert done.returncode == (0 if count == 8 else 3)
    assert (f"--max-ranks {count}" in done.stdout) == (count < 8)

    assert on_cards(visible, *map(case, MESHES), "--max-ranks", count).returncode == 0
    assert set(sbpcheck.statuses()) == {case(mesh) for mesh, n in MESHES.items() if n <= count}


def test_ranks_may_share_gpus_and_the_results_say_so(sbpcheck, on_cards):
    done = on_cards("0,1,2,3", case("3"), "--device", "cuda:3,1", "--share-gpus")
    assert done.returncode == 0
    assert [location[-1] for location in on_cards.rank_locations()] == [
        "cuda:3",
        "cuda:1",
        "cuda:3",
    ]
    assert sbpcheck.results()["hardware"]["shared_gpus"]
    assert "ranks shared GPUs" in done.stdout
    assert "ranks shared GPUs" in (sbpcheck.out / "summary.md").read_text()


@pytest.mark.parametrize(
    ("backend", "device", "mesh", "status", "reason"),
    [
        ("Cards", "cuda:1", "1", "pass", ""),
        (
            "AlwaysTheFirst",
            "cuda:1",
            "1",
            "wrong",
            "on rank 0, the result is on cuda:0, want cuda:1",
        ),
        ("AlwaysTheFirst", "cuda", "2", "wrong", "on rank 1, the result is on cuda:0, want cuda:1"),
        ("OnTheHost", "cuda", "1", "wrong", "on rank 0, the result is on cpu, want cuda:0"),
        ("AlwaysTheFirst", "cpu", "1", "wrong", "is on cuda:0, want cpu"),
        ("Reticent", "cuda", "1", "adapter_error", "which device each shard is on"),
    ],
)
def test_results_must_be_on_the_ranks_own_device(
    sbpcheck, on_cards, backend, device, mesh, status, reason
):
    on_cards("0,1", case(mesh), "--device", device, backend=backend)
    (result,) = sbpcheck.results()["cases"]
    assert result["status"] == status
    assert reason in result["reason"]


def test_shared_gpus_and_nccl_keep_their_expectations_apart(sbpcheck, on_cards, tmp_path):
    path, raising = tmp_path / "expected.toml", act("all raise", 2)
    entry = f'status = "wrong"\nreason = "known"\nids = ["{raising}"]'
    path.write_text(f"format = 2\nsuite = 6\n[[expect]]\n{entry}\n")
    shared = [raising, case("2"), "--share-gpus", "--expect", path]
    done = on_cards("0", *shared)
    assert (done.returncode, "--device cuda --share-gpus" in done.stdout) == (1, True)
    assert sbpcheck("expect", sbpcheck.out, path).returncode == 0
    assert on_cards("0", *shared).returncode == 0
    entries = read_expectations(path).entries
    assert [(x.status, x.device) for x in entries] == [
        (("wrong",), ("cpu", "cuda")),
        (("error",), ("cuda-shared",)),
    ]
    done = on_cards("0,1", "--last-failed")
    assert (done.returncode, "--share-gpus" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("visible", "backend", "code", "words"),
    [
        ("0,1,2", "AddingCards", 0, "an all-reduce on 3 ranks is right\non 1 host, 1 x Card 0"),
        ("0,1", "AddingCards", 3, "--max-ranks 2, or add --share-gpus"),
        ("0,1,2", "DeafCards", 3, "is error: ranks 0, 1, 2 raised"),
    ],
)
def test_the_check_of_the_machine_runs_no_case(sbpcheck, on_cards, visible, backend, code, words):
    done = on_cards(visible, case("3"), "--check-machine", backend=backend)
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)
    assert ("NCCL_DEBUG" in done.stderr) == (backend == "DeafCards")
    assert not sbpcheck.out.exists()


def gpu_environment(out, ending, *arguments):
    """With an `sbpcheck` that prints its arguments, and then runs the shell code `ending`."""
    (out / "sbpcheck").write_text(f'#!/bin/bash\necho "$*"\n{ending}\n')
    (out / "sbpcheck").chmod(0o755)
    environment = os.environ | {"PATH": f"{out}:{os.environ['PATH']}"}
    command = ["bash", ROOT / ".ci" / "gpu", "--out", out, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("failing", "ran"), [("nothing", 4), ("*\\ jax\\ *check*", 2), ("*dt*check*", 1)]
)
def test_the_gpu_environment_checks_both_frameworks_before_it_runs_either(tmp_path, failing, ran):
    (tmp_path / "results.json").write_text("{}")
    done = gpu_environment(tmp_path, f"[[ $* != {failing} ]] || exit 3")
    calls = [(line.split()[2], "--check-machine" in line) for line in done.stdout.splitlines()]
    assert calls == [("dtensor", True), ("jax", True), ("dtensor", False), ("jax", False)][:ran]
    assert (done.returncode, is_stale(tmp_path)) == ((0, False) if ran == 4 else (3, True))


@pytest.mark.parametrize(
    ("backend", "code", "words"),
    [("OnlyCasts", 0, "an all-reduce on 2 ranks is right"), ("HasNoOps", 3, "has no cast")],
)
def test_the_check_of_the_machine_uses_what_the_adapter_has(sbpcheck, backend, code, words):
    done = sbpcheck("run", case("2"), "--check-machine", "--backend", f"unruly:{backend}")
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)
    assert "installation" not in done.stderr


@pytest.mark.parametrize(
    ("without_failures", "ran", "code"),
    [("*\\ jax\\ *", ["dtensor"], 0), ("*dtensor*", ["jax"], 0), ("*", ["jax"], 2)],
)
def test_the_gpu_environment_retries_only_a_framework_that_failed(
    tmp_path, without_failures, ran, code
):
    done = gpu_environment(tmp_path, f"[[ $* != {without_failures} ]] || exit 2", "--last-failed")
    runs = [line.split()[2] for line in done.stdout.splitlines() if "--check-machine" not in line]
    assert (runs, done.returncode) == (ran, code)


def test_the_case_after_an_error_gets_fresh_ranks(sbpcheck, on_cards):
    on_cards("0,1", act("all raise", 2), act("pass", 2))
    assert list(sbpcheck.statuses().values()) == ["error", "pass"]
    assert len([location for location in on_cards.rank_locations() if location[0] == "2"]) >= 4


@pytest.mark.parametrize(
    ("visible", "backend", "arguments", "code", "cause"),
    [
        ("", "Cards", [], 3, "has no GPU"),
        ("0", "Cards", ["--device", "cuda:1"], 3, "has no cuda:1"),
        ("0", "BrokenDriver", [], 3, "dies while it looks for GPUs"),
        ("0", "Cards", ["--device", "cuda:x"], 2, "names no GPUs"),
        ("0", "Cards", ["--device", "cuda:0,0"], 2, "twice"),
        ("0", "Cards", ["--device", "cpu", "--share-gpus"], 2, "add --device cuda"),
        ("0", "Cards", ["--jobs", 2], 2, "drop --jobs"),
        ("0", "Cards", ["--max-ranks", 0], 2, "1 or more"),
    ],
)
def test_what_cannot_run_says_why(on_cards, visible, backend, arguments, code, cause):
    done = on_cards(visible, case("1"), *arguments, backend=backend)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1)
    assert cause in done.stderr


@pytest.mark.parametrize("each", [1, 2, 4, 8])
def test_under_torchrun_hosts_take_turns_and_each_process_has_its_gpu(each):
    slots = [Slot(f"host{node}", 8, node * each, local) for node in (0, 1) for local in range(each)]
    device = DeviceRequest.parse("cuda")
    taken = locate_ranks(2 * each, rank_locations(slots, device), device)
    assert [(slots[location.slot].host, location.gpu) for location in taken] == [
        (f"host{node}", gpu) for gpu in range(each) for node in (0, 1)
    ]
    with pytest.raises(CannotRunError, match=f"--max-ranks {2 * each}"):
        locate_ranks(2 * each + 1, rank_locations(slots, device), device)
    with pytest.raises(CannotRunError, match="--nproc-per-node 8"):
        rank_locations([Slot("host", 8, 0, 8)], device)


def test_dtensor_with_no_gpu_exits_3(sbpcheck):
    pytest.importorskip("torch")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = sbpcheck("run", case("1"), "--backend", "dtensor", "--device", "cuda", env=hidden)
    assert done.returncode == 3
    assert "no GPU" in done.stderr


@pytest.mark.parametrize(("shares", "transport"), [(False, "nccl"), (True, "gloo")])
def test_dtensor_sets_its_device_and_precision_before_it_makes_the_group(
    tmp_path, shares, transport
):
    torch = pytest.importorskip("torch")
    from sbpcheck.backends.dtensor import devices

    calls, matmul = mock.Mock(), SimpleNamespace()
    fake = SimpleNamespace(
        cuda=calls.cuda,
        zeros=calls.zeros,
        backends=SimpleNamespace(cuda=SimpleNamespace(matmul=matmul)),
        _C=calls.native,
    )
    with (
        mock.patch.multiple(
            devices, torch=fake, dist=calls.dist, keep_gloo_off_the_gpu=calls.stage
        ),
        mock.patch.dict(os.environ, TORCH_NCCL_ASYNC_ERROR_HANDLING="1", NCCL_SOCKET_IFNAME="eth0"),
    ):
        devices.join(World(4, (2,), "cuda", "eager", tmp_path, (5,), shares))
        assert os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] == "0"
        assert os.environ["NCCL_SOCKET_IFNAME"].startswith("=lo")
    order = [call[0] for call in calls.mock_calls]
    assert order.index("cuda.set_device") < order.index("dist.init_process_group")
    calls.cuda.set_device.assert_called_once_with(5)
    assert calls.dist.init_process_group.call_args.args == (transport,)
    assert calls.stage.called == shares
    # Each switch is off, and is one that torch has.
    assert len(vars(matmul)) == 3
    assert all(
        off is False and hasattr(torch.backends.cuda.matmul, x) for x, off in vars(matmul).items()
    )
    calls.native._set_cudnn_allow_tf32.assert_called_once_with(False)


def test_dtensor_keeps_the_strides_of_an_input_on_another_device():
    torch = pytest.importorskip("torch")
    from sbpcheck.backends.dtensor.translation import to_torch

    placed = to_torch(np.zeros((4, 6, 2), np.float32)[..., 1].T, torch.device("meta"))
    assert (placed.device.type, placed.stride()) == ("meta", (2, 12))


def test_dtensor_finds_the_interface_of_its_address():
    pytest.importorskip("torch")
    from sbpcheck.backends.dtensor import devices

    with mock.patch.dict(os.environ, clear=True, NCCL_SOCKET_IFNAME="ib0"):
        devices._choose_interface(Meeting("127.0.0.1", 1, "127.0.0.1"))
        assert dict(os.environ) == {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "ib0"}


def test_collectives_that_are_staged_through_the_host_give_the_same_results(sbpcheck):
    pytest.importorskip("torch")
    names = [
        f"cast/2x2/f32:5x7:{a},S1/to={b},S0" for a, b in [("S0", "B"), ("P", "B"), ("P", "S1")]
    ]
    assert sbpcheck("run", *names, "--backend", "planted_dtensor:Staged").returncode == 0
    assert set(sbpcheck.statuses().values()) == {"pass"}
