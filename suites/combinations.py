"""For one op, each two of these together: kind of mesh, pair of layouts, dtype and evenness.

A pair has the entries of the first two operands on one mesh axis; or those of a cast's source and
target. The whole product would be ten times as many cases.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, cycle, product

from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.suites.axes import Draw, whole
from sbpcheck.suites.matrix_builder import from_whole, legal

# One of each kind, and the defaults of torch and JAX.
CROSSED_DTYPES = ("bool", "i32", "i64", "bf16", "f32")
MESHES = ("2", "2x2", "2x3", "2x1", "1x2", "2x1x2")

# From a mesh, a dtype and whether the splits are to be even: some ids with open layouts.
Templates = Callable[[str, str, bool], Iterable[str]]
_Pair = tuple[str, ...]


def entries_for(ndim: int) -> tuple[str, ...]:
    """Of 4 dimensions, the batch and the height or sequence. Listings name splits of the others."""
    return "S0", "S2" if ndim == 4 else "S1", "B", "P"


def combined(
    name: str, templates: Templates, dtypes: Sequence[str], ndim: int = 2
) -> Iterator[str]:
    """Takes each combination that meets something new, the most fruitful ones first."""
    width = min(next(iter(templates("2", dtypes[0], True))).count("?"), 2)
    pairs, met = list(product(entries_for(ndim), repeat=width)), set[object]()
    slots = [(mesh, rows) for mesh in MESHES[::-1] for rows in _fillings(name, mesh, pairs)]
    for least in (4, 1):
        for mesh, rows in slots:
            options = {key: _met(mesh, rows, *key) - met for key in product(dtypes, (True, False))}
            for (dtype, even), new in sorted(options.items(), key=lambda item: -len(item[1])):
                texts = templates(mesh, dtype, even) if len(new) >= least else ()
                if case := _first_legal(_filled(text, mesh, rows) for text in texts):
                    met |= new
                    yield case
                    break


def _fillings(name: str, mesh: str, pairs: Sequence[_Pair]) -> Iterator[list[_Pair]]:
    """A pair for each mesh axis: all pairs together in few cases, and then each pair alone."""
    shape, draw = Mesh.parse(mesh).shape, Draw(f"{name}/{mesh}")
    shuffled = sorted(pairs, key=lambda pair: Draw(f"{name}/{mesh}/{pair}").pick(range(2**32)))
    turn = cycle(shuffled)
    for _ in range(len(pairs) // sum(size > 1 for size in shape)):
        yield [next(turn) if size > 1 else draw.pick(pairs) for size in shape]
    for pair in shuffled:
        yield [pair] * len(shape)


def _met(mesh: str, rows: Sequence[_Pair], dtype: str, even: bool) -> set[object]:
    """An axis of one rank exercises no pair."""
    used = (row for row, size in zip(rows, Mesh.parse(mesh).shape, strict=True) if size > 1)
    met = set[object]()
    for row in used:
        evenness = [even] if row[0].startswith("S") else []
        met.update(combinations([mesh, row, dtype, *evenness], 2))
    return met


def _filled(text: str, mesh: str, rows: Sequence[_Pair]) -> str:
    for entries in zip(*rows, strict=True):
        text = text.replace("?", ",".join(entries), 1)
    return text.replace("?", whole(mesh))


def _first_legal(texts: Iterable[str]) -> str | None:
    """One in three runs backward too."""
    for text in texts:
        if case := legal(text, coarse=True):
            return ((Draw(text).one_in(3) and legal(from_whole(text), coarse=True)) or case).id
    return None
