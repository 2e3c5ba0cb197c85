"""What `sbpcheck bench` times: sweeps over sizes, and every cast at one size. Sizes are bytes."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.suites.axes import layouts

SUITES = ("cast", "gather", "reshape", "loss")
MESHES = ("4", "2x2")
SIZES = {"cpu": "1KB-64MB", "cuda": "1KB-1GB"}
# Large enough that a transport's headers hardly count, and small enough for hundreds of casts.
_MATRIX_SIZE, _LARGEST_MATRIX = 2**18, 2**22
_F32 = 4

# On one axis, every cast that is one collective.
_ONE_AXIS = [
    ("S0", "B"),
    ("S1", "B"),
    ("P", "B"),
    ("P", "S0"),
    ("P", "S1"),
    ("S0", "S1"),
    ("S1", "S0"),
]
# Casts that a framework has to plan, and where plans differ most from the least traffic.
_TWO_AXES = [("S0,S1", "S1,S0"), ("S0,B", "B,S0"), ("P,P", "B,B")]


def listed(mesh: Mesh, sizes: Sequence[int]) -> list[str]:
    """Canonical ids, each once: sweep by sweep, and then the matrix of casts."""
    sweeps = zip(*(_swept(mesh, *_shape(mesh, size)) for size in sizes), strict=True)
    names = [name for sweep in sweeps for name in sweep]
    middle = min(sizes, key=lambda size: abs(math.log2(size / _MATRIX_SIZE)))
    if middle <= _LARGEST_MATRIX:
        pairs = product(layouts(str(mesh), 2), repeat=2)
        names += [_cast(mesh, *_shape(mesh, middle), *pair) for pair in pairs]
    return list(dict.fromkeys(names))


def _shape(mesh: Mesh, size: int) -> tuple[int, int]:
    """Nearly a square, with sides that every layout splits evenly."""
    elements = max(size // _F32, 1)
    rows = math.ceil(2 ** (int(math.log2(elements)) // 2) / mesh.size) * mesh.size
    return rows, max(round(elements / rows / mesh.size), 1) * mesh.size


def _cast(mesh: Mesh, rows: int, columns: int, source: str, target: str) -> str:
    return f"cast/{mesh}/f32:{rows}x{columns}:{source}/to={target}"


def _swept(mesh: Mesh, rows: int, columns: int) -> Iterator[str]:
    if mesh.ndim > 1:
        rest = ",B" * (mesh.ndim - 2)
        yield from (_cast(mesh, rows, columns, a + rest, b + rest) for a, b in _TWO_AXES)
        return
    yield from (_cast(mesh, rows, columns, *pair) for pair in _ONE_AXIS)
    x = f"{mesh}/f32:{rows}x{columns}"
    # Of each op, a split that needs no traffic or next to none, and one that needs it.
    yield f"gather/{x}:S1/i64:{rows}:B/axis=0"
    yield f"gather/{x}:S0/i64:{rows}:S0/axis=0"
    yield f"reshape/{x}:S0/shape={rows * columns}"
    yield f"reshape/{x}:S1/shape={rows}x{mesh.size}x{columns // mesh.size}/+cast/to=S0"
    yield f"cross_entropy/{x}:S0/i64:{rows}:S0/reduction=mean"
    yield f"cross_entropy/{x}:S1/i64:{rows}:B/reduction=mean"
