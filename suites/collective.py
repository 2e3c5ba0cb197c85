"""The collective suite: groups made from rank lists, and each collective in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from sbpcheck.suites.axes import ALL_DTYPES, Level, Matrix, data_part
from sbpcheck.suites.matrix_builder import canonical, every_variant

# By world size: all, halves, strided, and some that leave ranks out, rank 0 among them.
_GROUPS = {
    1: ("0",),
    2: ("0,1", "1"),
    3: ("0,1,2", "0,2", "1,2"),
    4: ("0,1,2,3", "0,1:2,3", "0,2:1,3", "2,3", "0,1,3"),
    6: ("0,1,2,3,4,5", "0,1,2:3,4,5", "0,3:1,4:2,5", "1,3,4"),
}
_EIGHT = {8: ("0,1,2,3,4,5,6,7", "0,1,2,3:4,5,6,7", "0,4:1,5:2,6:3,7", "0,2:1,3:4,6:5,7", "3,5,6")}
_REFUSED = (
    "groups=1/bare=1",
    "groups=empty",
    "groups=0,0",
    "groups=0,1,1",
    "groups=0,{size}",
    "groups=-1,0",
    "groups=0,1:1,{last}/called=model",
    "groups=0,1/via=unknown",
)
_SLOTTED = ("all_gather", "reduce_scatter", "all_to_all")


def smoke() -> Iterator[str]:
    yield from _collectives({2: ["0,1"], 4: ["0,2:1,3"]}, ["f32"], ["3"])
    yield "new_group/2/f32:2:S0/groups=0,1"
    yield "new_group/2/f32:2:S0/groups=0,0"


def standard() -> Iterator[str]:
    yield from _collectives(_GROUPS, ["f32"], ["5"])
    yield from _collectives({3: ["0,1,2"]}, ALL_DTYPES, ["2x3"])
    # One element, none, and enough for a library to change its algorithm.
    yield from _collectives({3: ["0,1,2"], 4: ["0,2:1,3"]}, ["f32"], ["", "0", "40001"])
    yield from _collectives({3: ["0,1,2"]}, ["f32", "i32"], ["2x3"], ["extremes", "transposed"])
    yield from _new_groups({size: _GROUPS[size] for size in (3, 4)})
    yield from every_variant("collective")


def full() -> Iterator[str]:
    yield from _collectives(_GROUPS | _EIGHT, ALL_DTYPES, ["5"])
    yield from _collectives(_GROUPS | _EIGHT, ["f32"], ["", "0", "40001"])
    yield from _collectives({4: _GROUPS[4]}, ["f32", "i64"], ["2x3"], ["extremes", "strided"])
    yield from _new_groups(_EIGHT)


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=2),
    Matrix(standard, Level.STANDARD, since=2),
    Matrix(full, Level.FULL, since=2),
]


def _collectives(
    worlds: Mapping[int, Sequence[str]],
    dtypes: Sequence[str],
    shapes: Sequence[str],
    recipes: Sequence[str] = ("",),
) -> Iterator[str]:
    """`shapes` are those of a buffer, or of a slot."""
    for size, choices in worlds.items():
        for groups, dtype, shape, recipe in product(choices, dtypes, shapes, recipes):
            members = groups.partition(":")[0].count(",") + 1
            for op, arguments in _calls(members):
                lengths = [size, *[members] * (op in _SLOTTED), *filter(None, [shape])]
                x = f"{dtype}:{'x'.join(map(str, lengths))}:S0"
                text = f"{op}/{size}/{x}/groups={groups}{arguments}{data_part(recipe)}"
                yield from canonical([text])


def _calls(members: int) -> Iterable[tuple[str, str]]:
    last = members - 1
    return [
        *product(["all_reduce", "reduce_scatter"], ["/by=sum", "/by=max", "/by=min"]),
        *product(["all_gather", "all_to_all"], [""]),
        *product(["broadcast"], ["/root=0", f"/root={last}"]),
        *product(["reduce"], [f"/by=sum/root={last}", "/by=max/root=0"]),
        *product(["send"], [f"/root=0/peer={last}", f"/root={last}/peer=0"]),
    ]


def _new_groups(worlds: Mapping[int, Sequence[str]]) -> Iterator[str]:
    for size, choices in worlds.items():
        legal = [f"groups={groups}" for groups in (*choices, "0,1:1,2", "2,0")]
        for form in [*legal, "groups=0,1/called=model", *_REFUSED]:
            yield f"new_group/{size}/f32:{size}:S0/{form.format(size=size, last=size - 1)}"
