"""The JAX adapter on CPU devices. Its client starts in workers only, as this process forks."""

import importlib.util
import sys
from contextlib import ExitStack
from itertools import permutations

import pytest
from folders import PLANTED

from sbpcheck.backends import UnsupportedError, World
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

jax = pytest.importorskip("jax", minversion="0.10")

from sbpcheck.backends.jax import (  # noqa: E402
    JaxBackend,
    caches,
    checkpoints,
    devices,
    refusals,
    setups,
    translation,
)
from sbpcheck.backends.jax.calls import CALLS  # noqa: E402

MODES = JaxBackend.modes
THERE_AND_BACK = "cast/2/f32:4:S0/to=S0/mesh=2@2-3/+relu/+cast/to=S0/mesh=2"


class Spy(JaxBackend):
    """Its `slice` and `mul` say what JAX gave them, and its `relu` loses the last row."""

    def start(self):
        super().start()
        CALLS["slice"] = lambda x, start, **_: self.tell(x, start)
        CALLS["mul"] = lambda x, scalar: self.tell(x, scalar)
        CALLS["relu"] = lambda x: jax.nn.relu(x) * (jax.numpy.arange(len(x)) < len(x) - 1)

    def tell(self, x, argument):
        (axes,) = jax.typeof(x).sharding.mesh.axis_types
        raise UnsupportedError(f"{axes.name} {self.kind(x)} {self.kind(argument)}")

    def kind(self, value):
        if isinstance(value, jax.core.Tracer):
            return "tracer"
        return "array" if isinstance(value, jax.Array) else "constant"


class Overrider(JaxBackend):
    """Its ops and its `forward` need JAX's own values. Its `div` names the partitioner."""

    def ops(self):
        own = super().ops()
        return {
            **own,
            "relu": lambda x: jax.numpy.maximum(x, jax.numpy.zeros(x.shape, x.dtype)),
            "mul": lambda x, **given: own["mul"](x, **given).astype(x.dtype),
            "cast": lambda x, to, **given: own["cast"](x + 0, to=to, **given) + 0,
            "sqrt": self.unsummed_derivative,
            "div": self.partitioner,
        }

    def forward(self, program, inputs):
        return super().forward(lambda given: [y.reshape(y.shape) for y in program(given)], inputs)

    def unsummed_derivative(self, x):
        root = jax.custom_jvp(jax.numpy.sqrt)
        unreduced = jax.P(unreduced={"axis0"})
        root.defjvps(lambda tangent, _, x: tangent * jax.numpy.sqrt(jax.reshard(x, unreduced)))
        return root(x)

    def partitioner(self, x, y):
        text = jax.jit(jax.numpy.divide).lower(x, y).as_text()
        raise UnsupportedError("Shardy" if "sdy.sharding" in text else "GSPMD")


class Forgetful(JaxBackend):
    """It may keep one compilation. Its `relu` says how often JAX's caches have been cleared."""

    def start(self):
        super().start()
        clearings = []
        caches._MOST_COMPILATIONS, jax.clear_caches = 1, lambda: clearings.append(1)

        def relu(x):
            raise UnsupportedError(f"cleared {len(clearings)} times")

        CALLS["relu"] = relu


def running(backend):
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).syspath_prepend(PLANTED)
        session = stack.enter_context(Session(backend))
        yield lambda name, mode: session.run(parse_id(name), mode)


@pytest.fixture(scope="module")
def run():
    yield from running("jax")


@pytest.fixture(scope="module")
def spy():
    yield from running("test_jax:Spy")


@pytest.fixture(scope="module")
def overrider():
    yield from running("test_jax:Overrider")


@pytest.mark.parametrize("mode", MODES)
def test_an_override_gets_arrays(overrider, mode):
    for name in (
        "relu/2/f32:4:S0/+mul/scalar=3/traced=1/+cast/to=B/grad=B",
        "randint/2/low=0/high=10/out=i64:48x60:S0/+relu",
        "cast/2/f32:4:S0/to=B",
    ):
        result = overrider(name, mode)
        assert (result.status, result.indirect) == ("pass", False), result.reason
    assert "does not take inplace=" in overrider("relu/2/f32:4:S0/inplace=1", mode).reason


