"""Functions of one tensor, element by element. Each needs its operand reduced."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, Terms, precise_dtype, reductions
from sbpcheck.oracle.ops.primitives.arithmetic import minus, scaled
from sbpcheck.oracle.ops.primitives.definition import (
    Apply,
    Primitive,
    SignatureTable,
    T,
    like,
    splits,
    tabled,
)
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.tensors.dtypes import Array, DType, bounds, kind_of, precision, widen
from sbpcheck.oracle.tensors.layout import PMAX, PMIN, B, Entry
from sbpcheck.oracle.tensors.tensor import TensorType

# What math libraries keep to, in roundings of half a unit in the last place each. Those of erf
# and tanh are of the size 1, and not of the result: vectorised versions are no better near 0.
ROUNDINGS = {"exp": 4, "log": 4, "power": 4, "erf": 16, "tanh": 16}


def _table(*partials: Entry) -> Callable[..., SignatureTable]:
    return lambda x, **_: {(entry,): entry for entry in (B, *splits(x), *partials)}


def _spread(function: Callable[[Array], Array], x: Reference) -> tuple[Array, Array]:
    """A monotonic function's value, and how far its operand's error can move that."""
    value = function(x.precise)
    if not x.error.any():
        return np.asarray(value), np.zeros(x.value.shape)
    up, down = (np.abs(function(x.precise + step) - value) for step in (x.error, -x.error))
    return np.asarray(value), np.where(x.error == 0, 0.0, np.maximum(up, down)).astype(np.float64)


def _function(
    name: str,
    function: Callable[..., Array],
    gradient: Callable[..., Sequence[Any]],
    size: Callable[..., Array] = lambda _x, y, **_: np.abs(y),
    pole_at_zero: Callable[..., bool] = lambda **_: False,
) -> Primitive:
    """A function that rounds. `size` gives what its error is relative to."""

    def reference(result: TensorType, x: Reference, **arguments: Any) -> Reference:
        value, error = _spread(lambda array: function(array, **arguments), x)
        scale = np.nan_to_num(size(x.precise, value, **arguments).astype(np.float64), posinf=0)
        y = Reference(result, value)
        # What underflows in the reference still has a size, or it would count as an exact zero.
        scale = np.where((scale == 0) & (name == "exp"), np.finfo(np.float64).tiny, scale)
        error = y.rounded(Terms(scale, np.zeros(scale.shape), error), ROUNDINGS[name]).error
        if pole_at_zero(**arguments):  # There, as in the slope of a zero norm, anything goes.
            pole = np.abs(x.precise) <= x.error
            value, error = np.where(pole, 0, value), np.where(pole, np.inf, error)
        return Reference.settled(result, value, error)

    return Primitive(
        name=name,
        result=like,
        reference=reference,
        signature=tabled(_table()),
        local=lambda _site, x, **arguments: function(widen(x), **arguments).astype(x.dtype),
        gradient=gradient,
    )


def _erf(x: Array) -> Array:
    if x.dtype.itemsize <= 8:
        return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))
    import mpmath  # numpy has no erf, and the standard library none past f64

    def precise(number: Any) -> Any:
        high = float(number)
        with mpmath.workprec(128):
            value = mpmath.erf(mpmath.mpf(high) + float(np.nan_to_num(number - high)))
            return x.dtype.type(float(value)) + float(value - float(value))

    return np.array([precise(number) for number in x.flat], x.dtype).reshape(x.shape)


def _power(x: Array, over: int, under: int = 1) -> Array:
    """|x| to the power of a fraction, with the sign of x where the power is whole and odd."""
    size = np.abs(x) ** (x.dtype.type(over) / under)
    return np.asarray(np.copysign(size, x) if under == 1 and over % 2 else size)


def _power_size(x: Array, y: Array, over: int, under: int = 1) -> Array:
    """A root's exponent is itself rounded, unless it is a half."""
    stretch = np.abs(np.log(np.where(y > 0, y, 1))) / ROUNDINGS["power"] if under > 2 else 0
    return np.asarray(np.abs(y) * (1 + stretch))


def _power_gradient(apply: Apply[T], g: T, _y: T, x: T, *, over: int, under: int = 1) -> list[T]:
    slope = x if (over, under) == (2, 1) else apply("power", x, over=over - under, under=under)
    return [apply("times", g, scaled(apply, slope, over / under))]


def _erf_gradient(apply: Apply[T], g: T, _y: T, x: T) -> list[T]:
    bell = apply("exp", apply("negate", apply("power", x, over=2)))
    return [apply("times", g, scaled(apply, bell, 2 / math.sqrt(math.pi)))]


def _tanh_gradient(apply: Apply[T], g: T, y: T, _x: T) -> list[T]:
    return [apply("times", g, minus(apply, constant(apply, y, 1), apply("power", y, over=2)))]


EXP = _function("exp", np.exp, lambda apply, g, y, _x: [apply("times", g, y)])
LOG = _function("log", np.log, lambda apply, g, _y, x: [apply("over", g, x)])
POWER = _function("power", _power, _power_gradient, _power_size, lambda over, **_: over < 0)
ERF = _function("erf", _erf, _erf_gradient, lambda x, _y: np.ones_like(x))
TANH = _function("tanh", np.tanh, _tanh_gradient, lambda x, _y: np.ones_like(x))


def _ends(dtype: DType, low: float | None, high: float | None) -> tuple[Array, Array]:
    """A clamp's bounds, rounded to the dtype. Rounding them later gives the same result."""
    least, most = bounds(dtype)
    number = float if kind_of(dtype) == "float" else int
    return (
        np.array(least if low is None else number(low)).astype(dtype),
        np.array(most if high is None else number(high)).astype(dtype),
    )


