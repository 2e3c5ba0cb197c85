"""The chain suite: what one op leaves behind, in its result or in the backend, meets another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, permutations, product

from sbpcheck.oracle.cases.ids import parse_program
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.tensor import shape_name
from sbpcheck.suites.axes import Draw, Level, Matrix, whole
from sbpcheck.suites.forms import opening, step
from sbpcheck.suites.listing import Listing
from sbpcheck.suites.matrix_builder import backward, canonical, drawn, every_variant, legal
from sbpcheck.suites.versions import EDITIONS, first_listing


@dataclass(frozen=True)
class _Additions:
    """What one version adds to the chains that start with one op."""

    listings: list[Listing]
    producers: list[str]
    pairs: list[tuple[str, Listing]]  # of a producer and a listing, of which one at least is new


def _additions(op: str, version: int) -> _Additions:
    editions = [edition for edition in EDITIONS if edition.since <= version]
    own = [each for each in editions if each.listing.op == op]
    producers = [(text, each.since) for each in own for text in each.listing.producers]
    return _Additions(
        [each.listing for each in own if each.since == version],
        [text for text, since in producers if since == version],
        [
            (text, each.listing)
            for (text, since), each in product(producers, editions)
            if version in (since, each.since)
        ],
    )


def _smoke(version: int) -> Iterator[str]:
    for listing in (edition.listing for edition in EDITIONS if edition.since == version):
        yield from _followed(first_listing("sum").producers[0], listing, "2", every_form=False)


def _standard(new: _Additions) -> Iterator[str]:
    for producer, listing in new.pairs:
        yield from _followed(producer, listing, "2", listing.every_form_in_chains)
    for mesh, pair in product(["3", "2x2"], new.pairs):
        names = _followed(*pair, mesh, every_form=False)
        yield from (name for name in names if Draw(name).one_in(6))
    yield from _used_twice(["2", "3"], new.producers)
    for listing in new.listings:
        yield from _called_twice(listing, "2")


def _full(new: _Additions) -> Iterator[str]:
    for mesh, pair in product(["2", "3", "4", "2x2", "2x3"], new.pairs):
        yield from _followed(*pair, mesh, every_form=mesh == "2")
    yield from _used_twice(["4", "2x2", "2x3"], new.producers)
    for listing in new.listings:
        yield from _called_twice(listing, "3")


def _more_meshes(new: _Additions) -> Iterator[str]:
    for mesh, (producer, listing) in product(["2x1", "2x1x2"], new.pairs):
        if Draw(f"{mesh}/{producer}/{listing.op}").one_in(24):
            yield from _followed(producer, listing, mesh, every_form=False)


def _matrices() -> Iterator[Matrix]:
    versions = sorted({edition.since for edition in EDITIONS})
    yield from (Matrix(partial(_smoke, each), Level.SMOKE, each, "sum") for each in versions)
    for op in dict.fromkeys(edition.listing.op for edition in EDITIONS):
        for version in versions:
            new = _additions(op, version)
            yield Matrix(partial(_standard, new), Level.STANDARD, version, op)
            yield Matrix(partial(_full, new), Level.FULL, version, op)
            yield Matrix(partial(_more_meshes, new), Level.STANDARD, max(version, 5), op)
    yield Matrix(lambda: iter(["chain/matmul-and-bias/ranks=2"]), Level.SMOKE, 1, "chain")
    yield Matrix(lambda: every_variant("chain"), Level.STANDARD, 1, "chain")
    for op in ("add", "mul"):
        yield Matrix(partial(_number_and_tensor, op), Level.STANDARD, 1, op)


@cache
def _produced(producer: str, mesh: str, wanted: str) -> tuple[str, str, str, int]:
    """A producer's id, with the dtype, the shape and the number of its result.

    Its layouts are those of the last mesh axis. On any before it, `{t0}`, `{t1}` and `{b}` are S0,
    S1 and B. `{k}`, `{m}` and `{n}` are lengths, and `{x}` is the shape that the next op wants.
    """
    outer = mesh.count("x")
    lengths = {"k": 12, "m": 4, "n": 6} if mesh != "3" else {"k": 6, "m": 5, "n": 4}
    entries = {"t0": "S0," * outer, "t1": "S1," * outer, "b": "B," * outer}
    text = producer.format(mesh=mesh, x=wanted.format(**lengths), **entries, **lengths)
    values = parse_program(text).values
    result = values[-1].type
    return text, dtype_name(result.dtype), shape_name(result.shape), len(values) - 1


def _followed(producer: str, listing: Listing, mesh: str, every_form: bool) -> Iterator[str]:
    """A producer, and then a listing's op on its result: in every form, or in a drawn one."""
    first, dtype, shape, _ = _produced(producer, mesh, listing.shape)
    draw = Draw(start := f"{first}/+{listing.op}")
    texts = [
        drawn(Draw(f"{start}/{form}"), start + step(form, dtype, shape), mesh, ["B"])
        for form in listing.forms
    ]
    options = list(canonical(texts))
    for text in options if every_form else [draw.pick(options)] if options else []:
        yield from (draw.one_in(5) and list(canonical([backward(text)]))) or [text]
    # A reduction of a partial differs by whether it reduces everything.
    if listing.forms[1:2] == ("",) and legal(start):
        yield start


