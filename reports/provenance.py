"""What every stored run says of how it came about."""

import platform
import shlex
import sys
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any


def provenance() -> dict[str, Any]:
    """The fields `versions`, `command` and `started` of a run that starts now."""
    return {
        "versions": {
            "sbpcheck": version("sbpcheck"),
            "python": platform.python_version(),
            "numpy": version("numpy"),
        },
        "command": shlex.join(["sbpcheck", *map(as_text, sys.argv[1:])]),
        "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
    }


def as_text(argument: str) -> str:
    """An argument whose bytes need not be UTF-8, as text that JSON can hold."""
    return argument.encode(errors="replace").decode()
