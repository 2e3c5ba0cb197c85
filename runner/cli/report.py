"""The command `report`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli.exits import one_line_errors
from sbpcheck.cli.output import NO_ROOM
from sbpcheck.oracle import InputError
from sbpcheck.reports.site.contents import PAGE, site_contents
from sbpcheck.reports.site.first_release import take_over
from sbpcheck.reports.site.history import History
from sbpcheck.reports.site.pieces import DamagedPieceError
from sbpcheck.reports.site.sources import add_source
from sbpcheck.reports.site.tracks import Backend, backends_of, update_changes
from sbpcheck.reports.site.writing import check_nothing_is_in_the_way, write_site
from sbpcheck.reports.terminal import say
from sbpcheck.selection.cases import split_names


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIR]...",
            help="Folders of `run` and `bench`, their JSON files, or other sites.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the site and its history go.")
    ] = Path("sbpcheck-report"),
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY,KEY", help="Drop these runs from the site's history for good."),
    ] = None,
) -> None:
    """Add runs to a dashboard: a static site that also works from a file, offline.

    The site keeps every run that it is given. Exit codes: 0 written, 2 bad input, 3 no room.
    """
    with one_line_errors():
        while not (lines := _try_report(runs or [], out, split_names(forget or []))):
            pass
        say(lines)


def _try_report(paths: Sequence[Path], out: Path, forget: Sequence[str]) -> list[str]:
    """What to print; or nothing, if another report wrote to the site first."""
    with _as_bad_input("read", out, "check the path"):
        history, notes = _updated_history(out, paths, forget)
        backends = backends_of(history)
        for track in (track for backend in backends for track in backend.tracks):
            update_changes(track, history)
        files = site_contents(backends, history.pieces)
    with _as_bad_input("write to", out, "give another --out"):
        check_nothing_is_in_the_way(files, out)
        with history.locked():
            if history.is_outdated():
                return []
            history.save()
            write_site(files, out)
    summaries = (line for backend in backends for line in _summary(backend))
    return [*notes, *summaries, f"dashboard: {out / PAGE}"]


def _updated_history(
    out: Path, paths: Sequence[Path], forget: Sequence[str]
) -> tuple[History, list[str]]:
    history = History(out)
    take_over(out, history)
    notes = [note for path in paths for note in add_source(path, history)]
    if not (paths or history.entries):
        raise InputError(f"{out} has no runs yet; give the --out of a run")
    for key in forget:
        history.forget(key)
    history.check()
    return history, notes


@contextmanager
def _as_bad_input(verb: str, path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except DamagedPieceError as error:
        raise InputError(f"{error}; restore the site's history from a copy") from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        cause = f"cannot {verb} {error.filename or path}: {error.strerror}"
        raise InputError(f"{cause}; {cure}") from None


def _summary(backend: Backend) -> Iterator[str]:
    counts = {
        "run": sum(len(track.entries) for track in backend.tracks),
        "benchmark run": len(backend.benches.entries),
    }
    found = [f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n]
    yield f"{backend.label}: {', '.join(found)}"
    for noun, tracks in (("run", backend.tracks), ("benchmark run", [backend.benches])):
        for track in (track for track in tracks if track.entries):
            last, headline = track.entries[-1], track.headline
            if last is not headline:
                why = track.partial.get(last.key, "a smaller level")
                yield f"  {noun} {headline.key} stays the headline, and not {last.key} ({why})"
