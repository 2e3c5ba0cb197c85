"""Arrays as source that gives them back exactly."""

import textwrap
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sbpcheck.backends.scripts.source import Lines, sliced
from sbpcheck.oracle.demos import formulas
from sbpcheck.oracle.tensors.dtypes import Array, kind_of, same, widen
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded

_FEW, _MANY = 4, 64  # elements. A few are clearer written out, and many as a formula.
_ROW_COLUMNS, _MOST_ROWS = 72, 12
_MOST_SEEDS = 16


@dataclass(frozen=True)
class Arrays:
    """How a framework spells them."""

    module: str
    make: str  # its function that takes lists
    convert: str  # the method that changes the dtype
    inferred: tuple[str, ...]  # the dtypes that need not be named

    def dtype(self, dtype: np.dtype[Any]) -> str:
        return f"{self.module}.{dtype.name}"

    def assignment(self, name: str, x: Array, suffix: str = "") -> str:
        """`suffix` is called on the array, as in ".requires_grad_()"."""
        if self._formula(x) or _fits_in_rows(x, self.module):
            return f"{name} = {self.expression(x)}{suffix}"
        # A formatter would put each number on a line of its own.
        is_bool = x.dtype == bool
        numbers = nested(x.ravel().astype(int) if is_bool else x.ravel(), self.module)[1:-1]
        rows = textwrap.fill(f"{numbers},", 88, initial_indent="    ", subsequent_indent="    ")
        shape = f".reshape({_lengths(x)})" * (x.ndim > 1)
        made = f"{self.module}.{self.make}([\n{rows}\n]{self._named(x)})"
        converted = f".{self.convert}(bool)" * is_bool
        return f"{name} = {made}{shape}{converted}{suffix}  # fmt: skip"

    def expression(self, x: Array) -> str:
        made = f"{self.module}.{self.make}"
        return self._formula(x) or f"{made}({nested(x, self.module)}{self._named(x)})"

    def shards(self, name: str, x: Array, fed: Sharded, rule: str) -> tuple[str, Lines]:
        """The variable that has the shards of `name`, by their mesh position, and its lines."""
        spec, held = fed.type, regions(fed.type, rule)
        own = [fed.shards[rank] for rank in spec.mesh.ranks]
        parts = [sliced(name, held[rank], x.shape) for rank in spec.mesh.ranks]
        if not spec.known_layout.partial_axes():
            return f"{name}_shards", [f"{name}_shards = [{', '.join(parts)}]"]
        variable = f"{name}_summands"
        wholes = (window(x, held[rank]) for rank in spec.mesh.ranks)
        sources = list(map(partial(_from_the_whole, self.module), parts, wholes, own))
        if x.size > _FEW and all(sources):
            return variable, [f"{variable} = [{', '.join(sources)}]"]
        if len({shard.shape for shard in own}) == 1:
            return variable, [self.assignment(variable, np.stack(own))]
        return variable, [f"{variable} = [{', '.join(map(self.expression, own))}]"]

    def _named(self, x: Array) -> str:
        return "" if x.dtype.name in self.inferred else f", dtype={self.dtype(x.dtype)}"

    def _formula(self, x: Array) -> str:
        module, dtype, shape = self.module, self.dtype(x.dtype), f".reshape({_lengths(x)})"
        shape *= x.ndim > 1
        if not x.size:
            return f"{module}.zeros({x.shape}, dtype={dtype})"
        if x.dtype.kind == "c" and not x.imag.any() and (real := self._formula(x.real)):
            return f"{real}.{self.convert}({dtype})"
        if x.size <= _FEW or kind_of(x.dtype) not in ("float", "int"):
            return ""
        first = widen(x).flat[0]
        if same(x, np.full_like(x, first)):
            return f"{module}.full({x.shape}, {nested(x.flat[0], module)}{self._named(x)})"
        if first in range(1, _MOST_SEEDS):
            step = int(first)
            if same(x, formulas.counting(x.shape, x.dtype, step)):
                ends = [step, x.size * step + 1, *[step] * (step > 1)]
                floats = kind_of(x.dtype) == "float"
                given = ", ".join(str(float(end) if floats else end) for end in ends)
                return f"{module}.arange({given}{self._named(x)}){shape}"
            if same(x, formulas.cycling(x.shape, x.dtype, step)):
                numbers = f"{module}.arange({step}, {x.size + step}) % {formulas.CYCLE}"
                return f"({numbers}){shape}.{self.convert}({dtype})"
        for seed in range(_MOST_SEEDS) if x.size > _MANY else ():
            if same(x, formulas.uniform(x.shape, x.dtype, seed)):
                numbers = f"np.random.RandomState({seed}).uniform(-1, 1, {x.shape})"
                return f"{module}.{self.make}({numbers}, dtype={dtype})"
        return ""


def nested(x: Any, module: str) -> str:
    """As lists. `module` has `nan` and `inf`."""
    if x.ndim:
        return f"[{', '.join(nested(x[at, ...], module) for at in range(len(x)))}]"
    if x.dtype.kind in "biu":
        return repr(x.item())
    if x.dtype.kind == "c":
        return f"complex({nested(x.real, module)}, {nested(x.imag, module)})"
    exact = float(x.astype(np.float64))
    if not np.isfinite(exact):
        return f"{'-' * (exact < 0)}{module}.{abs(exact)}"
    if x.dtype.itemsize > 4:
        return repr(exact)
    # The shortest form of an f32 can round to another one by way of f64, though hardly ever.
    short = float(str(x.astype(np.float32)))
    return repr(short if float(np.float32(short)) == exact else exact)


def _lengths(x: Array) -> str:
    return ", ".join(map(str, x.shape))


def _fits_in_rows(x: Array, module: str) -> bool:
    rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
    return len(rows) <= _MOST_ROWS and all(len(nested(row, module)) <= _ROW_COLUMNS for row in rows)


def _from_the_whole(module: str, name: str, whole: Array, summand: Array) -> str:
    """As a multiple of the whole plus a constant; or nothing, if it is not that."""
    for factor in range(_MOST_SEEDS) if whole.size and whole.dtype != bool else ():
        with np.errstate(all="ignore"):
            term = (widen(summand) - factor * widen(whole)).flat[0].item()
            fits = same(np.asarray(factor * widen(whole) + term).astype(whole.dtype), summand)
        if fits and np.isfinite(term):
            if not factor:
                return f"{module}.full_like({name}, {term})"
            multiple = f"{factor} * {name}" if factor > 1 else name
            return f"{multiple} {'-' if term < 0 else '+'} {abs(term)}"
    return ""
