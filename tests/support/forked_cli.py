"""The command line in a fork of a process that has imported it, which saves most of a second."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["forked_cli", "ml_dtypes", "pytest", "sbpcheck.cli"])


def run_forked(arguments, cwd, env=None):
    """As `subprocess.run` of `python -m sbpcheck`. Python's own variables in `env` do nothing."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        given = (arguments, cwd, dict(os.environ if env is None else env), streams)
        process = _FORKS.Process(target=_main, args=given)
        process.start()
        process.join(600)
        process.kill()
        printed = [path.read_text() for path in streams]
    return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _main(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv, sys.path[0] = ["sbpcheck", *arguments], str(cwd)
    runpy.run_module("sbpcheck", run_name="__main__")
