"""The signatures, proven by brute force: run the op on each shard alone and compare."""

from itertools import product

import numpy as np
import pytest
from faulty import Chunked
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle import Layout, Mesh, TensorType, scatter
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.ops.inference import signature
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.tensor import parse_shape
from sbpcheck.suites.axes import layouts
from sbpcheck.suites.forms import opening
from sbpcheck.suites.matrix_builder import crossed, legal
from sbpcheck.suites.versions import LISTINGS


class Cut(Network):
    def _deliver(self, messages):
        raise AssertionError("a signature promised no communication")


def proven(name, base):
    """Whether the case has a signature. If so, it must hold with the network cut."""
    case = legal(name)
    if case is None:
        return False
    (step,), backend = case.steps, base()
    layout = signature(step.op, *case.operand_types(step), rule=base.split_rule, **step.keywords)
    if layout is None:
        return False
    backend._network, seen = Cut(), []
    backend.read = lambda tensor: seen.append(tensor.type.layout) or tensor
    assert verdict(case, backend).status == "pass", name
    assert not seen or seen[len(case.outputs) - 1] == layout, name
    return True


@pytest.mark.parametrize("base", [Sim, Chunked])
@pytest.mark.parametrize(
    ("mesh", "dtype"), [("4", "f64"), ("2x2", "f64"), ("2x3", "i32"), ("2x3", "bool")]
)
def test_cast(mesh, dtype, base):
    options = layouts(mesh, 2, dtype)
    names = [f"cast/{mesh}/{dtype}:5x7:{a}/to={b}" for a, b in product(options, repeat=2)]
    assert sum(proven(name, base) for name in names) > 2 * len(options)


@pytest.mark.parametrize("op", LISTINGS)
def test_every_op(op):
    count, listing = 0, LISTINGS[op]
    for position, form in enumerate(f for f in listing.forms if "inplace" not in f):
        for mesh, base in [("4", Chunked), ("2x3", Sim)][: 2 if position < 2 else 1]:
            text = opening(op, mesh, listing.usual_dtype, listing.shaped(6, 5), form)
            most = 3 if mesh == "4" else 2 if listing.ndim == 2 else 1
            names = crossed(text, mesh, most, partials=mesh == "4")
            count += sum(proven(name, base) for name in names)
    assert count >= 4


def typed(shape, mesh, layout):
    return TensorType(parse_dtype("i64"), shape, Mesh.parse(mesh), Layout.parse(layout))


def plain_layouts(mesh, shape):
    return [layout for layout in layouts(mesh, len(shape)) if "P" not in layout]


@pytest.mark.parametrize("mesh", ["2", "2x2", "2x3"])
def test_a_cast_is_free_just_when_every_rank_already_holds_its_elements(mesh):
    x = np.arange(36 * 36).reshape(36, 36)
    for source, target in product(plain_layouts(mesh, x.shape), repeat=2):
        pairs = zip(scatter(x, mesh, source), scatter(x, mesh, target), strict=True)
        free = all(np.isin(wanted, held).all() for held, wanted in pairs)
        got = signature("cast", typed(x.shape, mesh, source), rule="chunk", to=Layout.parse(target))
        assert (got is not None) == free


def factorings(size, most):
    if most > 1:
        for first in (n for n in range(1, size + 1) if size % n == 0):
            yield from ((first, *rest) for rest in factorings(size // first, most - 1))
    yield (size,)


@pytest.mark.parametrize("rule", ["balanced", "chunk"])
@pytest.mark.parametrize("mesh", ["2", "3", "4", "1x2", "2x2", "2x3"])
@pytest.mark.parametrize("size", [1, 6, 10, 12])
def test_a_reshape_is_free_just_when_some_layout_leaves_every_rank_its_elements(size, mesh, rule):
    def held(shape, layout):
        return str(
            [
                s.ravel().tolist()
                for s in scatter(np.arange(size).reshape(shape), mesh, layout, rule)
            ]
        )

    shapes = {
        shape: {layout: held(shape, layout) for layout in plain_layouts(mesh, shape)}
        for shape in factorings(size, 3)
    }
    for (source, before), (target, after) in product(shapes.items(), repeat=2):
        for layout, elements in before.items():
            got = signature("reshape", typed(source, mesh, layout), rule=rule, shape=target)
            assert after[str(got)] == elements if got else elements not in after.values()


@pytest.mark.parametrize(
    ("source", "target", "want"),
    [("2x6", "12", "S0,S0"), ("4x6", "24", None), ("4x6", "4x2x3", "S0,S1")],
)
def test_a_2d_reshape_is_not_the_product_of_1d_ones(source, target, want):
    x = typed(parse_shape(source), "2x2", "S0,S1")
    got = signature("reshape", x, rule="balanced", shape=parse_shape(target))
    assert got == (want and Layout.parse(want))


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("gather/2/f32:4x4:B/i32:4:S0/axis=0", "S0"),
        ("gather/2/f32:4x4:S1/i32:4:B/axis=0", "S1"),
        ("gather/2/f32:4x4:S0/i32:4:B/axis=0", "P"),
        ("gather/2/f32:4x4:S0/i32:4:S0/axis=0", None),
        ("gather_along/2/f32:4x2:S0/i64:4x2:S0/axis=1", "S0"),
        ("gather_along/2/f32:4x2:S0/i64:2x2:S0/axis=1", None),
        ("matmul/2x2/f32:4x6:S0,S1/f32:6x2:B,S0", "S0,P"),
        ("add/2/f32:4:P/scalar=10", None),
        ("mul/2/f32:4:P/scalar=10", "P"),
        ("relu/2/f32:4:P", None),
        ("max/2/f32:4:S0", "Pmax"),
        ("norm/2/f32:4:S0", None),
        ("cross_entropy/2/f32:4x6:S0/i64:4:S0/reduction=sum", "P"),
        ("cross_entropy/2/f32:4x6:S0/i64:4:S0/reduction=mean", None),
    ],
)
def test_known_rows(name, want):
    case = parse_id(name)
    (step,) = case.steps
    got = signature(step.op, *case.operand_types(step), rule="chunk", **step.keywords)
    assert got == (want and Layout.parse(want))


def test_no_op_goes_unproven():
    # randint has no operand to lay out, and a collective has no signature.
    unlisted = {OPS[op].suite for op in set(OPS) - set(LISTINGS)}
    assert unlisted == {"cast", "randint", "collective", "checkpoint"}
