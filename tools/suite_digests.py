"""Digests of what each version of the suites lists, and of the input data of its smoke level.

`python tools/suite_digests.py` pins those of the latest version.
"""

import hashlib
import json
from functools import cache
from pathlib import Path

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, listed

PINNED = Path(__file__).parents[1] / "tests" / "samples" / "suite-digests.json"


@cache
def data_digest(name: str, rule: str = "chunk") -> str:
    """Of every shard of a case's inputs, with their strides, and of a loader's token files."""
    feed, hashed = make_feed(parse_id(name), rule), hashlib.sha256()
    for tensor in feed.tensors:
        hashed.update(repr(tensor.strides).encode())
        for _, shard in sorted(tensor.shards.items()):
            hashed.update(shard.tobytes())
    for sequence in feed.shared:
        hashed.update(sequence.tobytes())
    return hashed.hexdigest()[:12]


def digests(version: int) -> dict[str, str]:
    found = {level.name.lower(): _of_lines(listed(level, version=version)) for level in Level}
    data = [
        f"{name} {rule} {data_digest(name, rule)}"
        for name in listed(Level.SMOKE, version=version)
        for rule in ("balanced", "chunk")
    ]
    return found | {"smoke data": _of_lines(data)}


def _of_lines(lines: list[str]) -> str:
    digest = hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()
    return f"{len(lines)} {digest[:32]}"


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) | {str(VERSION): digests(VERSION)}
    PINNED.write_text(json.dumps(pinned, indent=1) + "\n")
    print(f"version {VERSION}: {pinned[str(VERSION)]}")
