"""Taking hold of the folder that `--out` names."""

import errno
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NoReturn

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.reports.folder import Folder, is_stale
from sbpcheck.reports.results import FILE_NAME

DEFAULT_OUT = Path("sbpcheck-results")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_WAY = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST, errno.ENOTDIR, errno.ENOENT)


@contextmanager
def output_folder(out: Path | None) -> Iterator[Folder]:
    """With no `out`, the default folder, or a numbered one beside it while that is in use."""
    path = out or DEFAULT_OUT
    try:
        for number in count(2):
            try:
                folder = Folder(path)
                break
            except BlockingIOError:
                if out:
                    raise InputError(f"another run is using {out}; give another --out") from None
                path = Path(f"{DEFAULT_OUT}-{number}")
        with closing(folder):
            yield folder
    except OSError as error:
        _refuse(error, path, "run again with --resume")


@contextmanager
def writing_to(path: Path, again: str) -> Iterator[None]:
    """`again` is what to do once there is room."""
    try:
        yield
    except OSError as error:
        _refuse(error, path, again)


def _refuse(error: OSError, path: Path, again: str) -> NoReturn:
    cause = f"cannot write to {error.filename or path}: {error.strerror}"
    if error.errno in NO_ROOM:
        raise CannotRunError(f"{cause}; make room, and {again}") from None
    if error.errno in _NO_WAY:
        raise InputError(f"{cause}; give another --out") from None
    raise error


@contextmanager
def superseding(out: Path, even_by_bad_input: bool) -> Iterator[Callable[[], None]]:
    """If the run inside gives no results, those in the folder must not pass for its own.

    It yields what to call if they are to stand as they were.
    """
    marks = (out / FILE_NAME).exists() and not is_stale(out)

    def keep() -> None:
        if marks:
            _with_folder(out, Folder.unmark_stale)

    if marks:
        _with_folder(out, Folder.mark_stale)
    try:
        yield keep
    except InputError:
        if not even_by_bad_input:
            keep()
        raise


def _with_folder(out: Path, change: Callable[[Folder], None]) -> None:
    """A folder that is in use, or cannot be written to, is reported when the run takes it."""
    with suppress(OSError), closing(Folder(out)) as folder:
        change(folder)
