"""The Paddle adapter. Only its host process imports Paddle, in a network of its own."""

import importlib.util

import pytest

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("paddle") is None, reason="paddle is not installed"
)

SPY = '''
from dataclasses import replace

from sbpcheck.backends.isolation import enter_private_network

enter_private_network()

from sbpcheck.backends import Meeting, UnsupportedError
from sbpcheck.backends.paddle import PaddleBackend
from sbpcheck.backends.paddle.translation import from_placements, paddle


class Spy(PaddleBackend):
    """Its `mul` returns its input, and its other ops tell what they see."""

    def ops(self):
        telling = {"astype": self.strides, "sum": self.meet, "mean": self.nest}
        return {"mul": lambda x, scalar: x, **telling}

    def strides(self, x, dtype):
        raise UnsupportedError(str(x._local_value().strides))

    def meet(self, x):
        self.world = replace(self.world, meeting=Meeting("127.0.0.1", 0, "127.0.0.1"))
        self.start()

    def nest(self, x):
        shard = paddle.distributed.Shard
        inner_first = [shard(0, shard_order=1), shard(0, shard_order=0)]
        unsayable = [inner_first, [shard(0, split_factor=2)]]
        raise UnsupportedError(str(list(map(from_placements, [x.placements, *unsayable]))))
'''


@pytest.fixture(scope="module")
def run():
    with Session("paddle") as session:
        yield lambda name: session.run(parse_id(name), "eager")


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spy")
    (folder / "paddle_spy.py").write_text(SPY)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        with Session("paddle_spy:Spy") as session:
            yield lambda name: session.run(parse_id(name), "eager")


@pytest.mark.parametrize(
    "placed",
    [
        "2/f32:0d:P",
        "2/bf16:5x7:S1",
        "2/f32:0x3:S1",
        "2/f64:5x7:Pmax/data=strided",
        "2/f16:5x7:S0/data=transposed",
        "4/i8:3x2:S0",
        "2x2/f32:7:S0,S0",
        "2@2-3/f32:5:S0",
        "2@2-3/f32:0d:Pavg",
    ],
)
def test_an_input_is_read_back_as_it_was_given(spy, placed):
    mesh, tensor, *data = placed.split("/")
    result = spy("/".join(["mul", mesh, tensor, "scalar=1", *data]))
    assert result.status == "pass", result.reason


def test_an_input_keeps_its_strides(spy):
    assert spy("astype/1/f32:4x6:B/dtype=f64").reason == "[6, 1]"
    assert spy("astype/1/f32:4x6:B/dtype=f64/data=transposed").reason == "[1, 4]"


def test_only_a_plain_nesting_is_read_as_a_layout(spy):
    assert spy("mean/2x2/f32:8:S0,S0").reason == "[Layout.parse('S0,S0'), None, None]"


def test_several_hosts_are_refused(spy):
    assert "one host" in spy("sum/1/f32:4:B").reason


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("cast/2/f32:4x6:P/to=S0", "unsupported", "CReduceScatterOp"),
        ("cast/2/f32:4x6:S0/to=S1", "unsupported", "all_to_all"),
        ("relu/2/i16:4x6:S0", "unsupported", "kernel `relu`"),
        ("conv2d/2/f32:4x6x4x6:S1/f32:6x6x3x3:B", "unsupported", "filter channel"),
        # Of the same classes of error, but failed checks inside Paddle.
        ("cast/2/f32:5x7:S0/to=S1", "error", "ReshapeOp"),
        ("mean/2x3/f32:0x3:P,Pavg/keepdims=1/grad=S1,P/data=positive", "error", "Unimplemented"),
        # The check is that of `one_hot`, which only Paddle called.
        (
            "cross_entropy/2/f32:8x10:S1/i64:8:B/reduction=sum/smoothing=0.1/data=ignored",
            "error",
            "Illegal index value",
        ),
    ],
)
def test_only_deliberate_refusals_are_unsupported(run, name, status, words):
    result = run(name)
    assert (result.status, words in result.reason) == (status, True), result.reason


@pytest.mark.parametrize(
    "name",
    [
        "cast/2/f32:4x6:S0/to=B/gradto=P/grad=B",
        "max/2/f32:4x6:S0/axis=0/grad=B/data=ties",
        "randint/2/low=0/high=10/out=i64:48x60:S0",
    ],
)
def test_forced_layouts_shared_gradients_and_seeds_are_passed_on(run, name):
    result = run(name)
    assert result.status == "pass", result.reason
