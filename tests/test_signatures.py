"""The signatures, proven by brute force: run the op on each shard alone and compare."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from sbpcheck.oracle import Layout, Mesh, TensorType, assemble, scatter
from sbpcheck.oracle.dtypes import parse_dtype
from sbpcheck.oracle.ops import PRIMITIVES
from sbpcheck.oracle.ops.definition import Site
from sbpcheck.suites.axes import layouts

RULES = ["balanced", "chunk"]


def types(x, mesh, dtype_name=None):
    return [
        TensorType(x.dtype, x.shape, Mesh.parse(mesh), Layout.parse(layout))
        for layout in layouts(mesh, x.ndim, dtype_name)
    ]


def shard_by_shard(name, rule, arrays, operands, **arguments):
    """The assembled result under the op's signature, or None if it has none."""
    op = PRIMITIVES[name]
    layout = op.signature(*operands, **arguments)
    if layout is None:
        return None
    result = replace(op.result(*operands, **arguments), layout=layout)
    shards = [scatter(x, t.mesh, t.layout, rule) for x, t in zip(arrays, operands, strict=True)]
    local = [
        op.local(Site(rank, rule, operands, result), *own, **arguments)
        for rank, own in enumerate(zip(*shards, strict=True))
    ]
    return assemble(local, result.mesh, layout, rule)


def distinct(shape, dtype):
    values = np.arange(np.prod(shape)).reshape(shape) - 9
    return values % 3 == 0 if dtype == "bool" else values.astype(parse_dtype(dtype))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("mesh", "dtype"), [("4", "f64"), ("2x2", "f64"), ("2x3", "i32"), ("2x3", "bool")]
)
def test_cast(mesh, dtype, rule):
    x, proven = distinct((5, 7), dtype), 0
    for source, target in product(types(x, mesh, dtype), repeat=2):
        got = shard_by_shard("cast", rule, [x], (source,), to=target.layout)
        if got is not None:
            assert np.array_equal(got, x), (source.layout, target.layout)
            proven += 1
    assert proven > 2 * len(layouts(mesh, 2, dtype))


@pytest.mark.parametrize("mesh", ["2", "2x2", "2x3"])
def test_a_cast_is_free_just_when_every_rank_already_holds_its_elements(mesh):
    x = np.arange(36 * 36).reshape(36, 36)
    plain = [t for t in types(x, mesh) if not t.layout.partial_axes()]
    for source, target in product(plain, repeat=2):
        pairs = zip(scatter(x, mesh, source.layout), scatter(x, mesh, target.layout), strict=True)
        free = all(np.isin(wanted, held).all() for held, wanted in pairs)
        assert (PRIMITIVES["cast"].signature(source, to=target.layout) is not None) == free


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("indices", [[4, 0, 2, 4, 1], [[0, 4, 3], [4, 1, 2]], 3], ids=str)
@pytest.mark.parametrize(("mesh", "dtype"), [("4", "f64"), ("2x3", "i32"), ("2x2", "bool")])
def test_gather(mesh, dtype, indices, rule):
    x, indices, proven = distinct((5, 6, 7), dtype), np.array(indices), 0
    for *operands, axis in product(types(x, mesh, dtype), types(indices, mesh), [0, 1, -1]):
        got = shard_by_shard("gather", rule, [x, indices], tuple(operands), axis=axis)
        if got is not None:
            assert np.array_equal(got, np.take(x, indices, axis)), (operands, axis)
            proven += 1
    assert proven >= 3 * 6


@pytest.mark.parametrize(
    ("x", "indices", "result"),
    [("B", "S0", "S0"), ("S1", "B", "S1"), ("S0", "B", "P"), ("B", "B", "B"), ("S0", "S0", None)],
)
def test_gather_table(x, indices, result):
    mesh = Mesh.parse(2)
    got = PRIMITIVES["gather"].signature(
        TensorType(parse_dtype("f32"), (4, 4), mesh, Layout.parse(x)),
        TensorType(parse_dtype("i32"), (4,), mesh, Layout.parse(indices)),
        axis=0,
    )
    assert got == (result and Layout.parse(result))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("mesh", ["4", "2x3"])
def test_gather_grad(mesh, rule):
    indices, rows, proven = np.array([[0, 4, 3], [4, 4, 2]]), distinct((3, 2, 3, 7), "f64"), 0
    want = np.zeros((3, 5, 7))
    for i, j in np.ndindex(2, 3):
        want[:, indices[i, j]] += rows[:, i, j]
    for operands in product(types(rows, mesh), types(indices, mesh)):
        got = shard_by_shard(
            "gather_grad", rule, [rows, indices], operands, axis=1, shape=(3, 5, 7)
        )
        if got is not None:
            # `scatter` leaves no spare bits, so its summands round when they are added across rows.
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-12)
            proven += 1
    assert proven >= 6
