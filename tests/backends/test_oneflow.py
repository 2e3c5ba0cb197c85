"""The OneFlow adapter. Only its ranks import OneFlow, in a network of its own."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import wait_until
from folders import ROOT

from sbpcheck.backends.isolation import OPT_OUT
from sbpcheck.oracle import TokenLoader
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.loader.files import write_tokens
from sbpcheck.ranks.session import Session

INSTALLED = importlib.util.find_spec("oneflow") is not None
needs_oneflow = pytest.mark.skipif(not INSTALLED, reason="oneflow is not installed")
LAUNCHER = ROOT / "backends" / "oneflow" / "launcher.py"

SPY = '''
import json, os, time
from pathlib import Path

from sbpcheck.backends import UnsupportedError
from sbpcheck.backends.oneflow import OneFlowBackend


class Spy(OneFlowBackend):
    """`gelu` says how it is run, `relu` is off by one, `softmax` cheats, and `sqrt` hangs."""

    def ops(self):
        own = {"gelu": self.tell, "relu": lambda x: x.relu() + 1, "softmax": self.eager}
        return {**super().ops(), **own, "sqrt": self.hang}

    def tell(self, x, approximate):
        import oneflow as flow

        parent = Path(f"/proc/{os.getppid()}/maps").read_text()
        facts = {
            "lazy": x.is_lazy,
            "own rank": (flow.env.get_rank(),) == self.world.ranks,
            "loaded before the fork": "_oneflow_internal" in parent,
            "network": os.readlink("/proc/self/ns/net"),
        }
        raise UnsupportedError(json.dumps(facts))

    def hang(self, x):
        Path(f"hanging-{os.getsid(0)}").touch()
        time.sleep(600)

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


def living(session):
    """The processes of a Unix session, zombies aside."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, sid, *_ = path.read_text().rpartition(")")[2].split()
            if int(sid) == session and state != "Z":
                found.append(path.parent.name)
    return found


@pytest.mark.skipif(INSTALLED, reason="oneflow is installed")
def test_without_oneflow_a_run_says_so_in_one_line(sbpcheck):
    done = sbpcheck("run", "relu/2/f32:4:S0", "--backend", "oneflow")
    assert done.returncode == 3
    (line,) = done.stderr.splitlines()
    assert "needs oneflow, which is not installed" in line


@pytest.mark.parametrize(("end", "code"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_launcher_ends_the_other_copies_only_if_one_fails(tmp_path, end, code):
    others = "exec sleep 600" if code else "sleep 0.2; echo done"
    script = f"if mkdir first; then {end}; fi; {others}"
    command = [sys.executable, "-I", LAUNCHER, "3", "/bin/sh", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.split()) == (code, [] if code else ["done", "done"])


@needs_oneflow
@pytest.mark.parametrize(("mode", "lazy"), [("eager", False), ("graph", True)])
def test_a_rank_imports_oneflow_itself_in_a_private_network(spy, mode, lazy):
    facts = json.loads(spy("gelu/2/f32:4:S0/approximate=none", mode).reason)
    assert facts.pop("network") != os.readlink("/proc/self/ns/net") or os.getenv(OPT_OUT) == "1"
    assert facts == {"lazy": lazy, "own rank": True, "loaded before the fork": False}


@needs_oneflow
def test_an_import_of_oneflow_before_the_ranks_start_is_refused(sbpcheck, tmp_path):
    # A stand-in, as the real import would listen in this network.
    (tmp_path / "early.py").write_text(SPY + "\nimport sys\nsys.modules['oneflow'] = sys\n")
    done = sbpcheck("run", "relu/2/f32:4:S0", "--backend", "early:Spy", cwd=tmp_path)
    assert done.returncode == 3
    assert "import it inside the adapter's methods" in done.stderr


@needs_oneflow
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL], ids=lambda end: end.name)
def test_no_process_outlives_a_run_that_is_ended(sbpcheck, tmp_path, end):
    (tmp_path / "hanging.py").write_text(SPY)
    arguments = ["sqrt/2/f32:4:S0", "--backend", "hanging:Spy", "--timeout", 600]
    with sbpcheck.start("run", *arguments, cwd=tmp_path) as runner:
        try:
            wait_until(lambda: any(tmp_path.glob("hanging-*")))
            session = int(next(tmp_path.glob("hanging-*")).name.partition("-")[2])
            assert living(session)
        finally:
            runner.send_signal(end)
        runner.communicate(timeout=60)
    wait_until(lambda: not living(session), 10)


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
def test_ranks_that_wait_for_one_that_raised_are_not_blamed_for_a_crash(run):
    """They would abort if they saw rank 0 go while they are being stopped."""
    assert run("cast/2x2/f32:5x7:S0,B/to=B,P", "graph").status == "diverged"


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
