"""The chain suite: what one op leaves behind, in its result or in the backend, meets another."""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations, product

from sbpcheck.oracle.cases.ids import parse_program
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.tensor import shape_name
from sbpcheck.suites.axes import Draw, Level, Matrix
from sbpcheck.suites.filling import (
    backward,
    canonical,
    drawn,
    every_variant,
    legal,
    opening,
    step,
    usual_dtype,
)
from sbpcheck.suites.forms import FORMS

# Each op that can return a partial, or a layout beyond plain SBP, in the layouts that make it.
# That is on the last mesh axis. On any before it, `{t0}`, `{t1}` and `{b}` are S0, S1 and B.
_PRODUCERS = (
    "sum/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0",
    "mean/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0",
    "max/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0",
    "min/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0",
    "norm/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0",
    "norm/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0/ord=1",
    "norm/{mesh}/f32:{k}x{m}x{n}:{t1}S0/axis=0/ord=inf",
    "sum/{mesh}/i64:{k}x{m}x{n}:{t1}S0/axis=0",
    "any/{mesh}/bool:{k}x{m}x{n}:{t1}S0/axis=0",
    "all/{mesh}/bool:{k}x{m}x{n}:{t1}S0/axis=0",
    "matmul/{mesh}/f32:{m}x{k}:{t0}S1/f32:{k}x{n}:{b}S0",
    "embedding/{mesh}/f32:{k}x{n}:{b}S0/i64:{m}:{t0}B",
    "gather/{mesh}/f32:{k}x{n}:{b}S0/i64:{m}:{t0}B/axis=0",
    "gather_along/{mesh}/f32:{m}x{k}:{t0}S1/i64:{m}x1:{t0}B/axis=1",
    "reshape/{mesh}/f32:2x{k}x{n}:{t0}S1/shape=-1x{n}",
    "sum/{mesh}/f32:{k}x{n}:{t1}S0",
    "cross_entropy/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=sum",
    "cross_entropy/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=mean",
    "nll/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=sum",
    "mse/{mesh}/f32:{k}x{n}:{b}S0/f32:{k}x{n}:{b}S0/reduction=mean",
    "log_softmax/{mesh}/f32:{m}x{k}:{t0}S1/axis=1",
)
# The ops whose forms differ in whether they may work on summands, so that every form is listed.
_EVERY_FORM = ("add", "mul", "fill", "astype")


def smoke() -> Iterator[str]:
    yield from _each_into_each("2", producers=_PRODUCERS[:1], every_form=())
    yield "chain/matmul-and-bias/ranks=2"


def standard() -> Iterator[str]:
    yield from _each_into_each("2", every_form=_EVERY_FORM)
    yield from (
        case for mesh in ("3", "2x2") for case in _each_into_each(mesh) if Draw(case).one_in(6)
    )
    yield from _used_twice(["2", "3"])
    yield from _called_twice("2")
    yield from _number_and_tensor()
    yield from every_variant("chain")


def full() -> Iterator[str]:
    for mesh in ("2", "3", "4", "2x2", "2x3"):
        yield from _each_into_each(mesh, every_form=FORMS if mesh == "2" else ())
    yield from _used_twice(["4", "2x2", "2x3"])
    yield from _called_twice("3")


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1),
    Matrix(standard, Level.STANDARD, since=1),
    Matrix(full, Level.FULL, since=1),
]


def _produced(
    mesh: str, producers: Iterable[str] = _PRODUCERS
) -> Iterator[tuple[str, str, str, int]]:
    """Each producer's id, with the dtype, the shape and the number of its result."""
    outer = mesh.count("x")
    lengths = {"k": 12, "m": 4, "n": 6} if mesh != "3" else {"k": 6, "m": 5, "n": 4}
    for producer in producers:
        text = producer.format(
            mesh=mesh, t0="S0," * outer, t1="S1," * outer, b="B," * outer, **lengths
        )
        values = parse_program(text).values
        result = values[-1].type
        yield text, dtype_name(result.dtype), shape_name(result.shape), len(values) - 1


def _each_into_each(
    mesh: str, producers: Iterable[str] = _PRODUCERS, every_form: Iterable[str] = ()
) -> Iterator[str]:
    for (start, dtype, shape, _), op in product(_produced(mesh, producers), FORMS):
        draw = Draw(f"{start}/+{op}")
        texts = [
            drawn(
                Draw(f"{start}/+{op}/{form}"),
                f"{start}/+{op}{step(form, dtype, shape)}",
                mesh,
                ["B"],
            )
            for form in FORMS[op].forms
        ]
        options = list(canonical(texts))
        # A reduction of a partial differs by whether it reduces everything.
        for text in options if op in every_form else [draw.pick(options)] if options else []:
            yield from (draw.one_in(5) and list(canonical([backward(text)]))) or [text]
        if FORMS[op].forms[1:2] == ("",) and legal(whole := f"{start}/+{op}"):
            yield whole


def _used_twice(meshes: Iterable[str]) -> Iterator[str]:
    """One result read by two steps; and two results that are both pending."""
    for mesh in meshes:
        whole = ",".join("B" * (mesh.count("x") + 1))
        for start, _, _, n in _produced(mesh):
            op, _, _, *rest = start.split("/")
            again = f"{start}/+{'/'.join([op, '_0', *rest])}"
            texts = [
                f"{start}/+add/_{n}/_{n}",
                f"{start}/+mul/_{n}/_{n}",
                f"{start}/+cast/to={whole}/+cast/_{n}/to={whole}",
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


def _called_twice(mesh: str) -> Iterator[str]:
    """Two forms of an op on one operand, which a cache of plans may take for the same call."""
    for op, forms in FORMS.items():
        dtype = usual_dtype(op)
        for (one, other), layout in product(combinations(forms.forms, 2), ["S0", "S1", "P"]):
            if _differences(one, other) == 1 and "inplace" not in one + other:
                first = opening(op, mesh, dtype, "6x6", one).replace("?", layout, 1)
                second = _same_operands(step(other, dtype, "6x6"))
                text = f"{first}/+{op}/_0{second}"
                if Draw(text).one_in(1 + len(forms.forms) // 3):
                    yield from canonical([drawn(Draw(text), text, mesh, [layout])])


def _number_and_tensor() -> Iterator[str]:
    """One call with a 0-d tensor and one with a number, which a backend may wrap as that dtype."""
    numbers = {"i64": "10", "f64": "-1.5", "f32": "-1.5"}
    for op, dtype, layout in product(["add", "mul"], numbers, ["S0", "P", "Pavg", "Pmax"]):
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
