import json
from functools import cache
from itertools import combinations, product

import pytest
from suite_digests import PINNED, digests

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.recipes import RECIPES
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites.axes import STANDARD_MESHES, Level, layouts
from sbpcheck.suites.catalog import SUITES, VERSION, listed, suites_starting
from sbpcheck.suites.cover import choose_cover
from sbpcheck.suites.versions import LISTINGS


@cache
def cases_at(level, suite):
    return {name: parse_id(name) for name in listed(level, [suite])}


@pytest.mark.parametrize("suite", SUITES)
def test_listed_ids_are_legal_canonical_and_nested_by_level(suite):
    full = listed(Level.FULL, [suite])
    for name in [*cases_at(Level.STANDARD, suite), *full[::5]]:
        case = parse_id(name)
        assert (case.id, case.suite) == (name, suite)
        assert case.recipe() in RECIPES.values()
        assert suite in suites_starting(name)
    smoke, standard = (cases_at(level, suite).keys() for level in (Level.SMOKE, Level.STANDARD))
    assert smoke < standard < set(full)


@pytest.mark.parametrize("mesh", ["1", "2", "3", "4", "2x2", "2x3", "1x2"])
@pytest.mark.parametrize("shape", ["12x24", "5x7", "1x2", "0x3"])
def test_standard_crosses_all_casts(mesh, shape):
    entries = product(["S0", "S1", "B", "P"], repeat=mesh.count("x") + 1)
    for source, target in product(map(",".join, entries), repeat=2):
        assert f"cast/{mesh}/f32:{shape}:{source}/to={target}" in cases_at(Level.STANDARD, "cast")


def test_standard_has_the_gather_matrix_with_and_without_its_change_of_mesh():
    large = [name for name in cases_at(Level.STANDARD, "gather") if "1024x1024" in name]
    within = [name for name in large if "mesh=" not in name]
    assert len(within) == 144
    assert set(large) - set(within) == {f"{name}/+cast/to=B/mesh=4" for name in within}
    assert "gather/2x2/f32:1024x1024:S0,B/i32:64:B,S0/axis=0/+cast/to=S0,S1" in within


def test_smoke_touches_every_op_and_every_kind_of_cast():
    cases = [case for suite in SUITES for case in cases_at(Level.SMOKE, suite).values()]
    assert {op for case in cases for op in case.ops} == set(OPS)
    casts = cases_at(Level.SMOKE, "cast").values()
    kinds = {(str(c.values[0].type.layout), str(c.values[1].type.layout)) for c in casts}
    assert kinds >= set(product(["S0", "S1", "B", "P", "Pavg", "Pmax", "Pmin"], repeat=2))
    assert {"grad", "mesh_change", "empty_shard"} <= {tag for c in cases for tag in c.tags()}


def features(case):
    x = case.values[0].type
    entries = {str(entry).rstrip("0123") for entry in x.layout}
    return {*entries, *case.tags("chunk"), f"data={case.data}", x.kind}


def pairs(cases):
    return {
        pair
        for each in set(map(frozenset, map(features, cases)))
        for pair in combinations(sorted(each), 2)
    }


@pytest.mark.parametrize("suite", ["cast", "randint"])
def test_standard_has_every_pair_of_entry_tag_recipe_and_kind_that_full_has(suite):
    standard, full = (cases_at(level, suite).values() for level in (Level.STANDARD, Level.FULL))
    assert pairs(full) - pairs(standard) == set()


@pytest.mark.parametrize("op", LISTINGS)
def test_each_op_has_every_mesh_and_dtype_and_meets_every_pair_that_its_draws_have(op):
    cases = cases_at(Level.STANDARD, OPS[op].suite)
    own = {name: case for name, case in cases.items() if name.startswith(f"{op}/")}
    assert choose_cover(LISTINGS[op], own) == ()
    assert len(own) >= 100
    assert {str(case.mesh) for case in own.values()} >= set(STANDARD_MESHES)
    assert {name.split("/")[2].split(":")[0] for name in own} >= set(LISTINGS[op].dtypes)


def test_every_op_has_a_listing_or_a_suite_that_is_written_by_hand():
    suites = ("cast", "randint", "collective", "checkpoint")
    by_hand = {name for name, op in OPS.items() if op.suite in suites}
    assert set(LISTINGS) == set(OPS) - by_hand


@pytest.mark.parametrize("op", ["gather", "reshape", "cross_entropy", "nll", "mse", "softmax"])
@pytest.mark.parametrize("mesh", ["2", "2x2"])
def test_standard_crosses_the_layouts_of(op, mesh):
    cases = [c for c in cases_at(Level.STANDARD, OPS[op].suite).values() if c.steps[0].op == op]
    operands = [c.operand_types(c.steps[0])[:2] for c in cases if str(c.mesh) == mesh]
    dims = {"reshape": [2], "softmax": [2], "mse": [2, 2]}.get(op, [2, 1])
    seen = {
        tuple(str(x.layout) for x in each) for each in operands if [x.ndim for x in each] == dims
    }
    assert seen >= set(product(*(layouts(mesh, ndim) for ndim in dims)))


@pytest.mark.parametrize(
    "name",
    [
        "matmul/2/f32:2x4x6:S0/f32:6x5:B/+cast/to=B/grad=B",
        "layer_norm/2/f32:2x4x6:S1/f32:6:B/f32:6:B/+cast/to=B/grad=B",
        "mul/2x2/f32:2x4x6:S0,S1/f32:6:B,B/+cast/to=B,B/grad=B,B",
    ],
)
def test_standard_has_the_gradient_of_a_whole_weight_beside_a_split_batch_or_sequence(name):
    assert name in listed(Level.STANDARD, ["math"])


def test_every_op_that_can_give_a_partial_is_followed_by_every_op():
    chains = {
        tuple(step.op for step in c.steps) for c in cases_at(Level.STANDARD, "chain").values()
    }
    producers = ["sum", "mean", "max", "min", "norm", "matmul", "embedding", "gather", "reshape"]
    # The sampler needs to be told its weight's layout.
    consumers = set(LISTINGS) - {"partial_fc_sample"}
    # These producers give matrices, whatever the next op wants.
    of_matrices = ["matmul", "embedding", "gather", "reshape"]
    impossible = set(product(of_matrices, [op for op in LISTINGS if LISTINGS[op].ndim > 2]))
    assert set(product(producers, consumers)) - chains == impossible


def test_every_kind_of_input_is_on_a_cast_that_moves_or_reduces_data():
    seen = set()
    for case in cases_at(Level.STANDARD, "cast").values():
        x, step = case.values[0].type, case.steps[0]
        changed = zip(x.layout, step.type.layout, x.mesh.shape, strict=False)
        crosses_ranks = any(size > 1 and str(a) not in (str(b), "B") for a, b, size in changed)
        if crosses_ranks and x.mesh == step.type.mesh and "P" not in str(step.type.layout):
            seen |= features(case) | {f"{x.ndim}-d", str(x.dtype)}
    assert seen >= {
        *("uneven", "empty_shard", "empty", "nested_split", "nonsquare", "unit_axis", "grad"),
        *(f"{ndim}-d" for ndim in range(5)),
        *(f"data={name}" for name in ("nan", "inf", "extremes", "strided", "transposed")),
        *("S", "P", "Pavg", "Pmax", "Pmin", "bool", "uint8", "int64", "bfloat16", "float64"),
    }


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_version_keeps_its_ids_at_each_level_and_its_smoke_data(version):
    assert digests(version) == json.loads(PINNED.read_text())[str(version)]
