"""The OneFlow adapter. Only its host process imports OneFlow, in a network of its own."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

from sbpcheck.oracle import TokenLoader
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.loader.files import write_tokens
from sbpcheck.ranks.session import Session

INSTALLED = importlib.util.find_spec("oneflow") is not None
needs_oneflow = pytest.mark.skipif(not INSTALLED, reason="oneflow is not installed")

SPY = '''
import ctypes

from sbpcheck.backends.isolation import enter_private_network

enter_private_network()

from sbpcheck.backends import UnsupportedError
from sbpcheck.backends.oneflow import OneFlowBackend, loading


class Spy(OneFlowBackend):
    """Its `gelu` says how it is run, its `relu` is off by one, and its `softmax` cheats."""

    def ops(self):
        own = {"gelu": self.tell, "relu": lambda x: x.relu() + 1, "softmax": self.eager}
        return {**super().ops(), **own}

    def tell(self, x, approximate):
        library = ctypes.CDLL(loading.flow._oneflow_internal.__file__)
        raise UnsupportedError(f"lazy={x.is_lazy} forked={library[loading._IS_FORKED]() & 1}")

    def place(self, tensor):
        self.placed = super().place(tensor)
        return self.placed

    def eager(self, x, axis):
        return self.placed
'''

READER = """
import json, sys
from sbpcheck.backends.isolation import enter_private_network

enter_private_network()

import oneflow as flow

prefix, length, samples, batch, splits = json.loads(sys.argv[1])
found = []
for sizes, index in splits:
    reader = flow.nn.GPTIndexedBinDataReader(
        prefix, length, samples, batch, shuffle=False, split_sizes=sizes, split_index=index
    )
    found.append([reader().tolist() for _ in range(samples // batch)])
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def run():
    with Session("oneflow") as session:
        yield lambda name, mode: session.run(parse_id(name), mode)


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spy")
    (folder / "oneflow_spy.py").write_text(SPY)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        with Session("oneflow_spy:Spy") as session:
            yield lambda name, mode: session.run(parse_id(name), mode)


@pytest.mark.skipif(INSTALLED, reason="oneflow is installed")
def test_without_oneflow_the_import_names_it():
    command = [sys.executable, "-c", "import sbpcheck.backends.oneflow"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stderr.splitlines()[-1] == "ModuleNotFoundError: No module named 'oneflow'"


@needs_oneflow
@pytest.mark.parametrize(("mode", "lazy"), [("eager", False), ("graph", True)])
def test_a_mode_runs_as_it_says_and_as_if_not_forked(spy, mode, lazy):
    assert spy("gelu/2/f32:4:S0/approximate=none", mode).reason == f"lazy={lazy} forked=0"


@needs_oneflow
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_planted_fault_turns_red(spy, mode):
    assert spy("relu/2/f32:4:S0", mode).status == "wrong"


@needs_oneflow
def test_a_result_that_the_graph_did_not_compute_is_an_error(spy):
    result = spy("softmax/2/f32:4:B/axis=0", "graph")
    assert result.status == "error"
    assert "computed eagerly" in result.reason


@needs_oneflow
@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("eager", "cast/2/bf16:5x7:S0/to=S0/data=nan"),
        ("eager", "cast/2/f32:5x7:B/to=B/grad=P"),
        ("eager", "cast/2/f32:5x7:S0/to=S1/gradto=P/grad=B"),
        ("eager", "randint/2/low=0/high=10/out=i64:48x60:S0/generator=1"),
        ("eager", "cast/2x2/f32:5x7:S0,P/to=P,S1/data=transposed"),
        ("eager", "cast/2/f32:5x7:S0/to=P/mesh=2@2-3/grad=S1"),
        ("graph", "cast/2/f32:5x7:P/to=S1"),
        ("graph", "matmul/2/f32:4x6:S0/f32:6x2:B/grad=S0"),
        ("eager", "train/zero/ranks=1/half=0/clip=0.25/via=native"),
        ("eager", "train/mixed-parallel/parallel=dp-mp/clip=0.25/via=native"),
        ("eager", "train/mixed-parallel/parallel=dp-pp/accumulate=3/via=native/data=ignored"),
        ("eager", "data/gpt-loader/split=1,1,1"),
        ("graph", "data/gpt-loader/mesh=2x2/layout=S0,S0"),
        ("eager", "data/gpt-loader/mesh=1/layout=B/shuffle=1"),
    ],
)
def test_passes(run, mode, name):
    result = run(name, mode)
    assert (result.status, result.indirect) == ("pass", False), result.reason


@needs_oneflow
@pytest.mark.parametrize(
    ("mode", "name", "reason"),
    [
        ("eager", "cast/2/f32:4:Pmax/to=B", "only partial is the sum"),
        ("eager", "cast/2/i16:4:S0/to=B", "no i16"),
        ("eager", "cast/2/f32:1:B/to=S0", "more parts than its length"),
        ("eager", "cast/2@1,0/f32:4:S0/to=B", "sorts its ranks"),
        ("eager", "relu/2/bf16:4:S0", "no CPU kernel of relu"),
        ("eager", "relu/2/f32:4:P/inplace=1", "in place"),
        ("eager", "randint/2/low=0/high=9/out=i64:4:P", "draws no partial"),
        ("graph", "relu/2/f64:4:S0/grad=S0", "takes f32"),
        ("graph", "cast/2/f32:4:S0/to=B/gradto=B/grad=B", "in its own layout"),
        ("eager", "train/zero/via=native", "AMP leaves every op on cpu in f32"),
        ("eager", "train/mixed-parallel/dtype=f64/via=native", "take f32 only"),
        ("eager", "train/grouped-batch-norm/ranks=2/via=native", "needs GPUs"),
        ("eager", "data/gpt-loader/resume=1", "no way to resume"),
    ],
)
def test_a_refusal_has_its_reason(run, mode, name, reason):
    result = run(name, mode)
    assert result.status == "unsupported"
    assert reason in result.reason


@needs_oneflow
def test_the_oracles_loader_gives_the_batches_of_oneflows_reader(tmp_path):
    prefix, random = str(tmp_path / "tokens"), np.random.default_rng(0)
    sequences = [random.integers(0, 2**16, length) for length in random.integers(1, 41, 300)]
    write_tokens(prefix, sequences, np.dtype(np.uint16))
    # 200 samples of 16 take less than an epoch of the largest split, and many of the smallest.
    splits = [(sizes, index) for sizes in ((3, 3, 2), (90, 7, 3)) for index in range(3)]
    command = [sys.executable, "-c", READER, json.dumps([prefix, 16, 200, 8, splits])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr[-2000:]

    def batches(rounding):
        loaders = (
            TokenLoader(prefix, 16, 200, 8, split_sizes=sizes, split_index=index, rounding=rounding)
            for sizes, index in splits
        )
        return [[whole.tolist() for (whole,) in loader] for loader in loaders]

    read = json.loads(done.stdout.splitlines()[-1])
    assert read == batches("counts")
    assert read != batches("boundaries")
