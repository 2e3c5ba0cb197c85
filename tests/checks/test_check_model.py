"""`sbpcheck.check_model` and `sbpcheck.check_checkpoint` as their users meet them."""

import os
import random
import tempfile
import textwrap
import time
from pathlib import Path

import pytest
from conftest import is_alive

import sbpcheck as api

torch = pytest.importorskip("torch")
nn = torch.nn


def build(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Linear(4, 2))


def loss(model, x):
    return model(x).square().mean()


def ddp(model, mesh):
    return nn.parallel.DistributedDataParallel(model)


def rows(count, seed=0):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))


PLAIN = {"build": build, "parallelize": ddp, "batch": rows(4), "loss": loss, "mesh": {"dp": 2}}


def result_of(**changes):
    (result,) = api.check_model(**PLAIN | changes, raise_exception=False).results
    return result


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """What is left of a check: its files, and the processes that called `note`."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def left():
        pids = [path.stem for path in tmp_path.glob("*.pid")]
        assert pids
        return [*folder.iterdir(), *filter(is_alive, pids)]

    left.note = lambda: (tmp_path / f"{os.getpid()}.pid").touch()
    return left


def test_a_failure_raises_with_a_report_that_the_commands_take(sbpcheck, tmp_path):
    with pytest.raises(AssertionError, match=r"the output of 1 is wrong") as raised:
        api.check_model(**PLAIN | {"build": lambda: build(nn.BatchNorm1d(4))})
    (result,) = raised.value.report.failures
    assert (result.id, result.where) == ("user/ddp/mesh=dp:2", "1")
    raised.value.report.save(tmp_path / "run")
    assert sbpcheck("report", tmp_path / "run", "--out", tmp_path / "site").returncode == 0
    assert sbpcheck("expect", tmp_path / "run", tmp_path / "known.toml").returncode == 0
    assert "user/ddp/" in (tmp_path / "known.toml").read_text()


def test_each_listed_batch_has_statistics_of_its_own():
    with torch.no_grad():
        result = result_of(build=lambda: build(nn.BatchNorm1d(4)), batch=[rows(4), rows(5, 1)])
    assert (result.status, result.details) == ("pass", [])


class Noisy(nn.Module):
    def forward(self, x):
        return x * random.random()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"build": lambda: build(nn.Dropout(0.001))}, "1 draws random numbers"),
        ({"build": lambda: build(Noisy())}, "change from one run to the next"),
        (
            {"build": lambda: build(nn.Dropout()).eval(), "parallelize": lambda x, _: x.train()},
            "the parallel model is random: 1 draws",
        ),
        (
            {"parallelize": lambda *_: build()},
            "has values of the module that parallelize was given",
        ),
        ({"loss": lambda model, x: loss(model, x) / 0}, "not finite on one device"),
    ],
)
def test_what_cannot_be_told_is_never_wrong(changes, words):
    result = result_of(**changes)
    assert (result.status, words in result.reason) == ("unsupported", True), result.reason


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"build": build()}, "build is a module"),
        ({"build": lambda: None}, "build gives NoneType"),
        ({"build": lambda: nn.Linear(2**16, 2**16)}, "4,295,032,832 elements, and the limit"),
        ({"parallelize": lambda model: model}, r"parallelize\(module, device_mesh\)"),
        ({"batch": rows(3)}, "batch: a tensor with 3 rows cannot be split evenly over 2"),
        ({"batch": {"x": "text"}}, "batch: it has no tensor"),
        ({"batch": [rows(2)] * 3}, "batch: it is a list of 3 batches, and the mesh has 2"),
        ({"loss": lambda model, x: model(x)}, r"shape \(4, 2\), and no float scalar"),
        ({"mesh": (2, 2)}, "mesh: .* is no dict"),
        ({"mesh": {"dp": 0}}, "mesh: axis dp has the size 0"),
        ({"mesh": dict.fromkeys("abcde", 1)}, "mesh: it has 5 axes"),
        ({"mesh": {"dp": 2, "tp": 64}}, "has 128 ranks"),
        ({"steps": 0}, "steps is 0"),
        ({"optimizer": "adam"}, "optimizer is str"),
    ],
)
def test_a_bad_argument_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        api.check_model(**PLAIN | changes)


def test_a_parallelize_that_raises_on_one_rank_leaves_nothing_behind(traces):
    def parallelize(model, mesh):
        traces.note()
        if mesh.get_rank() == 1:
            raise KeyError("no plan")
        return ddp(model, mesh)

    result = result_of(parallelize=parallelize)
    assert result.status == "diverged"
    assert result.reason == "rank 1 raised KeyError: 'no plan', in parallelize"
    assert traces() == []


def test_an_error_names_the_module_that_raised():
    def parallelize(model, mesh):
        model[1] = nn.Linear(2, 2)
        return ddp(model, mesh)

    result = result_of(parallelize=parallelize)
    assert (result.status, result.where) == ("error", "1")


def test_a_load_that_hangs_leaves_no_checkpoint_behind(traces):
    def save(model, folder):
        traces.note()
        (folder / "model.pt").touch()

    def load(model, folder):
        assert (Path(folder) / "model.pt").exists()
        time.sleep(600)

    options = {"save": save, "load": load, "timeout": 4, "raise_exception": False}
    report = api.check_checkpoint(build, ddp, src={"dp": 2}, dst=None, **options)
    assert [result.status for result in report.results] == ["hang"]
    assert traces() == []


def test_a_checkpoint_that_rounds_says_so():
    def save(model, folder):
        torch.save(model.bfloat16().state_dict(), folder / "model.pt")

    def load(model, folder):
        model.load_state_dict(torch.load(folder / "model.pt"))

    with pytest.raises(AssertionError, match=r"all of 0\.weight on rank 0: rounded to bf16"):
        api.check_checkpoint(build, lambda *_: None, src={"dp": 1}, dst=None, save=save, load=load)


def test_a_pass_says_if_the_data_was_not_split():
    assert "along data got the same data" in str(api.check_model(**PLAIN | {"mesh": {"data": 2}}))


@pytest.mark.skipif(not os.environ.get("THOROUGH_TESTS"), reason="tox -e models runs it")
def test_a_caller_that_cannot_fork_sends_its_model(monkeypatch):
    monkeypatch.setattr("sbpcheck.backends.dtensor.DTensorBackend.survives_fork", lambda _: False)
    assert result_of().status == "pass"


def test_registered_models_are_run_and_shrunk(sbpcheck, tmp_path):
    module = """
        import torch, sbpcheck

        build, nothing = lambda: torch.nn.Linear(1, 1), lambda model, mesh: None
        batch, loss = torch.arange(4.0)[:, None], lambda model, x: model(x).mean()
        sbpcheck.register("m", sbpcheck.check_model, build, nothing, batch, loss, mesh={"dp": 4})
        sbpcheck.register("c", sbpcheck.check_checkpoint, build, nothing, src={"dp": 2}, dst=None)
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(module))
    sbpcheck.shrinks = True
    done = sbpcheck("run", "user/*", "--backend", "dtensor", "--import", "mine", cwd=tmp_path)
    assert sbpcheck.statuses() == {"user/m/mesh=dp:4": "wrong", "user/c/src=dp:2/dst=none": "pass"}
    assert "shrinks to user/m/mesh=dp:2" in done.stdout


