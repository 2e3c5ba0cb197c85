"""A hypothesis strategy for legal programs over all ops."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeVar

from hypothesis import assume
from hypothesis import strategies as st

from sbpcheck.oracle.cases.ids import parse_program
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.tensors.dtypes import dtype_name, parse_dtype
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, parse_shape, shape_name
from sbpcheck.suites.axes import ALL_DTYPES, Level, data_part, layouts
from sbpcheck.suites.catalog import listed
from sbpcheck.suites.forms import step
from sbpcheck.suites.matrix_builder import legal
from sbpcheck.suites.versions import LISTINGS

T = TypeVar("T")

# More often the cheap ones. Some name their ranks, and one has three axes.
_MESHES = ("2", "2", "2", "3", "4", "2x2", "2x2", "2x2", "2x3", "3x2", "1x2", "2x1", "1")
_RARE_MESHES = ("2@2-3", "3@2,0,1", "2x2@0,2,1,3", "2x4", "4x2", "2x2x2", "5")
_OPS = (*LISTINGS, *["cast"] * 6)
_TRIES = 4  # at a legal step
_MOST_ELEMENTS = 4096


@st.composite
def programs(
    draw: st.DrawFn, max_steps: int = 6, max_ranks: int = 8, even: bool = False
) -> ProgramCase:
    """Programs of 1 to `max_steps` steps, some with gradients and with values that are used again.

    With `even`, most lengths divide by the mesh's size, for backends that refuse the others.
    """
    writer = _Writer(draw, max_ranks, even)
    case = writer.collective() if writer.one_in(40) else writer.first()
    assume(case)
    assert case is not None
    for _ in range(draw(st.integers(0, max_steps - 1))):
        case = next(filter(None, (writer.longer(case) for _ in range(_TRIES))), case)
    return writer.finished(case)


@cache
def _positions(count: int) -> st.SearchStrategy[int]:
    """Made once: a new strategy for each choice would take most of the time."""
    return st.sampled_from(range(count))


class _Writer:
    """Writes ids, and keeps those that are legal and fair tests."""

    def __init__(self, draw: st.DrawFn, max_ranks: int, even: bool) -> None:
        self._draw, self._max_ranks, self._even = draw, max_ranks, even

    def one_in(self, count: int) -> bool:
        return self._draw(_positions(count)) == count - 1

    def collective(self) -> ProgramCase | None:
        case = parse_program(self._pick(*listed(Level.STANDARD, ["collective"])))
        return None if case.variant else self._checked(case.id)

    def first(self) -> ProgramCase | None:
        for _ in range(_TRIES):
            mesh, op = self._mesh(), self._pick(*_OPS, "randint")
            listing = LISTINGS.get(op)
            dtype = self._pick("f32", "f32", self._pick(*listing.dtypes if listing else ALL_DTYPES))
            # An op that is listed on matrices is tried on any number of dimensions.
            fixed = listing and listing.ndim != 2 and listing.ndim
            shape = self._shape(mesh, fixed or self._pick(2, 2, 2, 2, 1, 1, 3, 3, 4, 0))
            x = TensorType(parse_dtype(dtype), shape, mesh, None)
            tensor = self._laid_out(f"{dtype}:{shape_name(x.shape)}:?", mesh)
            rest = f"low=0/high={self._pick(2, 7, 100)}/out={tensor}" if op == "randint" else ""
            if case := self._checked(f"{op}/{mesh}/{rest or tensor + self._rest(op, x, None)}"):
                return case
        return None

    def longer(self, case: ProgramCase) -> ProgramCase | None:
        last, op = len(case.values) - 1, self._pick(*_OPS)
        operand = self._pick(*range(last + 1)) if self.one_in(4) else last
        rest = self._rest(op, case.values[operand].type, case)
        return self._checked(f"{case.id}/+{op}/_{operand}{rest}")

    def finished(self, case: ProgramCase) -> ProgramCase:
        last = case.values[-1].type
        if last.kind == "float" and self.one_in(3):
            grad = str(last.layout) if last.layout and self.one_in(2) else self._layout(last)
            rate = "/sgd=0.125" * self.one_in(8)
            case = self._checked(f"{case.id}/grad={grad}{rate}") or case
        # Whether a later step must refuse an index depends on layouts that the backend chooses.
        recipes = [r for r in case.possible_recipes() if len(case.steps) == 1 or r[:6] != "index-"]
        recipe = self._pick(*recipes) if self.one_in(3) else DEFAULT_RECIPE
        return self._checked(case.id + data_part(recipe)) or case

    def _checked(self, text: str) -> ProgramCase | None:
        case = legal(text)
        small = case and max(value.type.size for value in case.values) <= _MOST_ELEMENTS
        return case if case and small and case.world_size <= self._max_ranks else None

    def _pick(self, *options: T) -> T:
        return options[self._draw(_positions(len(options)))]

    def _mesh(self) -> Mesh:
        meshes = map(Mesh.parse, _RARE_MESHES if self.one_in(12) else _MESHES)
        fitting = [mesh for mesh in meshes if max(mesh.ranks) < self._max_ranks]
        return self._pick(*fitting or [Mesh.parse(1)])

    def _shape(self, mesh: Mesh, ndim: int) -> Shape:
        even = [mesh.size, mesh.size, 2 * mesh.size, 3 * mesh.size][: 4 if ndim < 3 else 2]
        odd = [1, 2, 3, 4, 5, 6, 7][: 7 if ndim < 4 else 3]
        lengths = even if not self.one_in(12 if self._even else 2) else [*odd, *odd, *even]
        shape = tuple(self._pick(*lengths) for _ in range(ndim))
        return (*shape[1:], 0) if shape and self.one_in(40) else shape

    def _layout(self, x: TensorType) -> str:
        """Mostly splits and B, as many backends refuse much of the rest."""
        every = layouts(str(x.mesh), x.ndim, dtype_name(x.dtype))
        banned = "P" if not self.one_in(3) else "P[a-z]" if not self.one_in(3) else "$^"
        return self._pick(*(layout for layout in every if not re.search(banned, layout)))

    def _laid_out(self, text: str, mesh: Mesh, case: ProgramCase | None = None) -> str:
        """With each open operand as a new input, or as an earlier value of that type."""

        def fill(blank: re.Match[str]) -> str:
            x = TensorType(parse_dtype(blank[1]), parse_shape(blank[2]), mesh, None)
            values = enumerate(case.values if case else ())
            alike = [n for n, value in values if value.type.resized(value.type.shape) == x]
            # Only a new input is made to be a valid index, or a positive weight.
            if alike and x.kind == "float" and self.one_in(3):
                return f"_{self._pick(*alike)}"
            whole = self.one_in(3)
            return f"{blank[1]}:{blank[2]}:{Layout.broadcast(mesh) if whole else self._layout(x)}"

        return re.sub(r"(\w+):(\w+):\?", fill, text)

    def _rest(self, op: str, x: TensorType, case: ProgramCase | None) -> str:
        """What follows a step's first operand."""
        if op == "cast":
            there = replace(x, mesh=self._mesh()) if self.one_in(10) else x
            back = f"/gradto={self._layout(x)}" if self.one_in(12) else ""
            return f"/to={self._layout(there)}/mesh={there.mesh}{back}"
        text = step(self._pick(*LISTINGS[op].forms), dtype_name(x.dtype), shape_name(x.shape))
        return self._laid_out(self._varied(text, x) if self.one_in(2) else text, x.mesh, case)

    def _varied(self, text: str, x: TensorType) -> str:
        """With other arguments than the matrices list."""
        axes = range(-x.ndim, x.ndim) or [0]
        writers: dict[str, Callable[[], object]] = {
            "axis": lambda: self._pick(*axes),
            "start": lambda: self._pick(*range(-2, 5)),
            "size": lambda: self._pick(1, 2, 3, 4),
            "scalar": lambda: self._pick(2, -1, 0, 0.5, 7),
            "perm": lambda: ",".join(map(str, self._draw(st.permutations(range(x.ndim))))),
            "shape": lambda: shape_name(self._factors(x.size)),
        }
        return re.sub(
            rf"\b({'|'.join(writers)})=[^/]*", lambda old: f"{old[1]}={writers[old[1]]()}", text
        )

    def _factors(self, size: int) -> Shape:
        shape: list[int] = []
        for _ in range(self._draw(st.integers(0, 3))):
            left = size // math.prod(shape)
            divisors = [n for n in range(1, left + 1) if left % n == 0]
            shape.append(self._pick(*divisors or [1, 2]))
        return (*shape, size // math.prod(shape))
