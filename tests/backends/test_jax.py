"""The JAX adapter on CPU devices. Its client starts in workers only, as this process forks."""

from contextlib import ExitStack

import pytest
from folders import PLANTED

from sbpcheck.backends import UnsupportedError, World
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

jax = pytest.importorskip("jax", minversion="0.10")

from sbpcheck.backends.jax import JaxBackend, devices, refusals  # noqa: E402
from sbpcheck.backends.jax.calls import CALLS  # noqa: E402

MODES = JaxBackend.modes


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
        ("auto-jit", "cast/2/f32:4:S0/to=P", "Auto axes have no partial layouts"),
        ("auto-jit", "cast/2/f32:4:S0/to=B/mesh=2@1,0", "a jit runs on one mesh"),
        ("auto-jit", "randint/2/low=0/high=9/out=f32:4:S0", "only accepts integer dtypes"),
    ],
)
def test_a_refusal_has_its_reason(run, mode, name, reason):
    result = run(name, mode)
    assert result.status == "unsupported"
    assert reason in result.reason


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
