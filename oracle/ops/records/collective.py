"""The ops of the suite `collective`. Row r of their tensor is the buffer of rank r."""

import re
from collections.abc import Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError, RefusalError
from sbpcheck.oracle.limits import MAX_RANKS
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import Parameter, choice, flag, optional, parse_integer
from sbpcheck.oracle.ops.definition import Headroom, Op, OpDoc, only
from sbpcheck.oracle.ops.primitives.collectives import Groups
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name


def _parse_groups(text: str) -> Groups:
    if len(re.split("[:,]", text)) > MAX_RANKS:
        raise InputError(f"groups= names too many ranks; name at most {MAX_RANKS}")
    return tuple(
        () if group.strip().lower() == "empty" else tuple(map(parse_integer, group.split(",")))
        for group in text.split(":")
    )


def _show_groups(groups: Groups) -> str:
    return ":".join(",".join(map(str, group)) or "empty" for group in groups)


def _parse_word(text: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_-]{0,39}", text.lower()):
        raise InputError(f"{text[:40]!r} is no name; use a short word")
    return text.lower()


_GROUPS = Parameter("groups", _parse_groups, example="0,1:2,3", show=_show_groups)
_BY = choice("by", "sum", "max", "min")
_ROOT = Parameter("root", parse_integer, example="0")
_PEER = Parameter("peer", parse_integer, example="1")


def _check_buffers(x: TensorType) -> None:
    size = x.mesh.size
    if x.mesh != Mesh.parse(size) or x.shape[:1] != (size,) or x.layout != Layout([Split(0)]):
        raise InputError(
            f"{x} on mesh {x.mesh} is not one row for each rank of a world; "
            "use a mesh like 4 and a tensor like f32:4x3:S0"
        )


def _fault_of(group: tuple[int, ...], size: int) -> str:
    if not group:
        return "a group has no ranks"
    if outside := [rank for rank in group if not 0 <= rank < size]:
        return f"a world of {size} has no rank {outside[0]}"
    return "a group names a rank twice" if len(set(group)) < len(group) else ""


def check_new_groups(
    size: int, groups: Groups, called: str = "", via: str = "", bare: int = 0
) -> None:
    """Raises `RefusalError` unless a world of `size` can have these groups."""
    faults = [
        *["the ranks are not a list"] * bare,
        *(_fault_of(group, size) for group in groups),
        *[f"the name {called} is reused for other ranks"] * bool(called and len(set(groups)) > 1),
        *[f"there is no communication backend {via}"] * bool(via),
    ]
    for fault in filter(None, faults):
        raise RefusalError(fault)


def _new_group(x: Tracer, *, groups: Groups, checked: bool = False, **how: Any) -> Tracer:
    _check_buffers(x.type)
    if how.get("bare") and any(len(group) != 1 for group in groups):
        raise InputError("bare=1 passes one rank in the place of a list; name groups of one")
    if checked:  # Not while types are worked out: a call that must be refused is a legal case.
        check_new_groups(x.type.mesh.size, groups, **how)
    return prims.cast(x, to=x.type.known_layout)


def _tags(x: TensorType, *, groups: Groups, **_: Any) -> Iterator[str]:
    if any(len(group) < x.mesh.size for group in groups):
        yield "subgroup"


NEW_GROUP = Op(
    name="new_group",
    suite="collective",
    doc=OpDoc(
        meaning="Every rank creates each of `groups=`, and x stays as it is. Groups are rank lists "
        "with `:` between them, and `empty` has no ranks. `called=` is a name for them all. "
        "These must be refused: an empty group, a duplicate or out-of-range rank, one name for "
        "different groups, a rank that is in no list (`bare=1`), and a communication backend that "
        "does not exist (`via=unknown`).",
        gradient="None.",
        bound="Exact.",
        example="new_group/2/f32:2:S0/groups=0,1",
    ),
    operands=("x",),
    parameters=(
        _GROUPS,
        optional("called", _parse_word, "model"),
        optional("via", choice("via", "unknown").parse, "unknown"),
        flag("bare"),
    ),
    define=_new_group,
    constants=(0,),
    headroom=only("moves"),
    tags=_tags,
    # Only a member of both groups can tell that a name is reused.
    involves=lambda groups, **_: set(groups[0]).intersection(*groups),
    conventions=lambda *_: {"checked": True},
    lays_out=True,
    aliases=True,
)