class Table(nn.Module):
    """A cache that grows, as those of rotary embeddings do."""

    def __init__(self):
        super().__init__()
        self.length = 0
        self.register_buffer("table", torch.empty(0, 1), persistent=False)

    def forward(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), torch.arange(len(x) * 1.0)[:, None]
        return x + self.table[: len(x)]


def test_a_cache_may_grow_with_listed_batches():
    def parallelize(model, mesh):
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

    changes = {"build": lambda: build(Table()), "batch": [rows(5), rows(3)]}
    assert result_of(**changes, parallelize=parallelize).status == "pass"


def test_statistics_that_never_change_are_wrong_with_listed_batches():
    def parallelize(model, mesh):
        model[1].momentum = 0.0
        return ddp(model, mesh)

    changes = {"build": lambda: build(nn.BatchNorm1d(4)), "batch": [rows(4), rows(4, 1)]}
    result = result_of(**changes, parallelize=parallelize)
    assert (result.status, result.where) == ("wrong", "1.running_mean")


def test_a_rank_is_not_judged_on_the_modules_that_it_never_runs():
    def step(model, x):
        if torch.distributed.get_rank() == 1:
            model[0](x)
            return None
        (value := loss(model, x)).backward()
        return value

    changes = {"build": lambda: build(nn.BatchNorm1d(4)), "mesh": {"pp": 2}, "step": step}
    assert result_of(**changes, parallelize=lambda *_: None).status == "pass"


def test_gradients_may_be_in_main_grad():
    def step(model, x):
        (value := loss(model, x)).backward()
        for weight in model.parameters():
            weight.main_grad, weight.grad = weight.grad, None
        return value

    assert result_of(step=step).status == "pass"


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), Table())
    model[1].weight, model[2].table = model[0].weight, torch.ones(2, 1)
    return model


def assign(model, folder):
    model.load_state_dict(torch.load(folder / "model.pt"), assign=True)


def load_into_new_memory(model, folder):
    model[2].table.zero_()
    model.load_state_dict(torch.load(folder / "model.pt"))


@pytest.mark.parametrize(
    ("load", "where"), [(assign, "1.weight"), (load_into_new_memory, "2.table")]
)
def test_a_load_must_keep_ties_and_unsaved_buffers(load, where):
    def save(model, folder):
        torch.save(model.state_dict(), folder / "model.pt")

    options = {"src": {"dp": 1}, "dst": None, "save": save, "load": load, "raise_exception": False}
    (result,) = api.check_checkpoint(tied, lambda *_: None, **options).results
    assert (result.status, result.where) == ("wrong", where)
