"""Scripts run with their framework and numpy alone."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

from sbpcheck.backends.transcription import Dialect, Transcript, array_literal
from sbpcheck.oracle.tensors.dtypes import DTYPES, parse_dtype

NEEDS = {"dtensor": "torch", "jax": "jax"}


@pytest.mark.parametrize(
    ("backend", "name", "options", "code", "words"),
    [
        ("dtensor", "gather_along/2/f32:4x2:S0/i64:2x2:S0/axis=1", [], 1, "got"),
        ("dtensor", "reshape/2/f32:0x3:S1/shape=0", ["--timeout", "8"], 1, "got no answer"),
        ("dtensor", "cross_entropy/2/f32:4x6:S1/i64:4:B/reduction=mean/grad=B", [], 0, "got"),
        ("dtensor", "gather/1/f32:4:B/i64:4:B/axis=0/data=index-too-large", [], 0, "IndexError"),
        # With no mode, it is written for the one that fails.
        ("jax", "update_slice/2/f32:2:S0/f32:1:B/axis=0/start=2/traced=1", [], 1, "got"),
        ("jax", "cast/2x2/f32:4:P,B/to=B,P", ["--mode", "explicit-jit"], 1, "got no answer"),
        ("jax", "randint/2/low=0/high=1000/out=i64:0d:P", ["--mode", "explicit-jit"], 1, "got"),
        ("jax", "cast/2x2/f32:4x4:S0,S1/to=P,B", ["--mode", "explicit-eager"], 0, "got"),
        (
            "jax",
            "layer_norm/2/f32:4x6:S0/f32:6:B/f32:6:B/grad=S0",
            ["--mode", "auto-jit"],
            0,
            "got",
        ),
    ],
)
def test_a_script_says_what_the_run_does(sbpcheck, tmp_path, backend, name, options, code, words):
    if not importlib.util.find_spec(NEEDS[backend]):
        pytest.skip(f"it needs {NEEDS[backend]}")
    script = sbpcheck("repro", name, "--backend", backend, *options).stdout
    assert 20 < len(script.splitlines()) < 50
    assert "sbpcheck" not in script
    (tmp_path / "repro.py").write_text(script)
    (tmp_path / "sbpcheck.py").write_text("raise ImportError")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, tmp_path / "repro.py"],
        capture_output=True,
        text=True,
        env=environment,
        timeout=200,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert done.stdout.startswith("want")
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["cast/2/f32:4:S0/to=B"], 3, "backend sim writes no scripts"),
        (["cast/2/f32:4:S0"], 2, "needs to="),
        (["cast/2/f32:4:S0/to=B", "--mode", "jit"], 2, "has no mode"),
    ],
)
def test_where_there_is_no_script(sbpcheck, arguments, code, words):
    done = sbpcheck("repro", *arguments)
    assert (done.returncode, done.stdout, words in done.stderr) == (code, "", True)


ADAPTER = """
import numpy as xp

def centred(x: xp.ndarray | None, axis):
    if x.ndim == 1:
        return -x
    doubled = 2 * x[..., ::1]
    xp.sum(x)
    return doubled - xp.mean(doubled, axis % x.ndim, keepdims=True)
"""


def test_a_transcript_has_just_the_calls_that_the_source_makes(tmp_path, monkeypatch):
    (tmp_path / "some_adapter.py").write_text(ADAPTER)
    monkeypatch.syspath_prepend(tmp_path)
    is_array = lambda value: isinstance(value, np.ndarray | np.generic)  # noqa: E731
    transcript = Transcript(Dialect("numpy", {"numpy": "np"}, is_array, lambda _: None))
    centred = transcript.load(importlib.import_module("some_adapter")).centred
    assert transcript.lines("y", centred(transcript.term(np.ones(2), "x"), 0)) == ["y = -x"]
    assert transcript.lines("y", centred(transcript.term(np.ones((2, 2)), "x"), -1)) == [
        "t3 = 2 * x[..., ::1]",
        "y = t3 - np.mean(t3, 1, keepdims=True)",
    ]


@pytest.mark.parametrize("name", DTYPES)
def test_inline_arrays_are_exact(name):
    dtype = parse_dtype(name)
    raw = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 400 * dtype.itemsize)
    array = raw.astype(np.uint8).view(dtype).reshape(-1, 4)
    with np.errstate(invalid="ignore"):
        back = np.array(eval(array_literal(array), {"nan": np.nan, "inf": np.inf})).astype(dtype)
        assert ((back == array) | (array != array)).all()
