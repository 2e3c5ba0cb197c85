"""The files that make a page of a history, by their names in the site's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.reports.site.benches import pages_of_times
from sbpcheck.reports.site.pieces import Pieces, pack
from sbpcheck.reports.site.tracks import Backend, Track

PAGE = "index.html"
_ASSETS = Path(__file__).parent / "assets"
_NOT_FOR_THE_PAGE = ("digest", "attempt", "files")


def site_contents(backends: Sequence[Backend], pieces: Pieces) -> dict[str, bytes]:
    """The page comes last, so that it is written when all that it needs is there."""
    files = {
        f"assets/{path.relative_to(_ASSETS).as_posix()}": path.read_bytes()
        for path in sorted(_ASSETS.rglob("*"))
        if path.is_file() and not path.name.endswith(".d.ts")
    }

    def store(data: object) -> str:
        # A name made from the content keeps a host's cache from mixing two versions of the site.
        name, script = pack(data)
        files[f"data/{name}.js"] = script
        return name

    described = [
        {
            "label": backend.label,
            "tracks": [_track(track) for track in backend.tracks],
            "benches": _track(backend.benches) if backend.benches.entries else None,
            "times": [store(page) for page in pages_of_times(backend.benches.entries, pieces)],
        }
        for backend in backends
    ]
    summary = store({"backends": described, "tags": list(TAGS.items())})
    files[PAGE] = files.pop(f"assets/{PAGE}").replace(b"{summary}", summary.encode())
    return files


def _track(track: Track[Any]) -> dict[str, object]:
    runs = [
        {name: value for name, value in asdict(entry).items() if name not in _NOT_FOR_THE_PAGE}
        | {"partial": track.partial.get(entry.key, "")}
        for entry in track.entries
    ]
    return {"runs": runs, "headline": track.headline.key}
