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


class Strided(Split, frozen=True):
    """A split that is made after those of the later mesh axes, as by DTensor's `_StridedShard`."""

    def __str__(self) -> str:
        return f"SS{self.dim}"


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
        return layout if isinstance(layout, Layout) else _parse(_text(layout))

    @staticmethod
    def parse_on(layout: "LayoutLike", mesh: Mesh) -> "Layout":
        """As `parse`. The split factor that a framework prints for a strided shard must fit."""
        text = _text(layout)
        parsed = _parse(text)
        for axis, entry in enumerate(_entry_texts(text) if len(parsed) == mesh.ndim else ()):
            given = (match := _STRIDED.fullmatch(entry.lower())) and match["factor"]
            if given and int(given) != (factor := parsed.split_factor(mesh, axis)):
                raise InputError(
                    f"{entry} has the split factor {given}, but the later axes of mesh {mesh} "
                    f"split that dimension into {factor}; only shards that are one slice are known"
                )
        return parsed

    @staticmethod
    def broadcast(mesh: Mesh) -> "Layout":
        return Layout([B] * mesh.ndim)

    def axes(self, *entries: Entry) -> list[int]:
        """The mesh axes that have one of these entries, outermost first."""
        return [axis for axis, entry in enumerate(self) if entry in entries]

    def nesting(self, dim: int) -> list[int]:
        """The mesh axes that split a dimension, in the order in which they do."""
        return self.axes(Split(dim)) + self.axes(Strided(dim))[::-1]

    def axis_order(self) -> list[int]:
        """An order of the mesh's axes in which each split is nested in those before it."""
        strided = [axis for axis, entry in enumerate(self) if isinstance(entry, Strided)]
        return [axis for axis in range(len(self)) if axis not in strided] + strided[::-1]

    def without_unit_axes(self, mesh: Mesh) -> "Layout":
        """With B on each axis of size 1, along which every entry means the same."""
        entries = [entry if size > 1 else B for entry, size in zip(self, mesh.shape, strict=True)]
        for axis, entry in reversed(list(enumerate(entries))):
            if isinstance(entry, Strided) and Split(entry.dim) not in entries[axis:]:
                entries[axis] = Split(entry.dim)
        return Layout(entries)

    def is_strided(self) -> bool:
        return any(isinstance(entry, Strided) for entry in self)

    def split_factor(self, mesh: Mesh, axis: int) -> int:
        """Of a strided entry: into how many parts the later axes have split its dimension."""
        entry = self[axis]
        assert isinstance(entry, Strided)
        return math.prod(mesh.shape[later] for later in self.nesting(entry.dim) if later > axis)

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
        _check_strides(self)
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


# SS0, or one of DTensor's spellings: _S(0, 2) and _StridedShard(dim=0, sf=2).
_STRIDED = re.compile(
    r"(?:\w+\.)*(?:ss|_s\(|_?stridedshard\((?:dim=)?)(?P<dim>[0-9]{1,9})"
    r"(?:(?:,(?:\w+=)?(?P<factor>[0-9]{1,9}))?\))?"
)


def _text(layout: LayoutLike) -> str:
    if isinstance(layout, Iterable) and not isinstance(layout, str):
        return ",".join(str(entry) for entry in layout)
    return str(layout)


def _entry_texts(text: str) -> list[str]:
    body = re.sub(r"""\s*([][(),=])\s*""", r"\1", re.sub("[\"']", "", text).strip())
    if body[:1] + body[-1:] in ("()", "[]"):
        body = body[1:-1].removesuffix(",")
    return re.split(r",(?![\w=]{1,30}\))", body)  # but not at a comma between arguments


@lru_cache(maxsize=4096)
def _parse(text: str) -> Layout:
    layout = Layout(_parse_entry(entry, text) for entry in _entry_texts(text))
    _check_strides(layout)
    return layout


def _check_strides(layout: Layout) -> None:
    for axis, entry in enumerate(layout):
        if isinstance(entry, Strided) and Split(entry.dim) not in layout[axis:]:
            raise InputError(
                f"in layout {layout}, no later mesh axis splits dimension {entry.dim} before "
                f"{entry} does; write it like {entry},S{entry.dim}"
            )


def _parse_entry(text: str, layout: str) -> Entry:
    if match := _STRIDED.fullmatch(text.lower()):
        return Strided(int(match["dim"]))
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
        "use S0, S1, ..., SS0, B, P, Pavg, Pmax or Pmin, one for each mesh axis"
    )