def _clip(x: Array, dtype: DType, low: float | None, high: float | None) -> Array:
    least, most = (widen(end) for end in _ends(dtype, low, high))
    return np.asarray(np.minimum(np.maximum(widen(x), least), most))


def _clip_reference(result: TensorType, x: Reference, **ends: float | None) -> Reference:
    if result.kind != "float":
        return Reference(result, _clip(x.value, result.dtype, **ends))
    return Reference.settled(result, *_spread(lambda a: _clip(a, result.dtype, **ends), x))


CLIP = Primitive(
    name="clip",
    result=like,
    reference=_clip_reference,
    signature=tabled(_table(PMAX, PMIN)),
    local=lambda _site, x, **ends: _clip(x, x.dtype, **ends).astype(x.dtype),
    gradient=lambda apply, g, _y, x, **ends: [apply("times", g, apply("inside", x, **ends))],
)


def _inside(x: Array, dtype: DType, low: float | None, high: float | None) -> Array:
    least, most = (widen(end) for end in _ends(dtype, low, high))
    return np.asarray((least < widen(x)) & (widen(x) < most)).astype(np.float64)


def _inside_reference(result: TensorType, x: Reference, **ends: float | None) -> Reference:
    """On a kink, or within rounding of one, any slope from 0 to 1 is right."""
    least, most = (np.abs(x.precise - widen(end)) for end in _ends(result.dtype, **ends))
    near = np.minimum(least, most) <= x.error
    return Reference.settled(
        result, np.where(near, 0.5, _inside(x.value, result.dtype, **ends)), near / 2
    )


# 1 where a clamp leaves its operand alone, and 0 elsewhere.
INSIDE = Primitive(
    name="inside",
    result=like,
    reference=_inside_reference,
    signature=tabled(_table()),
    local=lambda _site, x, **ends: _inside(x, x.dtype, **ends).astype(x.dtype),
)

ABS = Primitive(
    name="abs",
    result=like,
    reference=lambda result, x: Reference.settled(result, np.abs(x.value), x.error),
    signature=tabled(_table()),
    local=lambda _site, x: np.abs(x),
    gradient=lambda apply, g, _y, x: [
        apply(
            "times",
            g,
            minus(
                apply, apply("inside", x, low=0, high=None), apply("inside", x, low=None, high=0)
            ),
        )
    ],
)


def _convert(x: Array, dtype: DType) -> Array:
    if kind_of(dtype) == "float" and kind_of(x.dtype) != "float" and dtype.itemsize == 2:
        x = x.astype(np.float64)
    return widen(x).astype(dtype)


def _convert_reference(result: TensorType, x: Reference, *, dtype: DType) -> Reference:
    source = x.type
    if source.kind == "float" and result.kind != "float":
        return _truncated(result, x)
    if result.kind != "float":
        bulk = None if result.kind == "bool" else x.bulk
        return Reference(result, _convert(x.value, dtype), bulk=bulk)
    if x.bulk is not None:
        # Summands that wrap are no larger than the dtype, and as floats would not wrap back.
        size = np.minimum(x.bulk, source.mesh.size * 2.0 ** (8 * source.dtype.itemsize))
        x = replace(x, terms=Terms(size, np.ones(size.shape), np.zeros(size.shape)), partial=True)
    # Libraries go from a wide dtype to 16 bits by way of f32, which rounds twice.
    twice = dtype.itemsize == 2 and (source.dtype.itemsize == 8 or source.dtype == np.int32)
    if x.terms is None and not twice:
        return Reference(result, _convert(x.value, dtype), partial=x.partial)
    value = widen(x.value).astype(precise_dtype(dtype))
    terms = x.terms or Terms.single(value.astype(np.float64))
    if source.dtype == np.int64:  # Its lowest bits may be gone from `value`.
        terms = replace(terms, grain=np.minimum(terms.grain, 1))
    roundings = 1 + twice * 2.0 ** (precision(dtype) - 24) + reductions(x)
    return Reference(result, value, partial=x.partial).rounded(terms, roundings)


def _truncated(result: TensorType, x: Reference) -> Reference:
    """Floats as integers or bools. Where the dtype cannot hold them, devices differ."""
    value = x.precise
    if result.kind == "bool":
        return Reference.settled(result, value != 0, (x.error > 0) & (np.abs(value) <= x.error))
    low, high = bounds(result.dtype)
    fits = (value - x.error > low - 1.0) & (value + x.error < high + 1.0)
    whole, error = _spread(np.trunc, x)
    whole = np.where(fits, whole, 0).astype(result.dtype)
    return Reference.settled(result, whole, np.where(fits, error, np.inf))


def _convert_table(x: TensorType, *, dtype: DType) -> SignatureTable:
    floats = x.kind == kind_of(dtype) == "float"
    return _table(PMAX, PMIN)(x) if floats else _table()(x)


CONVERT = Primitive(
    name="convert",
    result=lambda x, *, dtype: replace(like(x), dtype=dtype),
    reference=_convert_reference,
    signature=tabled(_convert_table),
    local=lambda _site, x, *, dtype: _convert(x, dtype),
    gradient=lambda apply, g, _y, x, **_: [
        apply("convert", g, dtype=x.type.dtype) if x.type.kind == "float" else None
    ],
)

ALL = (EXP, LOG, POWER, ERF, TANH, CLIP, INSIDE, ABS, CONVERT)
