"""The standard level has each op with each two of mesh kind, layout pair, dtype and evenness."""

from functools import cache
from itertools import combinations, product

import pytest

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites.axes import ALL_DTYPES, Level
from sbpcheck.suites.catalog import SUITES, listed
from sbpcheck.suites.combinations import CROSSED_DTYPES, MESHES, entries_for
from sbpcheck.suites.forms import opening
from sbpcheck.suites.matrix_builder import in_rows, legal
from sbpcheck.suites.versions import LISTINGS


@cache
def standard(op):
    names = listed(Level.STANDARD, [OPS[op].suite], glob=f"{op}/*")
    return [parse_id(name) for name in names if name.startswith(f"{op}/")]


def mesh_kind(mesh):
    if mesh.ndim != 2:
        return f"{mesh.ndim}-D"
    rows, columns = mesh.shape
    return (
        "Nx1" if columns == 1 else "1xN" if rows == 1 else "square" if rows == columns else "oblong"
    )


def conditions(case, width):
    """An axis of one rank exercises no pair, and only a split is even or uneven."""
    step, x = case.steps[0], case.values[0].type
    tensors = [x, step.type] if step.op == "cast" else case.operand_types(step)[:width]
    for axis in (axis for axis, size in enumerate(x.mesh.shape) if size > 1):
        pair = tuple(str(each.layout[axis]) for each in tensors if axis < len(each.layout))
        factors = [mesh_kind(x.mesh), pair, str(x.dtype)]
        if pair[0].startswith("S"):
            factors.append(
                "uneven" if x.shape[x.layout[axis].dim] % x.parts(x.layout[axis].dim) else "even"
            )
        yield from combinations(factors, 2)


def product_of(op):
    """Its legal cases, each with one pair on all axes."""
    listing = LISTINGS.get(op)
    dtypes = [d for d in CROSSED_DTYPES if d in listing.dtypes] if listing else ALL_DTYPES
    for mesh, dtype, lengths in product(MESHES, dtypes, [(12, 24), (5, 7)]):
        text = f"cast/{mesh}/{dtype}:{lengths[0]}x{lengths[1]}:?/to=?"
        if listing:
            text = opening(op, mesh, dtype, listing.shaped(*lengths), listing.forms[0])
        blanks = text.count("?")
        for pair in product(entries_for(listing.ndim if listing else 2), repeat=min(blanks, 2)):
            row = " ".join([*pair, *"B" * blanks][:blanks])
            if case := legal(in_rows(text, [row] * (mesh.count("x") + 1)), coarse=True):
                yield case, len(pair)


@pytest.mark.parametrize("op", ["cast", *LISTINGS])
def test_every_triple_of_the_product_is_listed(op):
    whole = list(product_of(op))
    wanted = {condition for case, width in whole for condition in conditions(case, width)}
    met = {condition for case in standard(op) for condition in conditions(case, whole[0][1])}
    assert len(wanted) > 30
    assert wanted - met == set()


@pytest.mark.parametrize("suite", [s for s in SUITES if s not in ("train", "collective")])
def test_each_suite_has_a_column_of_ranks_and_three_axes(suite):
    names = [name for name in listed(Level.STANDARD, [suite]) if "x1" in name]
    assert {mesh_kind(parse_id(name).mesh) for name in names} >= {"Nx1", "3-D"}


@pytest.mark.parametrize(
    "name",
    [
        "matmul/2x2/f32:4x8:S0,B/f32:8x4:B,S1",
        "matmul/2x2/f32:4x8:B,S0/f32:8x4:B,S0",
        "matmul/2x2/f32:4:S0,S0/f32:4:SS0,S0",
        "slice/2/f32:8:S0/axis=0/start=1/size=3",
        "cast/2/f32:512x512:P/to=S0",
        "cast/2@1,0/f32:4:S0/to=B",
        "cast/2/f32:4x6:Pmax/to=B/data=nan",
        "cast/2x2/f32:2:S0,S0/to=B,B/setup=flattened",
        "gather/2/f32:4x6:S0/i32:9:B/axis=0",
        "layer_norm/2/bf16:4x256:S0/bf16:256:B",
        "cross_entropy/2/bf16:4x1024:S1/i64:4:B/reduction=none",
        "flatten/2/f32:0x3:B",
        "train/bert-layer/dtype=bf16",
    ],
)
def test_reported_inputs_are_listed(name):
    assert name in listed(Level.STANDARD, glob=name)
