"""Functions of one tensor, element by element. Each needs its operand reduced."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.reference import Reference, Terms
from sbpcheck.oracle.ops.primitives.arithmetic import div, mul, neg, scale, sub
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    from_table,
    same_type,
    splits,
)
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, DType, bounds, dtype_name, kind_of, widen
from sbpcheck.oracle.tensors.layout import PMAX, PMIN, B, Entry
from sbpcheck.oracle.tensors.tensor import TensorType

# What math libraries keep to, in roundings of half a unit in the last place each. Those of erf
# and tanh are of the size 1, and not of the result: vectorised versions are no better near 0.
ROUNDINGS = {"exp": 4, "log": 4, "power": 4, "erf": 16, "tanh": 16}


def elementwise_table(*partials: Entry) -> Callable[..., SignatureTable]:
    return lambda x, **_: {(entry,): entry for entry in (B, *splits(x), *partials)}


def value_and_error(function: Callable[[Array], Array], x: Reference) -> tuple[Array, Array]:
    """A monotonic function's value, and how far its operand's error can move that."""
    value = function(x.precise)
    if not x.error.any():
        return np.asarray(value), np.zeros(x.value.shape)
    up, down = (np.abs(function(x.precise + step) - value) for step in (x.error, -x.error))
    return np.asarray(value), np.where(x.error == 0, 0.0, np.maximum(up, down)).astype(np.float64)


def _same_floats(x: TensorType, **_: Any) -> TensorType:
    if x.kind != "float":
        raise InputError(f"it takes no {dtype_name(x.dtype)}; use a dtype of kind float")
    return same_type(x)


def _function(
    name: str,
    function: Callable[..., Array],
    gradient: Callable[..., Sequence[Any]],
    size: Callable[..., Array] = lambda _x, y, **_: np.abs(y),
    pole_at_zero: Callable[..., bool] = lambda **_: False,
) -> Primitive:
    """A function that rounds. `size` gives what its error is relative to."""

    def reference(result: TensorType, x: Reference, **arguments: Any) -> Reference:
        value, error = value_and_error(lambda array: function(array, **arguments), x)
        relative_to = np.nan_to_num(
            size(x.precise, value, **arguments).astype(np.float64), posinf=0
        )
        y = Reference(result, value)
        # What underflows in the reference still has a size, or it would count as an exact zero.
        relative_to = np.where(
            (relative_to == 0) & (name == "exp"), np.finfo(np.float64).tiny, relative_to
        )
        error = y.rounded(
            Terms(relative_to, np.zeros(relative_to.shape), error), ROUNDINGS[name]
        ).error
        if pole_at_zero(**arguments):  # There, as in the slope of a zero norm, anything goes.
            pole = np.abs(x.precise) <= x.error
            value, error = np.where(pole, 0, value), np.where(pole, np.inf, error)
        return Reference.settled(result, value, error)

    return Primitive(
        name=f"prims.{name}",
        result=_same_floats,
        reference=reference,
        signature=from_table(elementwise_table()),
        local=lambda _context, x, **arguments: function(widen(x), **arguments).astype(x.dtype),
        gradient=gradient,
        is_singular=lambda numerator=1, denominator=1: name == "log" or numerator < denominator,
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


def _power(x: Array, numerator: int, denominator: int = 1) -> Array:
    """|x| to the power of a fraction, with the sign of x where the power is whole and odd."""
    size = np.abs(x) ** (x.dtype.type(numerator) / denominator)
    return np.asarray(np.copysign(size, x) if denominator == 1 and numerator % 2 else size)


def _power_size(x: Array, y: Array, numerator: int, denominator: int = 1) -> Array:
    """A root's exponent is itself rounded, unless it is a half."""
    stretch = np.abs(np.log(np.where(y > 0, y, 1))) / ROUNDINGS["power"] if denominator > 2 else 0
    return np.asarray(np.abs(y) * (1 + stretch))


def _power_gradient(
    g: Tracer, _y: Tracer, x: Tracer, *, numerator: int, denominator: int = 1
) -> list[Tracer]:
    slope = (
        x if (numerator, denominator) == (2, 1) else power(x, numerator - denominator, denominator)
    )
    return [mul(g, scale(slope, numerator / denominator))]


def _erf_gradient(g: Tracer, _y: Tracer, x: Tracer) -> list[Tracer]:
    bell = exp(neg(power(x, 2)))
    return [mul(g, scale(bell, 2 / math.sqrt(math.pi)))]


def _tanh_gradient(g: Tracer, y: Tracer, _x: Tracer) -> list[Tracer]:
    return [mul(g, sub(constant(y, 1), power(y, 2)))]


EXP = _function("exp", np.exp, lambda g, y, _x: [mul(g, y)])
LOG = _function("log", np.log, lambda g, _y, x: [div(g, x)])
POWER = _function(
    "power", _power, _power_gradient, _power_size, lambda numerator, **_: numerator < 0
)
ERF = _function("erf", _erf, _erf_gradient, lambda x, _y: np.ones_like(x))
TANH = _function("tanh", np.tanh, _tanh_gradient, lambda x, _y: np.ones_like(x))


def exp(x: Tracer) -> Tracer:
    return EXP.bind(x)


