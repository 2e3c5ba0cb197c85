"""The dtypes of case ids, and what the oracle needs to know about them."""

from functools import cache
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from sbpcheck.oracle.errors import InputError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Kind: TypeAlias = Literal["bool", "int", "float", "other"]

DTYPES: dict[str, DType] = {
    "bool": np.dtype(np.bool_),
    "u8": np.dtype(np.uint8),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def parse_dtype(text: str) -> DType:
    try:
        return DTYPES[text.strip().lower()]
    except KeyError:
        raise InputError(f"unknown dtype {text!r}; use one of {' '.join(DTYPES)}") from None


def dtype_name(dtype: DType) -> str:
    """The id's name for a dtype, or numpy's for one that only a faulty backend returns."""
    return _NAMES.get(dtype) or str(dtype)


@cache
def kind_of(dtype: DType) -> Kind:
    if dtype.kind == "b":
        return "bool"
    if dtype.kind in "iu":
        return "int"
    return "float" if dtype in _NAMES else "other"


@cache
def float_info(dtype: DType) -> Any:
    """`numpy.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


def precision(dtype: DType) -> int:
    """The significant bits of a float dtype, the hidden one included."""
    return int(float_info(dtype).nmant) + 1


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
        mask = np.asarray(a != b)
        return np.asarray(mask & ((a == a) | (b == b))) if mask.any() else mask