def _check_groups(x: TensorType, groups: Groups, slots: bool, members: dict[str, int]) -> None:
    everyone = [rank for group in groups for rank in group]
    for group in groups:
        if fault := _fault_of(group, x.mesh.size):
            raise InputError(f"{fault}; only new_group takes such a group")
        if list(group) != sorted(group):
            raise InputError("libraries differ on the order of members; list ranks in rising order")
        if slots and x.shape[1:2] != (len(group),):
            raise InputError(
                f"{shape_name(x.shape)} has no slot for each of {len(group)} members; "
                f"use a shape like {x.mesh.size}x{len(group)}x3"
            )
        for name, member in members.items():
            if not 0 <= member < len(group):
                raise InputError(f"{name}={member} is no member; use 0 to {len(group) - 1}")
    if len(set(everyone)) < len(everyone):
        raise InputError("a rank is in two groups at once; give each group a step of its own")
    if len(set(members.values())) < len(members):
        raise InputError("a member cannot send to itself; use another peer=")


def _headroom(x: TensorType, *, groups: Groups, by: str = "", **_: Any) -> Headroom:
    if by == "sum":
        return Headroom("adds", max(map(len, groups)))
    return Headroom("compares" if by else "moves")


def _members(groups: Groups, root: int = 0, peer: int | None = None, **_: Any) -> list[int]:
    return [rank for g in groups for rank in (g if peer is None else (g[root], g[peer]))]


def _collective(name: str, meaning: str, *parameters: Parameter, slots: bool = False) -> Op:
    def define(x: Tracer, *, groups: Groups, by: str = "", **members: int) -> Tracer:
        _check_buffers(x.type)
        _check_groups(x.type, groups, slots, members)
        if by == "sum" and x.type.kind == "bool":
            raise InputError("bools have no sum; use by=max or by=min")
        return prims.collective(x, kind=name, groups=groups, by=by, **members)

    example = "".join(f"/{p.name}={p.example}" for p in parameters)
    return Op(
        name=name,
        suite="collective",
        doc=OpDoc(
            meaning=meaning,
            gradient="None.",
            bound="That of a sum, or exact." if _BY in parameters else "Exact.",
            example=f"{name}/2/f32:2x2x3:S0/groups=0,1{example}",
        ),
        operands=("x",),
        parameters=(_GROUPS, *parameters),
        define=define,
        constants=(0,),
        headroom=_headroom,
        tags=_tags,
        involves=_members,
        lays_out=True,
    )


ALL_REDUCE = _collective(
    "all_reduce",
    "Row r of x is the buffer of rank r, so x is `S0` on a whole world. In each of the "
    "disjoint `groups=`, every member gets the sum, max or min (`by=`) of the members' "
    "buffers. In all collectives, members are counted from 0 in rising order of rank, and what "
    "is not said to change stays as it is, outside the groups too.",
    _BY,
)
ALL_GATHER = _collective(
    "all_gather",
    "A buffer has a slot for each member, along axis 1 of x. Slot j of every member becomes "
    "slot j of member j.",
    slots=True,
)
REDUCE_SCATTER = _collective(
    "reduce_scatter",
    "Slot i of member i becomes the reduction of every member's slot i.",
    _BY,
    slots=True,
)
ALL_TO_ALL = _collective("all_to_all", "Slot j of member i becomes slot i of member j.", slots=True)
BROADCAST = _collective("broadcast", "Every member gets the buffer of member `root=`.", _ROOT)
REDUCE = _collective(
    "reduce", "Member `root=` gets the reduction of the members' buffers.", _BY, _ROOT
)
SEND = _collective("send", "Member `peer=` gets the buffer of member `root=`.", _ROOT, _PEER)
