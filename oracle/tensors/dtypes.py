"""The dtypes of case ids, and what the oracle needs to know about them."""

from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from sbpcheck.oracle.errors import InputError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Kind: TypeAlias = Literal["bool", "int", "float", "other"]

# The name in case ids, and numpy's.
DTYPES = {
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}


@cache
def from_numpy_name(name: str) -> DType:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes  # noqa: F401 - only now, as it takes longer than all other imports

        return np.dtype(name)


@cache
def numpy_name(dtype: DType) -> str:
    return dtype.name if dtype.isnative else dtype.str


def parse_dtype(text: str) -> DType:
    if (name := text.strip().lower()) not in DTYPES:
        raise InputError(f"unknown dtype {text!r}; use one of {' '.join(DTYPES)}")
    return from_numpy_name(DTYPES[name])


@cache
def dtype_name(dtype: DType) -> str:
    """The id's name for a dtype, or numpy's for one that only a faulty backend returns."""
    name = numpy_name(dtype)
    return next((short for short, long in DTYPES.items() if long == name), name)


@cache
def kind_of(dtype: DType) -> Kind:
    if dtype.kind == "b":
        return "bool"
    if dtype.kind in "iu":
        return "int"
    return "float" if dtype_name(dtype) in DTYPES else "other"


@cache
def float_info(dtype: DType) -> Any:
    """`numpy.finfo`, for bfloat16 too."""
    if dtype_name(dtype) != "bf16":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


def precision(dtype: DType) -> int:
    """The significant bits of a float dtype, the hidden one included."""
    return int(float_info(dtype).nmant) + 1


def accumulator(dtype: DType) -> DType:
    """What kernels add up in: f32 for the 16-bit floats."""
    return np.dtype(np.float32) if kind_of(dtype) == "float" and dtype.itemsize == 2 else dtype


def bounds(dtype: DType) -> tuple[Any, Any]:
    """The values that nothing in this dtype lies below, and above."""
    match kind_of(dtype):
        case "bool":
            return False, True
        case "int":
            return np.iinfo(dtype).min, np.iinfo(dtype).max
        case _:
            return -np.inf, np.inf


def index(*parts: object) -> Any:
    """An index into an array. Its ellipsis keeps a 0-d result an array, and a view."""
    return (*parts, ...)


def widen(array: Array) -> Array:
    """Floats as float64, which holds each of them exactly; anything else as it is."""
    return array.astype(np.float64, copy=False) if kind_of(array.dtype) == "float" else array


def differs(a: Array, b: Array) -> Array:
    """Where two arrays differ, given that -0 equals 0 and NaN equals NaN."""
    with np.errstate(invalid="ignore"):  # bfloat16 warns when it compares NaN
        mask = np.asarray(a != b if a.dtype == b.dtype else widen(a) != widen(b))
        return np.asarray(mask & ((a == a) | (b == b))) if mask.any() else mask


def same(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape differ nowhere. Equal bytes are the quick way to know."""
    return (a.dtype == b.dtype and a.tobytes() == b.tobytes()) or not differs(a, b).any()


def whole_numbers(drawn: Array) -> Array:
    """As i64; or if they are large, as Python's integers, which neither round nor wrap."""
    if np.abs(widen(drawn).astype(np.float64)).max(initial=0) < 2**52:
        return np.asarray(widen(drawn).astype(np.int64))
    return np.array([int(number) for number in widen(drawn).flat], object).reshape(drawn.shape)
