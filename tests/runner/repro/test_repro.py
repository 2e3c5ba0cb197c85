"""Scripts that run with their framework alone, and end as their cases do."""

import importlib.util
import re
from contextlib import ExitStack
from functools import cache

import pytest
from check_repros import lint, run_alone

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos.descriptions import NoScriptError
from sbpcheck.ranks.messages import Try
from sbpcheck.ranks.session import Session
from sbpcheck.repro.reproducing import Effort, reproduce

NEEDS = {"dtensor": "torch", "jax": "jax", "planted_scripts:OwnRelu": "torch"}
SHORT_INDEX = "gather_along/2/f32:3x1:B/i64:2x1:S0/axis=1"
UNCLAMPED = "update_slice/2/f32:2:S0/f32:1:B/axis=0/start=2/traced=1"
THERE_AND_BACK = "cast/2/f32:4:S0/to=S0/mesh=2@2-3/+relu/+cast/to=S0/mesh=2"


@pytest.fixture(scope="module")
def session():
    with ExitStack() as stack:

        @cache
        def of(backend):
            if not importlib.util.find_spec(NEEDS[backend]):
                pytest.skip(f"it needs {NEEDS[backend]}")
            return stack.enter_context(Session(backend))

        yield of


def repro_of(session, name, mode, status, timeout=60):
    result = session.run(parse_id(name), mode)
    assert result.status == status, result.reason
    made = reproduce(session, result, Effort(timeout, shrink_seconds=0))
    assert lint(made.script) == ""
    assert "sbpcheck" not in made.script
    return made


# `reproduce` gives a script only once that has ended as the case did.
@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        (
            "mse/2/f32:3:S0/f32:3:B/reduction=mean/grad=B",
            "wrong",
            ["mse_loss gives wrong values when x is Shard(0), with uneven", "[1.0, 2.0, 3.0]"],
        ),
        (
            "mse/2/f32:2:B/f32:2:S0/reduction=mean/grad=B",
            "wrong",
            ["gets the gradient of x wrong (2 times too large)", "torch.autograd.grad(expected"],
        ),
        ("fill/2/f32:6:P/scalar=2/inplace=1", "wrong", ["x_summands = [torch.full_like(x"]),
        ("cast/2@1,0/f32:4:S0/to=S0/+cast/to=B", "wrong", ["from_local(", "permuted mesh"]),
        ("cast/2/f32:2x1:Pmax/to=B/data=nan", "wrong", ["torch.nan", 'Partial("max")']),
        ("add/2/i64:1:P/i64:0d:B", "wrong", ["assert actual.dtype == expected.dtype"]),
        ("squeeze/2/f32:0x2:S1", "wrong", ["shards that do not fit its layout"]),
        ("cast/2x2/f32:2:S0,S0/to=B,B/setup=flattened", "wrong", ["mesh._flatten("]),
        ("embedding/2/f32:2x1:S0/i64:4:B/data=index-too-large", "wrong", ["one device raises"]),
        ("randint/2/low=0/high=10/out=u8:20:S0", "wrong", ["shards start alike"]),
        ("all_reduce/2/f32:2x2:S0/groups=0,1/by=sum/data=strided", "wrong", ["with_gaps("]),
        ("sum/1/f32:2:B/keepdims=1/grad=S0", "error", ["The backward pass of torch.sum raises"]),
        ("max/2/f32:1:S0/axis=0", "diverged", ["on only some ranks"]),
        ("batch_norm/3/f64:2x4x1:Pmin/f64:4:Pmin/f64:4:B/grad=S1", "crash", ["with SIGFPE"]),
        ("checkpoint/2/f32:5:S0/to=B", "pass", ["dcp.load("]),
        ("cross_entropy/2/f32:4x6:S1/i64:4:B/reduction=mean/grad=B", "pass", ["loss_parallel()"]),
        ("cast/2x2/f32:5:S0,S0/to=SS0,S0/setup=async", "pass", ["split_factor=2", "async_op"]),
        ("gather/1/f32:4:B/i64:4:B/axis=0/data=index-too-large", "pass", ["except Exception"]),
        ("train/zero/loss=mean/steps=1", "wrong", ["def sharded_forward(", "return grads["]),
        ("train/global-norm/parallel=mp/optimizer=adam", "pass", ["norm.clip(", "square ="]),
        ("train/mixed-parallel/parallel=mp/steps=2/via=native", "pass", ["ColwiseParallel("]),
        (
            "train/pod/replicas=1/loss=sum/steps=1/via=native",
            "diverged",
            ["Schedule1F1B(", "DistributedDataParallel("],
        ),
    ],
)
def test_scripts_of_torch(session, name, status, words):
    script = repro_of(session("dtensor"), name, "eager", status).script
    assert [each for each in words if each not in " ".join(script.split())] == [], script