def _called_twice(listing: Listing, mesh: str) -> Iterator[str]:
    """Two forms of an op on one operand, which a cache of plans may take for the same call."""
    op, dtype, shape = listing.op, listing.usual_dtype, listing.shaped(6, 6)
    for (one, other), layout in product(combinations(listing.forms, 2), ["S0", "S1", "P"]):
        if _differences(one, other) == 1 and "inplace" not in one + other:
            first = opening(op, mesh, dtype, shape, one).replace("?", layout, 1)
            text = f"{first}/+{op}/_0{_same_operands(step(other, dtype, shape))}"
            if Draw(text).one_in(1 + len(listing.forms) // 3):
                yield from canonical([drawn(Draw(text), text, mesh, [layout])])


def _used_twice(meshes: Iterable[str], producers: Iterable[str]) -> Iterator[str]:
    """One result read by two steps; and two results that are both pending."""
    for mesh in meshes:
        for producer in producers:
            start, _, _, n = _produced(producer, mesh, "{m}x{n}")
            op, _, _, *rest = start.split("/")
            again = f"{start}/+{'/'.join([op, '_0', *rest])}"
            texts = [
                f"{start}/+add/_{n}/_{n}",
                f"{start}/+mul/_{n}/_{n}",
                f"{start}/+cast/to={whole(mesh)}/+cast/_{n}/to={whole(mesh)}",
                f"{start}/+relu/+mul/_{n}/scalar=2",
                f"{start}/+mul/scalar=2/+mul/_{n}/scalar=3",
                f"{start}/+add/scalar=2/+add/_{n}/scalar=3",
                again,
            ]
            second = len(parse_program(again).values) - 1
            texts.append(f"{again}/+add/_{n}/_{second}")
            yield from canonical(
                [*texts, *(backward(text) for text in (texts[1], texts[-1]) if mesh == "2")]
            )


def _number_and_tensor(op: str) -> Iterator[str]:
    """One call with a 0-d tensor and one with a number, which a backend may wrap as that dtype."""
    numbers = {"i64": "10", "f64": "-1.5", "f32": "-1.5"}
    for dtype, layout in product(numbers, ["S0", "P", "Pavg", "Pmax"]):
        for one, other in permutations([f"{dtype}:0d:B", f"scalar={numbers[dtype]}"]):
            yield from canonical([f"{op}/2/{dtype}:4x6:{layout}/{one}/+{op}/_0/{other}"])


def _differences(one: str, other: str) -> int:
    """How many arguments differ, or 0 if the operands do."""
    a, b = (
        dict(part.partition("=")[::2] for part in form.split("/") if part) for form in (one, other)
    )
    changed = {name for name in a.keys() | b.keys() if a.get(name) != b.get(name)}
    return 0 if any(":" in name for name in changed) else len(changed)


def _same_operands(second: str) -> str:
    """A second step, with the first one's further operands in the place of new ones."""
    parts = second.split("/")
    return "/".join(f"_{n}" if ":" in part else part for n, part in enumerate(parts))


MATRICES = list(_matrices())
