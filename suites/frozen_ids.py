"""The ids of the smoke and standard levels, written down: working them out takes seconds.

`tools/freeze_ids.py` writes both files. A matrix that they lack works its ids out itself.
"""

import gzip
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec

from sbpcheck.suites.axes import Level, Matrix

FROZEN_IDS_FILE = Path(__file__).with_name("frozen_ids.json.gz")
COVER_FILE = Path(__file__).with_name("smoke_cover.json")
# By the version that added them and by suite, the ids that smoke_cover.py chose.
COVERS = msgspec.json.decode(COVER_FILE.read_bytes(), type=dict[int, dict[str, list[str]]])


def cover_matrices(suite: str) -> list[Matrix]:
    return [
        Matrix(own[suite].__iter__, Level.SMOKE, version, is_smoke_cover=True)
        for version, own in COVERS.items()
        if suite in own
    ]


def with_keys(suites: Mapping[str, Sequence[Matrix]]) -> Iterator[tuple[Matrix, str]]:
    """Those that can be frozen. A later version adds matrices, and changes no key."""
    seen: Counter[str] = Counter()
    for suite, matrices in suites.items():
        for matrix in matrices:
            if matrix.level < Level.FULL and not matrix.is_smoke_cover:
                kind = f"{suite} {matrix.op} {matrix.level.name} {matrix.since}"
                seen[kind] += 1
                yield matrix, f"{kind} {seen[kind]}"


@cache
def frozen_ids() -> dict[str, str]:
    """By key, a matrix's ids with spaces between them."""
    return msgspec.json.decode(gzip.decompress(FROZEN_IDS_FILE.read_bytes()), type=dict[str, str])
