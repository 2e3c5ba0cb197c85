"""The op of the suite `randint`."""

from collections.abc import Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.randomness import judge_draws
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import Parameter, flag, parse_integer, parse_tensor
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.tracing import Apply, Tracer
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import TensorType


def _randint(
    apply: Apply[Any],
    *,
    low: int,
    high: int,
    out: TensorType,
    key: str = "",
    drawn: Array | None = None,
    **_: Any,
) -> Tracer:
    if not all(-(2**63) <= end < 2**63 for end in (low, high)):
        raise InputError("no framework takes ends past i64; use -2**63 to 2**63 - 1")
    plain = out.laid_out(out.known_layout.reduced())
    numbers = prims.randint(apply, out=plain, low=low, high=high, key=key, drawn=drawn)
    return numbers if plain == out else prims.cast(numbers, to=out.known_layout)


def _tags(*, low: int, high: int, out: TensorType, generator: int = 0) -> Iterator[str]:
    if generator:
        yield "generator"


RANDINT = Op(
    name="randint",
    suite="randint",
    doc=OpDoc(
        meaning="Independent, uniform whole numbers from `low=` up to but not including `high=`, "
        "as the tensor `out=`. They come from the global seed, or with `generator=1` from a "
        "generator object. An empty range, and one that the dtype cannot hold, must be refused. "
        "It is judged by [properties](oracle.md#random-ops).",
        gradient="None.",
        bound="None.",
        example="randint/2/low=0/high=10/out=i64:4x6:S0",
    ),
    operands=(),
    parameters=(
        Parameter("low", parse_integer, example="0", implied="0"),
        Parameter("high", parse_integer, example="10"),
        Parameter("out", parse_tensor, example="i64:4x6:S0", on_mesh=True),
        flag("generator"),
    ),
    define=_randint,
    headroom=only("moves"),
    tags=_tags,
    lays_out=True,
    drawn=0,
    judge_draws=judge_draws,
)
