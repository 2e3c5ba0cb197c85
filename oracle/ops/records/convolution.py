"""Convolution in two dimensions. It and its two gradients are each a sum of products."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import Parameter, parse_integer
from sbpcheck.oracle.ops.checks import axis_tags, need_kind, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives.arithmetic import LINEAR_IN_A, LINEAR_IN_B, multiplied
from sbpcheck.oracle.ops.primitives.definition import Primitive, SignatureTable, from_table
from sbpcheck.oracle.ops.records.math import along
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import B, P, Split
from sbpcheck.oracle.tensors.tensor import Shape, shape_name

_S0, _S1 = Split(0), Split(1)
_LONGEST_STEP = 2**16  # of a stride, or of padding


@dataclass(frozen=True)
class Geometry:
    """Each field has a height and a width."""

    image: Shape
    kernel: Shape
    stride: Shape
    padding: Shape

    @property
    def output(self) -> Shape:
        sizes = zip(self.image, self.kernel, self.stride, self.padding, strict=True)
        return tuple((n + 2 * pad - k) // step + 1 for n, k, step, pad in sizes)

    def taps(self) -> Iterator[tuple[Any, Any, Any]]:
        """For each kernel position: the pixels that it reads, its own index, and their outputs."""
        for rows, columns in product(self._taps_along(0), self._taps_along(1)):
            pixels, tap, outputs = ((..., *pair) for pair in zip(rows, columns, strict=True))
            yield pixels, tap, outputs

    def _taps_along(self, dim: int) -> Iterator[tuple[slice, int, slice]]:
        step = self.stride[dim]
        for tap in range(self.kernel[dim]):
            offset = tap - self.padding[dim]  # the pixel that it reads for output 0
            first = max(0, -(offset // step))
            last = min(self.output[dim] - 1, (self.image[dim] - 1 - offset) // step)
            if first <= last:  # Otherwise it reads nothing but padding.
                pixels = slice(first * step + offset, last * step + offset + 1, step)
                yield pixels, tap, slice(first, last + 1)


def _convolved(x: Array, weight: Array, geometry: Geometry) -> Array:
    y = np.zeros((len(x), len(weight), *geometry.output), x.dtype)
    for pixels, tap, outputs in geometry.taps():
        y[outputs] += np.einsum("nchw,oc->nohw", x[pixels], weight[tap])
    return y


def _image_gradient(g: Array, weight: Array, geometry: Geometry) -> Array:
    x = np.zeros((len(g), weight.shape[1], *geometry.image), g.dtype)
    for pixels, tap, outputs in geometry.taps():
        x[pixels] += np.einsum("nohw,oc->nchw", g[outputs], weight[tap])
    return x


def _weight_gradient(g: Array, x: Array, geometry: Geometry) -> Array:
    weight = np.zeros((g.shape[1], x.shape[1], *geometry.kernel), g.dtype)
    for pixels, tap, outputs in geometry.taps():
        weight[tap] = np.einsum("nohw,nchw->oc", g[outputs], x[pixels])
    return weight


def _bilinear(
    name: str,
    compute: Callable[[Array, Array, Geometry], Array],
    shape: Callable[[Shape, Shape, Geometry], Shape],
    terms: Callable[[Shape, Geometry], int],
    splits: SignatureTable,
) -> Primitive:
    """`terms` counts the products in one element of the result, from the first operand's shape."""
    return Primitive(
        name=f"prims.{name}",
        result=lambda a, b, *, geometry: a.resized(shape(a.shape, b.shape, geometry)),
        reference=lambda result, a, b, *, geometry: multiplied(
            result, a, b, lambda s, t: compute(s, t, geometry), terms(a.type.shape, geometry)
        ),
        signature=from_table(lambda *_, **__: {(B, B): B, **splits, **LINEAR_IN_A, **LINEAR_IN_B}),
        local=lambda _context, a, b, *, geometry: compute(widen(a), widen(b), geometry).astype(
            a.dtype
        ),
    )


