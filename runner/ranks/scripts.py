"""A host's work on standalone scripts: writing them, and running them. Each is done in a child."""

import os
import pickle
import runpy
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

from sbpcheck.backends import Backend, UnsupportedError, World
from sbpcheck.backends.scripts.protocol import Scripted
from sbpcheck.oracle import InputError
from sbpcheck.oracle.demos.descriptions import NoScriptError
from sbpcheck.ranks.exceptions import location, summary
from sbpcheck.ranks.messages import Tried, Try, Write, Written
from sbpcheck.ranks.user_code import import_modules, wanted_modules

SCRIPT_NAME = "repro.py"
_MOST_OUTPUT = 2**16  # bytes, from its end


def write_scripts(backend: Backend[Any], request: Write) -> Written:
    assert isinstance(backend, Scripted)
    ranks = tuple(range(request.size))
    backend.world = World(request.size, ranks, "cpu", request.mode, Path())
    try:
        demo = pickle.loads(request.demo)  # from the runner that started this host
        if request.needs_users_modules:
            import_modules(wanted_modules())
        return Written(list(backend.scripts(demo, request.timeout)), terms=dict(backend.terms))
    except (InputError, NoScriptError, UnsupportedError) as error:
        return Written([], str(error))
    except Exception as error:
        return Written([], f"writing it failed with {summary(error)} ({location(error)})")


def try_script(backend: Backend[Any], request: Try, folder: Path) -> Tried:
    assert isinstance(backend, Scripted)
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own:
        script, log = Path(own, SCRIPT_NAME), Path(own, "output")
        script.write_text(request.source, encoding="utf-8")
        if (pid := os.fork()) == 0:
            _become_script(backend, request, script, log)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output = log.read_bytes()[-_MOST_OUTPUT:].decode(errors="replace")
    return Tried(code, output.replace(f"{own}{os.sep}", ""))


def _become_script(backend: Scripted, request: Try, script: Path, log: Path) -> NoReturn:
    code = 1
    try:
        with log.open("ab") as output:
            os.dup2(output.fileno(), sys.stdout.fileno())
            os.dup2(output.fileno(), sys.stderr.fileno())
        os.environ.update(backend.script_environment(), TMPDIR=str(script.parent))
        tempfile.tempdir = None
        # Each of its processes ends by itself, even if nobody is left to end it.
        signal.alarm(request.seconds)
        os.register_at_fork(after_in_child=lambda: signal.alarm(request.seconds))
        if request.fresh:
            os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
            os.execv(sys.executable, [sys.executable, str(script)])
        with backend.forking_scripts():
            runpy.run_path(str(script), run_name="__main__")
        code = 0
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        print(*[ending.code] * isinstance(ending.code, str), file=sys.stderr)
    except BaseException as error:
        _print_from(script, error)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _print_from(script: Path, error: BaseException) -> None:
    """Its traceback as Python would print it, without the frames that ran the script."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