def log(x: Tracer) -> Tracer:
    return LOG.bind(x)


def erf(x: Tracer) -> Tracer:
    return ERF.bind(x)


def tanh(x: Tracer) -> Tracer:
    return TANH.bind(x)


def power(x: Tracer, numerator: int, denominator: int = 1) -> Tracer:
    return POWER.bind(x, numerator=numerator, denominator=denominator)


def _root_reference(result: TensorType, x: Reference) -> Reference:
    """NaN below zero. Within rounding of zero, the operand may lie on either side."""
    root = POWER.reference(result, x, numerator=1, denominator=2)
    negative, maybe_negative = x.precise + x.error < 0, x.precise - x.error < 0
    error = np.where(negative, 0, np.where(maybe_negative, np.inf, root.error))
    return Reference.settled(result, np.where(maybe_negative, np.nan, root.value), error)


def _root_slope_reference(result: TensorType, x: Reference) -> Reference:
    """Open outside the domain: an earlier op may drop that NaN, or multiply it by zero."""
    slope = POWER.reference(result, x, numerator=-1, denominator=2)
    inside = x.precise > x.error
    return Reference.settled(
        result, np.where(inside, slope.value, 0), np.where(inside, slope.error, np.inf)
    )


# Twice the slope of a square root.
RSQRT = replace(
    POWER,
    name="prims.rsqrt",
    reference=_root_slope_reference,
    local=lambda _context, x: (widen(x) ** -0.5).astype(x.dtype),
    gradient=None,
    is_singular=lambda: True,
)
# Unlike `power`, it is for operands that may be negative.
SQRT = replace(
    POWER,
    name="prims.sqrt",
    reference=_root_reference,
    local=lambda _context, x: np.sqrt(widen(x)).astype(x.dtype),
    gradient=lambda g, _y, x: [mul(g, scale(RSQRT.bind(x), 0.5))],
    is_singular=lambda: True,
)


def sqrt(x: Tracer) -> Tracer:
    return SQRT.bind(x)


def _ends(dtype: DType, low: float | None, high: float | None) -> tuple[Array, Array]:
    """A clamp's bounds, rounded to the dtype. Rounding them later gives the same result."""
    least, most = bounds(dtype)
    number = float if kind_of(dtype) == "float" else int
    return (
        np.array(least if low is None else number(low)).astype(dtype),
        np.array(most if high is None else number(high)).astype(dtype),
    )


def _clamp(x: Array, dtype: DType, low: float | None, high: float | None) -> Array:
    least, most = (widen(end) for end in _ends(dtype, low, high))
    return np.asarray(np.minimum(np.maximum(widen(x), least), most))


def _clamp_reference(result: TensorType, x: Reference, **ends: float | None) -> Reference:
    if result.kind != "float":
        return Reference(result, _clamp(x.value, result.dtype, **ends))
    return Reference.settled(result, *value_and_error(lambda a: _clamp(a, result.dtype, **ends), x))


CLAMP = Primitive(
    name="prims.clamp",
    result=same_type,
    reference=_clamp_reference,
    signature=from_table(elementwise_table(PMAX, PMIN)),
    local=lambda _context, x, **ends: _clamp(x, x.dtype, **ends).astype(x.dtype),
    gradient=lambda g, _y, x, **ends: [mul(g, clamp_slope(x, **ends))],
)


def clamp(x: Tracer, *, low: float | None, high: float | None) -> Tracer:
    return CLAMP.bind(x, low=low, high=high)


def _slope(x: Array, dtype: DType, low: float | None, high: float | None) -> Array:
    least, most = (widen(end) for end in _ends(dtype, low, high))
    return np.asarray((least < widen(x)) & (widen(x) < most)).astype(np.float64)


def _slope_reference(result: TensorType, x: Reference, **ends: float | None) -> Reference:
    """On a kink, within rounding of one, or at NaN, any slope from 0 to 1 is right."""
    least, most = (np.abs(x.precise - widen(end)) for end in _ends(result.dtype, **ends))
    near = ~(np.minimum(least, most) > x.error)
    return Reference.settled(
        result, np.where(near, 0.5, _slope(x.value, result.dtype, **ends)), near / 2
    )


# 1 where a clamp leaves its operand alone, and 0 elsewhere.
CLAMP_SLOPE = Primitive(
    name="prims.clamp_slope",
    result=same_type,
    reference=_slope_reference,
    signature=from_table(elementwise_table()),
    local=lambda _context, x, **ends: _slope(x, x.dtype, **ends).astype(x.dtype),
    chooses=True,
)


def clamp_slope(x: Tracer, *, low: float | None, high: float | None) -> Tracer:
    return CLAMP_SLOPE.bind(x, low=low, high=high)


ABSOLUTE = Primitive(
    name="prims.absolute",
    result=same_type,
    reference=lambda result, x: Reference.settled(result, np.abs(x.value), x.error),
    signature=from_table(elementwise_table()),
    local=lambda _context, x: np.abs(x),
    gradient=lambda g, _y, x: [
        mul(
            g,
            sub(clamp_slope(x, low=0, high=None), clamp_slope(x, low=None, high=0)),
        )
    ],
)


def absolute(x: Tracer) -> Tracer:
    return ABSOLUTE.bind(x)
