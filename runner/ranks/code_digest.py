"""Telling whether an adapter's code has changed since an earlier run."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_digest(adapter: type, imported: Iterable[str]) -> str:
    """Of the source beside the adapter and its bases, and of the modules that it has `imported`.

    Installed packages and compiled modules are large, and count by their sizes.
    """
    own = _files(base.__module__ for base in adapter.__mro__)
    folders = {path.parent for path in own if str(path.parent) not in _INSTALLED}
    own |= {path for folder in folders for path in folder.glob("*.py")}
    digests = []
    for path in own | _files(imported):
        with suppress(OSError):  # Some modules name a file that is not there.
            is_read = path in own or (path.suffix == ".py" and not str(path).startswith(_INSTALLED))
            data = path.read_bytes() if is_read else str(path.stat().st_size).encode()
            digests.append(hashlib.sha256(data).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def _files(modules: Iterable[str]) -> set[Path]:
    """Lazy modules import more when an attribute is asked for, so none is."""
    files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in modules)
    return {Path(file) for file in files if isinstance(file, str)}
