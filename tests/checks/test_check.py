"""`sbpcheck.check` as its users meet it."""

import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial

import pytest
from conftest import is_alive, wait_until

import sbpcheck as api

torch = pytest.importorskip("torch")
functional = torch.nn.functional

ON_TWO = {"meshes": ["2"], "raise_exception": False}


def statuses(report):
    return {
        "/".join(x.id.split("/")[2:]).removesuffix("/backward=1"): x.status for x in report.results
    }


def rank_of(x):
    return x.device_mesh.get_rank() if hasattr(x, "device_mesh") else None


@pytest.fixture(scope="module")
def uneven_loss():
    args = torch.tensor([1.0, 1, 7]), torch.ones(3)
    with pytest.raises(AssertionError) as raised:
        api.check(functional.smooth_l1_loss, *args, meshes=["2"], name="loss")
    assert raised.value.args == (raised.value.report,)
    return raised.value.report


def test_the_report_gives_the_smallest_case_with_its_numbers_and_condition(uneven_loss):
    text = str(uneven_loss)
    assert text.startswith("wrong  user/loss/2/f32:3:B/f32:3:S0/backward=1")
    for piece in (
        "got 2.75, want 1.83",
        "only when shards are uneven",
        "never ran on empty shards",
    ):
        assert piece in text
    assert text.count("wrong  ") == 1
    assert len(uneven_loss.results) == 9
    assert {(x.status, x.where) for x in uneven_loss.failures} == {("wrong", "")}


def test_a_saved_report_is_a_run_like_any_other(uneven_loss, sbpcheck, tmp_path):
    uneven_loss.save(folder := tmp_path / "saved")
    assert sbpcheck("expect", folder, tmp_path / "known.toml").returncode == 0
    assert "user/loss/2/f32:3:B/f32:3:S0" in (tmp_path / "known.toml").read_text()
    assert sbpcheck("diff", folder, folder).returncode == 0
    assert sbpcheck("report", folder, "--out", tmp_path / "site").returncode == 0


def test_it_finds_the_faults_of_conv1d():
    args = torch.tensor([[[1.0, 2]]]), torch.tensor([[[1.0]], [[2.0]]])
    with_bias = api.check(
        functional.conv1d, *args, torch.full([2], 10.0), layouts=[("P", "B", "B")], **ON_TWO
    )
    split = api.check(functional.conv1d, *args, layouts=[("B", "S0")], **ON_TWO)
    assert [x.status for x in with_bias.results + split.results] == ["wrong", "wrong"]


def test_it_finds_the_shape_that_local_map_makes_up():
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor.experimental import local_map

    doubled = local_map(lambda x: 2 * x, [Shard(0)], ([Shard(0)],))
    report = api.check(doubled, torch.ones(3), **ON_TWO)
    assert statuses(report) == {
        "2/f32:3:S0": "wrong",
        "2/f32:3:B": "unsupported",
        "2/f32:3:P": "unsupported",
    }
    assert "has shape 4, want 3" in report.failures[0].reason


def test_a_hang_a_crash_and_an_error_spare_the_other_layouts():
    def unruly(x):
        layout = str(x.placements[0]) if rank_of(x) is not None else ""
        if rank_of(x) == 1 and layout == "S(0)":
            time.sleep(600)
        if rank_of(x) == 1 and layout == "S(1)":
            os.kill(os.getpid(), signal.SIGSEGV)
        if (rank_of(x) == 1 and layout == "S(2)") or layout == "S(3)":
            raise KeyError("no such weight")
        if layout.startswith("P"):
            raise NotImplementedError("no summands")
        return x * 2

    report = api.check(unruly, torch.ones(2, 2, 2, 2), timeout=3, grad=False, **ON_TWO)
    wanted = ["hang", "crash", "diverged", "error", "pass", "unsupported"]
    assert list(statuses(report).values()) == wanted


def test_a_wrong_result_outranks_an_error_of_the_backward_pass():
    class Broken(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * (3 if x.placements[0].is_shard() else 2)

        @staticmethod
        def backward(ctx, gradient):
            raise KeyError("lost")

    options = {"layouts": ["S0", "B"], "reference": lambda x: 2 * x}
    report = api.check(Broken.apply, torch.ones(2), **options, **ON_TWO)
    assert list(statuses(report).values()) == ["wrong", "error"]


def test_a_failure_on_one_device_is_said_first():
    report = api.check(torch.matmul, torch.ones(2, 3), torch.ones(2, 3), **ON_TWO)
    assert not report.ok
    assert "fails on one device too" in str(report).splitlines()[1]
    assert str(report).count("error  ") == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: functional.dropout(x, 1e-9),
        lambda x: x + torch.rand(4),
        lambda x: x * random.random(),
    ],
)
def test_a_random_function_is_never_wrong_and_never_ok(fn):
    report = api.check(fn, torch.ones(4), **ON_TWO)
    assert not report.ok
    assert {(x.status, "random" in x.reason) for x in report.results} == {("unsupported", True)}


