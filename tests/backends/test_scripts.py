"""What the adapters share for writing scripts."""

import importlib

import numpy as np
import pytest

from sbpcheck.backends.scripts.literals import Arrays
from sbpcheck.backends.scripts.transcription import Dialect, Transcript
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos import formulas
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.tensors.dtypes import DTYPES, parse_dtype, same
from sbpcheck.oracle.tensors.sharding import combine

NUMPY = Arrays("np", "array", "astype", ())
ADAPTER = """
import numpy as xp

def centred(x: xp.ndarray | None, axis):
    if x.ndim == 1:
        return -x
    doubled = 2 * x[..., ::1]
    xp.sum(x)
    return doubled - xp.mean(doubled, axis % x.ndim, dtype=None, keepdims=True)
"""


def test_a_transcript_has_just_the_calls_that_the_source_makes(tmp_path, monkeypatch):
    (tmp_path / "some_adapter.py").write_text(ADAPTER)
    monkeypatch.syspath_prepend(tmp_path)
    is_array = lambda value: isinstance(value, np.ndarray | np.generic)  # noqa: E731
    transcript = Transcript(Dialect("numpy", {"numpy": "np"}, is_array, lambda _: None))
    centred = transcript.load(importlib.import_module("some_adapter")).centred
    assert transcript.lines("y", centred(transcript.term(np.ones(2), "x"), 0)) == ["y = -x"]
    assert transcript.lines("y", centred(transcript.term(np.ones((2, 2)), "x"), -1)) == [
        "t2 = 2 * x[..., ::1]",
        "y = t2 - np.mean(t2, 1, keepdims=True)",
    ]


def read_back(x):
    class Names:
        def __getattr__(self, name):
            return x.dtype if name == x.dtype.name else getattr(np, name)

    made = {"np": Names()}
    exec(source := NUMPY.assignment("x", x), made)
    assert max(map(len, source.splitlines())) <= 100
    return made["x"], source


@pytest.mark.parametrize("name", DTYPES)
def test_written_arrays_are_exact(name):
    dtype = parse_dtype(name)
    raw = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 400 * dtype.itemsize)
    array = raw.astype(np.uint8).view(dtype).reshape(-1, 4)
    with np.errstate(invalid="ignore"):
        back, _ = read_back(array)
    assert back.dtype == dtype
    assert same(back, array)


@pytest.mark.parametrize("make", [formulas.counting, formulas.cycling, formulas.uniform])
def test_a_long_round_array_takes_one_line(make):
    array = make((10, 9), np.dtype(np.float32), 2)
    back, source = read_back(array)
    assert same(back, array)
    assert "\n" not in source


@pytest.mark.parametrize("layout", ["P,S0", "P,P", "Pavg,P", "Pmax,B", "S1,Pmin"])
@pytest.mark.parametrize("data", ["", "/data=nan", "/data=inf"])
def test_round_summands_reduce_to_their_value(layout, data):
    case = parse_id(f"cast/2x3/f32:5x4:{layout}/to=B,B{data}")
    feeds = list(case.rounder_feeds(make_feed(case, "chunk")))
    assert feeds[0].values[0].ravel().tolist() == list(range(1, 21))
    for feed in feeds:
        assert same(combine(feed.tensors[0], "chunk"), feed.values[0])


@pytest.mark.parametrize(
    ("error", "got", "tolerance"),
    [(0, 2.0, (1e-6, 1e-5)), (1e-3, 2.0, (2e-3, 2e-3)), (1e-12, 1 + 1e-8, (2e-12, 2e-12))],
)
def test_a_tolerance_lets_right_results_through_and_not_the_wrong_one(error, got, tolerance):
    answer = Answer("result 0", None, np.ones(1), np.array([error]), np.array([got]))
    assert answer.tolerance((1e-6, 1e-5)) == tolerance
