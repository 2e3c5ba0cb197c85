"""The command line."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from sbpcheck.backends.registry import CannotRunError, locate
from sbpcheck.oracle import InputError
from sbpcheck.oracle.ids import case_id
from sbpcheck.reports.progress import show_progress
from sbpcheck.reports.results import exit_code, write_results
from sbpcheck.reports.text import printable, summary_lines
from sbpcheck.run import run_cases
from sbpcheck.selection import Selection, split_names
from sbpcheck.session import DEFAULT_TIMEOUT, Session

BAD_INPUT, CANNOT_RUN = 2, 3

app = typer.Typer(
    help="Check a distributed-tensor backend against an exact oracle, rank by rank.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Patterns = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID_OR_GLOB]...",
        help="Any legal case id, or a glob over the listed ones. By default, all listed cases.",
    ),
]
Suites = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these suites.")]
Meshes = Annotated[
    list[str] | None, typer.Option(metavar="2x2,4", help="Only cases that start on these meshes.")
]
Tags = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Only cases with all of these tags.")
]
LevelName = Annotated[str, typer.Option(metavar="NAME", help="smoke, standard or full.")]
Files = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A text file of ids, one a line, or a JSON case file."),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sbpcheck {version('sbpcheck')}")
        raise typer.Exit


@app.callback()
def _main(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    patterns: Patterns = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="sim, dtensor, or module:Class.")
    ] = "sim",
    suite: Suites = None,
    mesh: Meshes = None,
    tag: Tags = None,
    level: LevelName = "standard",
    cases: Files = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu or cuda.")] = "cpu",
    mode: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="These modes, not the default ones.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A case that takes longer is a hang.")
    ] = DEFAULT_TIMEOUT,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results.json goes.")] = Path(
        "sbpcheck-results"
    ),
) -> None:
    """Run cases on a backend and judge every rank's shards.

    Exit codes: 0 conforms, 1 does not, 2 bad usage or input, 3 could not run.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A cancelled job keeps its results.
    with _one_line_errors():
        locate(backend)
        selected = _selection(patterns, cases, suite, mesh, tag, level).cases()
        with Session(backend, device, split_names(mode or []), timeout) as session:
            _check_writable(out)
            total, about = len(selected) * len(session.modes), session.backend
            _say([f"{about.name} {about.version} on {session.device}: {total} cases"])
            with show_progress(total, show_mode=len(session.modes) > 1) as advance:
                results = run_cases(session, selected, advance)
        try:
            path = write_results(results, out)
        except OSError as error:
            raise CannotRunError(
                f"cannot write results to {out}: {error.strerror}; make room or change --out"
            ) from None
        finally:
            _say(["", *summary_lines(results)])
    _say([f"results: {path}"])
    code = exit_code(case.status for case in results.cases)
    if code == CANNOT_RUN:
        _fail("some cases did not run, or none was judged; see the reasons above", CANNOT_RUN)
    raise typer.Exit(code)


@app.command("list")
def list_cases(
    patterns: Patterns = None,
    suite: Suites = None,
    mesh: Meshes = None,
    tag: Tags = None,
    level: LevelName = "standard",
    cases: Files = None,
) -> None:
    """Print the canonical ids of the selected cases, one a line."""
    with _one_line_errors():
        _say(map(case_id, _selection(patterns, cases, suite, mesh, tag, level).cases()))


def _selection(
    patterns: list[str] | None,
    files: list[Path] | None,
    suites: list[str] | None,
    meshes: list[str] | None,
    tags: list[str] | None,
    level: str,
) -> Selection:
    return Selection(patterns or (), files or (), suites or (), meshes or (), tags or (), level)


def _check_writable(folder: Path) -> None:
    """Now, and not when the run is over."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"cannot write to the folder {folder}: {error.strerror}; give another --out"
        ) from None


def _say(lines: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(f"{printable(line)}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, code: int) -> NoReturn:
    print(f"sbpcheck: {printable(message)}", file=sys.stderr)
    raise typer.Exit(code)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except CannotRunError as error:
        _fail(str(error), CANNOT_RUN)
    except KeyboardInterrupt:
        _fail("interrupted", CANNOT_RUN)