def test_caches_are_cleared_only_after_compilations():
    for run in running("test_jax:Forgetful"):
        assert run("relu/2/f32:4:S0", "auto-jit").reason == "cleared 0 times"
        for size in (2, 4, 6):
            assert run(f"mul/2/f32:{size}:S0/scalar=3", "auto-jit").status == "pass"
        assert run("relu/2/f32:4:S0", "auto-jit").reason == "cleared 1 times"


def test_the_other_partitioner_lasts_for_one_case(overrider):
    name = "div/2/f32:4:S0/f32:4:S0"
    seen = [overrider(name + part, "auto-eager").reason for part in ("", "/setup=planner", "")]
    assert seen == ["Shardy", "GSPMD", "Shardy"]


def test_a_setup_that_the_version_lacks_is_unsupported(monkeypatch):
    monkeypatch.setitem(setups.OPTIONS, "planner", "jax_no_such_option")
    with pytest.raises(UnsupportedError, match="has no option"), setups.set_up("planner"):
        pass


@pytest.mark.parametrize("mode", ["explicit-eager", "explicit-jit"])
def test_what_only_a_derivative_is_refused_is_an_error(overrider, mode):
    result = overrider("sqrt/2/f32:4:B/grad=B", mode)
    assert (result.status, "rule for sqrt" in result.reason) == ("error", True), result.reason


def test_checkpoints_go_through_orbax(run):
    if not importlib.util.find_spec("orbax"):
        pytest.skip("it needs orbax-checkpoint")
    for name in ("checkpoint/2x2/bf16:4x8:SS0,S0/to=S1/mesh=2", "checkpoint/4/f32:4x8:S0/to=S1"):
        assert run(name, "explicit-eager").status == "pass"
    assert "zero size" in run("checkpoint/4/f32:0x3:B/to=B", "explicit-eager").reason


def test_without_orbax_a_checkpoint_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "orbax", None)
    with pytest.raises(UnsupportedError, match="pip install orbax-checkpoint"):
        checkpoints.check_installed()


def test_each_nesting_is_read_as_its_layout_if_it_has_one():
    mesh = jax.sharding.AbstractMesh((2, 2, 2), ("axis0", "axis1", "axis2"))
    read = []
    for names in permutations(mesh.axis_names):
        layout = translation.from_sharding(jax.NamedSharding(mesh, jax.P(names)), 1)
        assert layout is None or translation.to_spec(layout) == jax.P(names)
        read.append(layout and str(layout))
    assert read == ["S0,S0,S0", "S0,SS0,S0", None, "SS0,S0,S0", None, "SS0,SS0,S0"]


@pytest.mark.parametrize(
    ("mode", "plain", "traced"),
    [
        ("explicit-eager", "Explicit array constant", "Explicit array array"),
        ("explicit-jit", "Explicit tracer constant", "Explicit tracer tracer"),
        ("auto-eager", "Auto array constant", "Auto array array"),
        ("auto-jit", "Auto tracer constant", "Auto tracer tracer"),
    ],
)
def test_a_mode_has_its_axes_and_traces_what_it_says(spy, mode, plain, traced):
    for name in ("slice/2/f32:4:S0/axis=0/start=1/size=2", "mul/2/f32:4:S0/scalar=3"):
        assert spy(name, mode).reason == plain
        assert spy(f"{name}/traced=1", mode).reason == traced


