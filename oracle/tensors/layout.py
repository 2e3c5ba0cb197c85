"""Layouts: for each mesh axis, whether a tensor is split, broadcast or partial along it."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, TypeAlias

from msgspec import Struct

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import DType, dtype_name, kind_of
from sbpcheck.oracle.tensors.mesh import Mesh

Reduction: TypeAlias = Literal["sum", "avg", "max", "min"]


# Entries are compared and hashed all the time, which a Struct does faster than a dataclass.
class Split(Struct, frozen=True):
    """Each rank along the axis holds one slice of tensor dimension `dim`."""

    dim: int

    def __str__(self) -> str:
        return f"S{self.dim}"


class Broadcast(Struct, frozen=True):
    """The ranks along the axis hold equal arrays."""

    def __str__(self) -> str:
        return "B"


class Partial(Struct, frozen=True):
    """The ranks along the axis hold summands, whose `reduction` is the value."""

    reduction: Reduction = "sum"

    @property
    def adds(self) -> bool:
        return self.reduction in ("sum", "avg")

    def __str__(self) -> str:
        return "P" if self.reduction == "sum" else f"P{self.reduction}"


Entry: TypeAlias = Split | Broadcast | Partial
B = Broadcast()
P = Partial("sum")
PAVG = Partial("avg")
PMAX = Partial("max")
PMIN = Partial("min")


class Layout(tuple[Entry, ...]):
    """One entry for each mesh axis."""

    __slots__ = ()

    @staticmethod
    def parse(layout: "LayoutLike") -> "Layout":
        """Read `S0,P`, or a layout as a framework prints it, as text or as a sequence."""
        if isinstance(layout, Layout):
            return layout
        if isinstance(layout, Iterable) and not isinstance(layout, str):
            return _parse(",".join(str(entry) for entry in layout))
        return _parse(str(layout))

    @staticmethod
    def broadcast(mesh: Mesh) -> "Layout":
        return Layout([B] * mesh.ndim)

    def axes(self, *entries: Entry) -> list[int]:
        """The mesh axes that have one of these entries, outermost first."""
        return [axis for axis, entry in enumerate(self) if entry in entries]

    def partial_axes(self) -> list[int]:
        return [axis for axis, entry in enumerate(self) if isinstance(entry, Partial)]

    def parts(self, mesh: Mesh, *entries: Entry) -> int:
        """How many different parts the axes with these entries make of a tensor."""
        return math.prod([mesh.shape[axis] for axis, entry in enumerate(self) if entry in entries])

    def with_entry(self, axis: int, entry: Entry) -> "Layout":
        return Layout((*self[:axis], entry, *self[axis + 1 :]))

    def reduced(self) -> "Layout":
        """With B in the place of each partial."""
        return Layout(B if isinstance(entry, Partial) else entry for entry in self)

    def mixes_reductions(self) -> bool:
        """Whether the order of its reductions would matter, which makes a layout illegal."""
        partials = {entry for entry in self if isinstance(entry, Partial)}
        return len(partials) > 1 and partials != {P, PAVG}

    def check(self, mesh: Mesh, ndim: int, dtype: DType) -> None:
        """Raise unless a tensor with `ndim` dimensions of `dtype` can have this layout."""
        if len(self) != mesh.ndim:
            raise InputError(
                f"layout {self} does not fit mesh {mesh}; "
                f"give one entry for each mesh axis: {mesh.ndim}, not {len(self)}"
            )
        if self.mixes_reductions():
            raise InputError(f"layout {self} mixes reductions; only P and Pavg may be mixed")
        for entry in self:
            if isinstance(entry, Split) and entry.dim >= ndim:
                cure = f"split a dimension below {ndim}" if ndim else "use B or P"
                raise InputError(
                    f"layout {self} splits dimension {entry.dim} of a {ndim}-d tensor; {cure}"
                )
            if isinstance(entry, Partial) and entry not in partials_of(dtype):
                legal = ", ".join(map(str, ("S<d>", B, *partials_of(dtype))))
                raise InputError(f"{dtype_name(dtype)} cannot be {entry}; use one of {legal}")

    def __str__(self) -> str:
        return _name(self)

    def __repr__(self) -> str:
        return f"Layout.parse({str(self)!r})"


LayoutLike: TypeAlias = str | Iterable[object]


@lru_cache(maxsize=4096)
def _name(layout: Layout) -> str:
    return ",".join(map(str, layout))


def partials_of(dtype: DType) -> tuple[Partial, ...]:
    """The partial entries that are legal for a dtype."""
    return {
        "bool": (PMAX, PMIN),
        "int": (P, PMAX, PMIN),
        "float": (P, PAVG, PMAX, PMIN),
        "other": (),
    }[kind_of(dtype)]


_PARTIALS = {"": P, "sum": P, "avg": PAVG, "mean": PAVG, "max": PMAX, "min": PMIN}
# A name, perhaps behind a module path, then perhaps one argument, bare or in brackets.
_ENTRY = re.compile(
    r"(?:\w+\.)*(?P<name>split|shard|s|broadcast|replicate|b|r|partial|p)"
    r"(?:_?(?P<bare>[a-z0-9]{1,9})|\((?:\w+=)?(?P<bracketed>[a-z0-9]{0,9})\))?"
)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Layout:
    body = re.sub(r"""\s*([][(),=])\s*""", r"\1", re.sub("[\"']", "", text).strip())
    if body[:1] + body[-1:] in ("()", "[]"):
        body = body[1:-1].removesuffix(",")
    return Layout(_parse_entry(entry, text) for entry in body.split(","))


def _parse_entry(text: str, layout: str) -> Entry:
    if match := _ENTRY.fullmatch(text.lower()):
        initial, argument = match["name"][0], match["bare"] or match["bracketed"] or ""
        if initial == "s" and argument.isdigit():
            return Split(int(argument))
        if initial in "br" and not argument:
            return B
        if initial == "p" and argument in _PARTIALS:
            return _PARTIALS[argument]
    raise InputError(
        f"{text!r} in layout {layout!r} is not a layout entry; "
        "use S0, S1, ..., B, P, Pavg, Pmax or Pmin, one for each mesh axis"
    )
