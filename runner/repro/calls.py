"""A script that shows a sample of a framework's op database with that framework alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sbpcheck.backends import Backend, UnsupportedError, World
from sbpcheck.backends.checking import Attempt, Checking
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.backends.user_calls import find_call
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.feed import Feed


def reproduce_call(backend: Backend[Any], case: Case, mode: str, feed: Feed) -> str:
    """Raises `CannotRunError` if there can be no script."""
    baseline, size = feed.baseline, case.world_size
    assert baseline
    assert isinstance(backend, Checking)
    backend.world = World(size, tuple(range(size)), "cpu", mode, Path())
    count, grad = len(baseline.signature.tensors), "grad" in case.tags()
    attempts = [
        Attempt(feed.tensors[n * count : (n + 1) * count], trial.inputs.cotangents)
        for n, trial in enumerate(baseline.trials)
    ]
    call, wholes = find_call(backend, baseline.signature.call), [x.inputs for x in baseline.trials]
    try:
        script = backend.script_of(call, attempts, wholes, baseline.wanted if grad else [])
    except UnsupportedError as error:
        raise CannotRunError(f"there is no script for {backend.name} in {mode}: {error}") from None
    written = f"# Written for {backend.name} {backend.version()}, mode {mode}."
    return f"# Exits with 1 if {case.id} fails.\n{written}\n{script}"


def rerun_script(case: Case, mode: str, backend: str, imports: Sequence[str]) -> str:
    """A user's function or a model cannot be written out, so this script has sbpcheck run it."""
    words = ["run", case.id, "--backend", backend, "--mode", mode]
    words += ["--import", ",".join(imports)] if imports else ["--expect", "none"]
    return (
        "# Exits with 1 if this case fails. If it imports a module, run it in that one's folder.\n"
        "import subprocess\nimport sys\nimport tempfile\n\n"
        f"ARGUMENTS = {words!r}\n"
        "with tempfile.TemporaryDirectory() as out:\n"
        '    command = [sys.executable, "-m", "sbpcheck", *ARGUMENTS, "--out", out]\n'
        "    sys.exit(subprocess.call(command))\n"
    )