@pytest.mark.parametrize("mode", MODES)
def test_a_planted_fault_turns_red(spy, mode):
    result = spy("relu/2/f32:4:S0/data=positive", mode)
    assert result.status == "wrong"
    assert "rank 1" in result.reason


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("explicit-jit", "cast/2x2/bf16:4x4:S0,P/to=B,S1/data=transposed"),
        ("explicit-jit", "matmul/2x2/f32:4x6:S0,S1/f32:6x2:B,S0/grad=S0,B"),
        ("explicit-jit", "gather/2x2/f64:4x6:S0,S1/i32:8:B,S0/axis=0"),
        ("explicit-jit", "reshape/2x2/i64:4x6:S0,S1/shape=6x4"),
        ("explicit-eager", "cast/2/f32:4x6:S0/to=S1/mesh=2@2-3/grad=S1"),
        ("auto-eager", "cast/2x2/f32:4x4:S0,S1/to=S0/mesh=4@3,2,1,0"),
        ("auto-jit", "cast/2@2-3/f32:4x6:S0/to=B/gradto=S1/grad=S0"),
        ("auto-jit", "cast/1x2/f32:4x6:B,S0/to=S1,B"),
        ("auto-jit", "randint/2/low=0/high=10/out=i64:48x60:S0/generator=1"),
        ("auto-jit", "cast/2x1/f32:4x4:S0,S1/to=S1,S0/setup=planner"),
        ("auto-jit", "matmul/2x2/f32:4:S0,S0/f32:4:SS0,S0"),
        ("auto-eager", "cast/2x2/f32:4:S0,S0/to=SS0,S0/grad=SS0,S0"),
        ("explicit-eager", "transpose/2x2/f32:4x2:SS0,S0"),
        ("explicit-jit", "cast/2x1x2/f32:4x2:SS0,B,S0/to=S1,S0,P"),
        # It starts and ends on one mesh, and the derivative of relu makes an array on the other.
        ("explicit-eager", f"{THERE_AND_BACK}/grad=S0"),
    ],
)
def test_passes(run, mode, name):
    result = run(name, mode)
    assert (result.status, result.indirect) == ("pass", False), result.reason


@pytest.mark.parametrize(
    ("mode", "name", "reason"),
    [
        ("explicit-jit", "cast/2/f32:4:Pmax/to=B", "no Pavg, Pmax or Pmin"),
        ("explicit-jit", "add/2/f32:4:P/f32:4:B", "lhs is unreduced while rhs is not"),
        ("explicit-jit", "relu/2/f32:4:P", "unreduced rule for max is not implemented"),
        ("explicit-jit", "relu/2/f32:4:S0/grad=B", "for argument to VJP function"),
        ("explicit-jit", "relu/2/f32:4:S0/inplace=1", "immutable"),
        ("explicit-eager", "relu/2/f32:4:P/grad=B", "unreduced rule for max is not implemented"),
        ("explicit-jit", "cast/2/f32:4:S0/to=B/gradto=B/grad=B", "Custom VJP bwd rule"),
        ("explicit-jit", "cast/2/f32:4:S0/to=B/setup=async", "no setup=async"),
        ("auto-jit", "cast/2/f32:4:S0/to=P", "Auto axes have no partial layouts"),
        ("auto-jit", "cast/2/f32:4:S0/to=B/mesh=2@1,0", "a jit runs on one mesh"),
        ("auto-jit", "randint/2/low=0/high=9/out=f32:4:S0", "only accepts integer dtypes"),
    ],
)
def test_a_refusal_has_its_reason(run, mode, name, reason):
    result = run(name, mode)
    assert result.status == "unsupported"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("mode", "name", "words"),
    [
        ("explicit-jit", "argmax/1/f32:2x2:S1", "This reshape is not supported"),
        ("explicit-jit", "attention/1/f32:1x1x1x1:B/f32:1x1x1x1:S2/f32:1x1x1x1:S2", "ambiguous"),
        ("auto-jit", "attention/1/f16:1x1x1x1:B/f16:1x1x1x1:B/f16:1x1x1x1:B", "The precision"),
        ("explicit-eager", "fill/2/f32:1:P/scalar=2", "device_indices_map"),
    ],
)
def test_what_only_jax_asked_for_is_an_error(run, mode, name, words):
    result = run(name, mode)
    assert (result.status, words in result.reason) == ("error", True), result.reason


def test_a_type_error_is_no_refusal_in_the_backward_pass():
    def reject(_):
        raise type("ShardingTypeError", (Exception,), {})("add got incompatible shardings")

    with pytest.raises(Exception, match="incompatible") as forward:
        reject(None)
    with pytest.raises(Exception, match="incompatible") as backward:
        refusals.pulled_back(reject, None)
    assert refusals.refusal(forward.value) == "add got incompatible shardings"
    assert refusals.refusal(backward.value) is None
    assert refusals.refusal(NotImplementedError()) is None


def test_ranks_cannot_share_a_gpu(tmp_path):
    with pytest.raises(UnsupportedError, match="drop --share-gpus"):
        devices.start_client(World(2, (0, 1), "cuda", "auto-jit", tmp_path, (0, 0), True))