@pytest.mark.parametrize(
    ("name", "mode", "status", "words"),
    [
        ("astype/2/f32:2:P/dtype=i32", "explicit-eager", "wrong", ['P(unreduced={"x"})']),
        ("cast/2x2/f32:1:P,B/to=B,P", "explicit-jit", "crash", ["Process(target=main)"]),
        ("max/1/f32:1:P", "explicit-jit", "error", ["jnp.max raises ValueError"]),
        ("randint/2/low=0/high=1000/out=i64:0d:P", "explicit-jit", "wrong", ["x <= 999"]),
        ("cast/2/f32:1:P/to=B/setup=planner", "explicit-jit", "wrong", ["and GSPMD"]),
        (f"{THERE_AND_BACK}/grad=S0", "explicit-eager", "pass", ["stage(mesh2,"]),
        (
            "attention/2/f64:2x1x2x1:S0/f64:2x1x2x1:B/f64:2x1x2x1:B/scale=0.125",
            "auto-jit",
            "wrong",
            ["attention gives wrong values in float64, even on one device.", "# The right answer"],
        ),
        ("train/tied-weights/steps=1", "auto-jit", "pass", ["jax.value_and_grad("]),
    ],
)
def test_scripts_of_jax(session, name, mode, status, words):
    script = repro_of(session("jax"), name, mode, status).script
    assert [each for each in words if each not in " ".join(script.split())] == [], script


@pytest.mark.parametrize(
    ("backend", "name", "mode", "sharded", "whole"),
    [
        ("dtensor", SHORT_INDEX, "eager", "[Shard(0)]", "[Replicate()]"),
        ("jax", UNCLAMPED, "auto-jit", 'P("x")', "P()"),
    ],
)
def test_a_script_runs_alone_and_exits_with_0_without_the_fault(
    session, tmp_path, backend, name, mode, sharded, whole
):
    made = repro_of(session(backend), name, mode, "wrong")
    assert len(made.script.splitlines()) < 35
    assert made.difference[0].startswith("got: ")
    alone = run_alone(made.script, tmp_path)
    assert (alone.code, "Mismatch" in alone.output) == (1, True), alone.output
    mended = Try(made.script.replace(sharded, whole), seconds=120, fresh=False)
    assert session(backend).ranks.try_script(mended).code == 0


@pytest.mark.parametrize(
    "name",
    [
        "attention/2/f32:1x2x2x2:B/f32:1x2x2x2:S2/f32:1x2x2x2:S2/scale=0.125",
        "nll/2/f32:2x3:P/i64:2:B/reduction=mean",
    ],
)
def test_a_script_of_jax_has_the_calls_after_the_one_that_raises(session, name):
    script = repro_of(session("jax"), name, "explicit-jit", "error").script
    mended = Try(re.sub(r"(?m)^dist_(\w+) = .*$", r"dist_\1 = \1", script), 120, fresh=False)
    tried = session("jax").ranks.try_script(mended)
    assert tried.code == 0, script + tried.output


def test_a_script_ends_by_itself_on_a_hang(session):
    dtensor = session("dtensor")
    dtensor.configure((), 1)
    made = repro_of(dtensor, "reshape/1/f32:0x3:B/shape=0", "eager", "hang", timeout=1)
    dtensor.configure((), None)
    assert any(line.startswith("Timeout") for line in made.output)
    assert not any("sbpcheck" in line for line in made.output)


def test_a_script_does_not_pass_for_an_override(session):
    own = session("planted_scripts:OwnRelu")
    with pytest.raises(NoScriptError, match="OwnRelu overrides relu"):
        repro_of(own, "relu/2/f32:4:S0", "eager", "wrong")
    assert "x.sqrt()" in repro_of(own, "sqrt/2/f32:4:S0", "eager", "pass").script


def test_each_group_of_a_jax_run_has_its_script_whatever_its_ranks(sbpcheck, session):
    session("jax")
    names = ["max/1/f32:1:P", "fill/2/f32:2:P/scalar=2", "cast/2x3/f32:6:S0,S0/to=P,P"]
    sbpcheck("run", *names, "--backend", "jax", "--mode", "explicit-jit", "--expect", "none")
    scripts = {group["id"]: group["script"] for group in sbpcheck.results()["groups"]}
    for name, devices in zip(names, (1, 2, 6), strict=True):
        assert f'"jax_num_cpu_devices", {devices})' in scripts[name]


@pytest.mark.parametrize("command", ["repro", "issue"])
@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["cast/2/f32:4:S0/to=B"], 3, "backend sim writes no scripts"),
        (["cast/2/f32:4:S0"], 2, "needs to="),
        (["cast/2/f32:4:S0/to=B", "--mode", "jit"], 2, "has no mode"),
    ],
)
def test_where_there_is_no_script(sbpcheck, command, arguments, code, words):
    done = sbpcheck(command, *arguments)
    assert (done.returncode, done.stdout, words in done.stderr) == (code, "", True)
