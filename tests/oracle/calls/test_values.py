"""Other values stay in an example's domain, and cannot pass by luck."""

import numpy as np
import pytest

from sbpcheck.oracle.calls.signature import CallName, Parameter, Signature
from sbpcheck.oracle.calls.values import variants
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level
from sbpcheck.suites.calls import cases_of

ROWS = np.random.RandomState(0).rand(5, 6) + 0.1
SHARES = ROWS / ROWS.sum(1, keepdims=True)


def varied(example, limit=4):
    made = next(variants(np.asarray(example), "key", limit))
    assert (made.dtype, made.shape) == (np.asarray(example).dtype, np.shape(example))
    assert not np.array_equal(made, example)
    return made


@pytest.mark.parametrize(
    ("example", "holds"),
    [
        (
            np.ones((4, 3), np.float32),
            lambda x: len(np.unique(x)) == 12 and (x > 0).all() and (x <= 1).all(),
        ),
        (np.zeros(8), lambda x: x.min() < 0 < x.max()),
        (-ROWS, lambda x: (x < 0).all()),
        (SHARES, lambda x: np.allclose(x.sum(1), 1) and (x > 0).all()),
        (np.log(SHARES), lambda x: np.allclose(np.exp(x).sum(1), 1)),
        (np.eye(4)[[0, 0, 2, 3, 1]], lambda x: (np.sort(x) == [0, 0, 0, 1]).all()),
        (
            np.triu(np.full((4, 4), -np.inf), 1),
            lambda x: (x == -np.inf).sum() == 6 == 16 - (x == 0).sum(),
        ),
        (np.array([3, -100, 0, 7, 3]), lambda x: sorted(x) == [-100, 0, 3, 3, 7]),
        (np.arange(6), lambda x: sorted(x) == list(range(6))),
        (np.zeros(20, np.int32), lambda x: set(x) == {0, 1, 2, 3}),
        (np.ones(20, np.int64), lambda x: x.min() == 1),
        (np.ones(6, bool), lambda x: 0 < x.sum() < 6),
        (np.array([0.5, 1.5, 4.0, 9.0]), lambda x: (np.diff(x) > 0).all()),
    ],
)
def test_the_domain_is_kept(example, holds):
    assert holds(varied(example))


def ids_for(*shapes, rule="chunk"):
    tensors = tuple(Parameter("x", "float32", shape) for shape in shapes)
    signature = Signature(CallName("user", "f"), tensors, meshes=("2", "2x2"))
    return [case.id for case in cases_of([signature], Level.STANDARD, rule)]


def test_a_mesh_gets_every_combination_or_a_cover_of_64():
    names = ids_for((4, 6), (6, 5))
    assert [sum(f"/f/{mesh}/" in name for name in set(names)) for mesh in ("2", "2x2")] == [16, 64]
    assert [parse_id(name).id for name in names] == names
    for position in (3, 4):
        assert len({name.split("/")[position] for name in names if "/2x2/" in name}) == 16


def test_a_cover_spends_nothing_on_splits_that_the_backend_cannot_make():
    cases = [parse_id(name) for name in ids_for((4, 6), (6, 5), rule="even") if "/2x2/" in name]
    assert len(cases) == 64
    assert not any("uneven" in case.tags() for case in cases)


def test_the_name_in_an_id_keeps_its_letter_case_and_the_rest_does_not():
    typed = "OPDB/mT/2/F32:4X6:Shard(0)/backward=1/Sample=2"
    assert parse_id(typed).id == "opdb/mT/2/f32:4x6:S0/sample=2/backward=1"