def test_a_rule_that_is_registered_between_two_calls_counts():
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor.experimental import register_sharding

    @torch.library.custom_op("late::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    before = api.check(twice, torch.ones(4), layouts=["S0"], **ON_TWO)
    register_sharding(torch.ops.late.twice.default)(lambda x: [([Shard(0)], [Shard(0)])])
    after = api.check(twice, torch.ones(4), layouts=["S0"], **ON_TWO)
    assert [x.status for x in before.results + after.results] == ["unsupported", "pass"]
    assert "has no gradient on one device" in str(after)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"fn": 3}, "fn is int"),
        ({"args": [2.0]}, "args has no"),
        ({"args": [torch.ones(2, dtype=torch.complex64)]}, r"args\[0\] has the dtype"),
        ({"args": [torch.empty(2**20 + 1)]}, "args has 1,048,577 elements"),
        ({"kwargs": [1]}, "kwargs is list"),
        ({"meshes": []}, "meshes: "),
        ({"meshes": ["2y2"]}, "meshes: "),
        ({"meshes": ["2@1,2"]}, "meshes: .* leaves ranks out"),
        ({"meshes": ["100"]}, "meshes: .* at most 64"),
        ({"layouts": [("S0", "B")]}, "layouts: .* 2 layouts for the 1 tensors"),
        ({"layouts": ["S1"]}, "layouts: x: .* dimension 1"),
        ({"layouts": ["S0,B,B"]}, "layouts: .* none of the meshes"),
        ({"grad": "yes"}, "grad is str"),
        ({"out": "B"}, "out is for local=True"),
        ({"local": True, "layouts": ["S0"], "out": "B"}, "needs reference"),
        ({"local": True, "layouts": ["S0"], "out": "S3", "reference": abs}, "out does not fit"),
        ({"local": True, "layouts": ["S0"], "out": ["B", "B"], "reference": abs}, "out has 2"),
        ({"backend": "sim"}, "backend: "),
        ({"mode": "quick"}, "mode: "),
        ({"name": "a/b"}, "name is"),
        ({"device": "abacus"}, "device"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_a_bad_argument_is_named(options, named):
    given = {"fn": lambda x: x, "args": [torch.ones(4)], **options}
    with pytest.raises(ValueError, match=named):
        api.check(given.pop("fn"), *given.pop("args"), **given)


def test_importing_sbpcheck_loads_no_framework_and_no_runner():
    code = "import sbpcheck, sys; print({'torch', 'jax', 'sbpcheck.api'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_script_with_no_main_guard_leaves_no_rank_behind(stop, tmp_path):
    script = """
        import os, pathlib, signal, time, torch, sbpcheck

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        (torch.randn(300, 300, requires_grad=True) @ torch.randn(300, 300)).sum().backward()
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        print(sbpcheck.check(lambda x: x @ x, torch.ones(300, 300), meshes="2", layouts=["S0"]).ok)

        def stuck(x):
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(600 * hasattr(x, "placements"))
            return x

        sbpcheck.check(stuck, torch.ones(2), meshes="2")
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-u", "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 3 or process.poll())
        process.send_signal(stop)
        assert process.communicate(timeout=30)[0] == "True\n"
    assert process.returncode == -stop
    wait_until(lambda: not any(is_alive(path.stem) for path in tmp_path.glob("*.pid")), 10)


def test_registered_checks_are_listed_run_and_gated(sbpcheck, tmp_path):
    module = """
        import torch, sbpcheck

        torch.Tensor.twice = lambda x: 2 * x
        sbpcheck.register("twice", sbpcheck.check, lambda x: x.twice(), torch.ones(3), meshes=["2"])
        sbpcheck.register(
            "mean", sbpcheck.check, lambda mesh, x: x.mean(), torch.ones(4), meshes=["2"],
            layouts=["S0"], local=True, out="P", reference=torch.mean,
        )
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(module))
    options = ["--backend", "dtensor", "--import", "mine"]
    done = sbpcheck("run", "--suite", "user", *options, cwd=tmp_path)
    assert done.returncode == 1
    assert "2 times too large" in done.stdout
    assert sbpcheck.statuses() == {
        **{f"user/twice/2/f32:3:{layout}/backward=1": "pass" for layout in ("S0", "B", "P")},
        "user/mean/2/f32:4:S0/out=P/backward=1": "wrong",
    }
    assert "--import mine" in json.dumps(sbpcheck.results()["groups"])
    assert sbpcheck("expect", sbpcheck.out, tmp_path / "known.toml").returncode == 0
    gated = sbpcheck("run", "user/m*", *options, "--expect", "known.toml", cwd=tmp_path)
    assert gated.returncode == 0, gated.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["list", "--import", "absent_module"], "there is no module 'absent_module'"),
        (["list", "--import", "checks.py"], "is no module name"),
        (["run", "user/os/2/f32:2:B"], "runs only the oracle's own ops"),
        (["list", "--suite", "opdb"], "give --backend dtensor or jax"),
        (["explain", "opdb/add/2/f32:2:B"], "have a sample="),
    ],
)
def test_a_mistake_on_the_command_line(arguments, complaint, sbpcheck):
    done = sbpcheck(*arguments)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


def test_the_signs_of_eigenvectors_are_never_wrong():
    def vectors(x, scale=1):
        return torch.linalg.eigh(x.T @ x).eigenvectors * scale

    x, options = torch.randn(6, 3, generator=torch.Generator().manual_seed(0)), {"layouts": ["S0"]}
    reports = [
        api.check(partial(vectors, scale=scale), x, reference=vectors, **options, **ON_TWO)
        for scale in (-1, 2)
    ]
    assert [report.results[0].status for report in reports] == ["unsupported", "wrong"]


def test_a_caller_that_cannot_fork_sends_its_function(monkeypatch):
    monkeypatch.setattr("sbpcheck.backends.dtensor.DTensorBackend.survives_fork", lambda _: False)
    weight = torch.arange(3.0)
    assert api.check(lambda x: x["a"] * weight, {"a": torch.ones(2, 3)}, layouts=["P"], **ON_TWO).ok
