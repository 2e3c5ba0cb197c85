"""Forms: what follows an op's first operand in an id, as in `{d}:{last}x5:?/axis=0`.

`?` stands for a layout, and `{...}` for one of the `fields` of that operand. A form that is illegal
for the operand is left out.
"""

import math

from sbpcheck.oracle.tensors.tensor import Shape, parse_shape, shape_name


def fields(dtype: str, shape: Shape) -> dict[str, object]:
    first, last = (shape or (1,))[0], (shape or (1,))[-1]
    classes = min(1, len(shape) - 1)
    return {
        "d": dtype,
        "x": shape_name(shape),
        "length": (*shape, 1, 1, 1, 1),  # as in `{length[1]}`
        "size": math.prod(shape),
        "first": first,
        "last": last,
        "after_first": first - 1,
        "after_last": last - 1,
        "half_first": (first + 1) // 2,
        "half_last": (last + 1) // 2,
        "reversed": shape_name(shape[::-1]),
        "column": shape_name((*shape[:-1], 1)),
        "two_rows": shape_name((2, *shape[1:])),
        "nine_rows": shape_name((9, *shape[1:])),
        "two_columns": shape_name((*shape[:-1], 2)),
        "nine_columns": shape_name((*shape[:-1], 9)),
        "short": shape_name(tuple((length + 1) // 2 for length in shape)),
        "classes": shape[classes] if shape else 1,
        "targets": shape_name((*shape[:classes], *shape[classes + 1 :])),
    }


def step(form: str, dtype: str, shape: str) -> str:
    """What follows the first operand, with its layouts still open."""
    return f"/{form}".format_map(fields(dtype, parse_shape(shape))) if form else ""


def opening(op: str, mesh: str, dtype: str, shape: str, form: str) -> str:
    return f"{op}/{mesh}/{dtype}:{shape}:?{step(form, dtype, shape)}"
