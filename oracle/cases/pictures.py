"""Tensors drawn as text, with a box for each rank."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import P
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import Sharded

_WIDTH, _MOST_RANKS = 100, 16


def shard_boxes(tensor: Sharded, rule: str, numbers: bool = True) -> Iterator[str]:
    """A box for each rank, in the rows of the mesh."""
    mesh, held = tensor.type.mesh, regions(tensor.type, rule)
    layout = tensor.type.known_layout
    part = "a summand of " if layout.axes(P) else "a part of " * bool(layout.partial_axes())
    boxes = []
    for rank in mesh.ranks[:_MOST_RANKS]:
        spans = ", ".join(f"{span.start}:{span.stop}" for span in held[rank])
        rows = array_rows(tensor.shards[rank]) if numbers else []
        boxes.append(_box(f"rank {rank}: {part}[{spans}]", rows))
    widest = max(len(box[0]) for box in boxes)
    across = max(min(mesh.shape[-1], _WIDTH // (widest + 2)), 1)
    for row in range(0, len(boxes), mesh.shape[-1]):
        own = boxes[row : row + mesh.shape[-1]]
        for start in range(0, len(own), across):
            for parts in zip_longest(*own[start : start + across], fillvalue=""):
                yield "".join(f"  {part:{widest}}" for part in parts).rstrip()
    if mesh.size > _MOST_RANKS:
        yield f"  and {mesh.size - _MOST_RANKS} more ranks"


def _box(title: str, rows: Sequence[str]) -> list[str]:
    width = max([len(title) + 1, *map(len, rows)])
    return [
        f"+ {title + ' ':-<{width}}-+",
        *(f"| {row:{width}} |" for row in rows),
        f"+-{'-' * width}-+",
    ]


def array_rows(array: Array) -> list[str]:
    if not array.size:
        return ["nothing"]
    text = np.array2string(
        widen(array),
        threshold=64,
        edgeitems=2,
        max_line_width=10**4,
        formatter={"float_kind": lambda number: f"{number:9.6g}"},
    )
    rows = text.replace("[", " ").replace("]", "").split("\n")
    return [row[array.ndim :] for row in rows]
