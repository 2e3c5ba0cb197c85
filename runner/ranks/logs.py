"""What a process wrote before it ended."""

import re
from pathlib import Path

# Blank lines, and the stack that glog prints after the line that says why it aborts.
_NOISE = re.compile(r"\s*($|@\s+(0x|\(nil\))|\*\*\* Check failure stack trace)")


def last_lines(log: Path, count: int) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - 16384, 0))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    return [line.strip()[:300] for line in text.splitlines() if not _NOISE.match(line)][-count:]