IMAGE_GRADIENT = _bilinear(
    "conv_image_gradient",
    _image_gradient,
    shape=lambda g, weight, geometry: (g[0], weight[1], *geometry.image),
    terms=lambda g, geometry: g[1] * math.prod(geometry.kernel),
    splits={(_S0, B): _S0, (B, _S1): _S1, (_S1, _S0): P},
)
WEIGHT_GRADIENT = _bilinear(
    "conv_weight_gradient",
    _weight_gradient,
    shape=lambda g, x, geometry: (g[1], x[1], *geometry.kernel),
    terms=lambda g, geometry: g[0] * math.prod(geometry.output),
    splits={(_S1, B): _S0, (B, _S1): _S1, (_S0, _S0): P},
)
CONVOLVE = replace(
    _bilinear(
        "convolve",
        _convolved,
        shape=lambda x, weight, geometry: (x[0], weight[0], *geometry.output),
        terms=lambda x, geometry: x[1] * math.prod(geometry.kernel),
        splits={(_S0, B): _S0, (B, _S0): _S1, (_S1, _S1): P},
    ),
    gradient=lambda g, _y, x, weight, *, geometry: [
        IMAGE_GRADIENT.bind(g, weight, geometry=geometry),
        WEIGHT_GRADIENT.bind(g, x, geometry=geometry),
    ],
)


def _conv2d(
    x: Tracer, weight: Tracer, *bias: Tracer, stride: Shape = (1, 1), padding: Shape = (0, 0)
) -> Tracer:
    need_kind(x, "float")
    need_one_dtype(x, weight, *bias)
    image, kernel = x.type.shape, weight.type.shape
    if (len(image), len(kernel)) != (4, 4) or image[1] != kernel[1] or 0 in image[1:] + kernel:
        raise InputError(
            f"a weight of {shape_name(kernel)} does not fit images of {shape_name(image)}; use "
            "NxCxHxW and OxCxKxK, in which only N may be 0, like 2x3x8x8 and 4x3x3x3"
        )
    geometry = Geometry(image[2:], kernel[2:], stride, padding)
    if min(geometry.output) < 1:
        raise InputError("the kernel is larger than the padded image; use more padding=")
    y = CONVOLVE.bind(prims.inexact(x), prims.inexact(weight), geometry=geometry)
    for line in bias:
        need_shape(line, "the bias", kernel[:1])
        # A kernel may start from the bias, and add each product to it.
        y = prims.add(y, along(prims.rounded(line, math.prod(kernel[1:])), 4, 1))
    return y


def _pair(name: str, least: int) -> Parameter:
    """One number for the height and the width, or one for each."""

    def parse(text: str) -> Shape:
        numbers = tuple(map(parse_integer, text.strip("()[] ").split(",")))
        if len(numbers) > 2 or not all(least <= n <= _LONGEST_STEP for n in numbers):
            raise InputError(
                f"{name}={text[:40]} is no {name}; use one or two numbers from {least} to "
                f"{_LONGEST_STEP:,}, like 2 or 2,1"
            )
        return numbers[0], numbers[-1]

    def show(pair: Shape) -> str:
        return ",".join(map(str, dict.fromkeys(pair)))

    return Parameter(name, parse, "2", False, default=lambda *_: (least, least), show=show)


CONV2D = Op(
    name="conv2d",
    suite="math",
    doc=OpDoc(
        meaning="PyTorch's `conv2d`: images NxCxHxW are correlated with a weight OxCxKxK, and the "
        "bias is added to each of the O channels. `stride=` is 1 and the zero `padding=` is 0 by "
        "default. Each takes one number, or a height and a width.",
        gradient="That of this formula.",
        bound="That of a sum of products. Winograd's algorithm and FFTs, which a GPU library may "
        "choose, can exceed it.",
        example="conv2d/2/f32:2x4x5x5:S0/f32:6x4x3x3:B/f32:6:B/padding=1",
    ),
    operands=("x", "weight", "bias"),
    counts=(2, 3),
    parameters=(_pair("stride", 1), _pair("padding", 0)),
    define=_conv2d,
    headroom=only("rounds"),
    tags=lambda x, *_, **__: axis_tags(x, [2, 3]),
)
