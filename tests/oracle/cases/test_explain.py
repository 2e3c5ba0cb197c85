from itertools import product

import pytest

from sbpcheck.backends.sim.casts import redistribute
from sbpcheck.backends.sim.network import Network
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.plans.traffic import least_bytes
from sbpcheck.suites.axes import Level, layouts
from sbpcheck.suites.catalog import listed


def explain(case, rule):
    return case.explain(rule, lambda: make_feed(case, rule))


def least(name, rule="balanced"):
    x, y = (value.type for value in parse_id(name).values)
    return least_bytes(x, y, rule) / (x.size * x.dtype.itemsize)


@pytest.mark.parametrize(
    ("mesh", "source", "target", "tensors"),
    [
        ("4", "S0", "B", 3),
        ("4", "P", "B", 6),
        ("4", "S0", "S1", 0.75),
        ("4", "P", "S0", 3),
        ("2x2", "S0,S1", "S1,S0", 0.5),
        ("2x2", "S0,B", "B,S0", 1),
        ("2x2", "P,P", "B,B", 6),
        ("4", "S0", "P", 0),
        ("4", "P", "Pavg", 0),
        ("4", "Pmax", "P", 3),
        ("2x2", "P,B", "B,B", 4),
        ("2x2", "P,B", "B,P", 2),
        ("2x2", "P,P", "P,B", 4),
        ("2", "S0", "S0/mesh=2@2-3", 1),
        ("2", "P", "P/mesh=2@1-2", 1),
    ],
)
def test_the_least_traffic(mesh, source, target, tensors):
    assert least(f"cast/{mesh}/f32:8x8:{source}/to={target}") == tensors


@pytest.mark.parametrize("mesh", ["3", "2x3"])
def test_sim_never_sends_less(mesh):
    for source, target in product(layouts(mesh, 2), repeat=2):
        case, network = parse_id(name := f"cast/{mesh}/f32:5x7:{source}/to={target}"), Network()
        (x,) = make_feed(case, "chunk").tensors
        redistribute(x, case.steps[0].type, "chunk", network)
        assert network.bytes_sent.total() / 140 >= least(name, "chunk"), name


def test_it_draws_who_holds_what(sbpcheck):
    done = sbpcheck("explain", "cast/2/i8:3x2:S0/to=S1")
    (x,) = make_feed(parse_id("cast/2/i8:3x2:S0/to=S1"), "balanced").values
    before, after = done.stdout.split("the least communication")
    assert "rank 0: [0:2, 0:2]" in before
    assert "rank 1: [2:3, 0:2]" in before
    assert "rank 1: [0:3, 1:2]" in after
    assert "sends 3 bytes, 0.5 times the tensor: an all-to-all along mesh axis 0" in after
    right = after.split("exactly:\n")[1].split("\n\n")[0]
    assert [list(map(int, row.split())) for row in right.splitlines()] == x.tolist()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("matmul/2/f32:4x6:S1/f32:6x2:S0", "matmul: nothing; the result is then P"),
        ("relu/2/f32:4:P", "P to S0 sends 16 bytes, 1 times the tensor: a reduce-scatter"),
        ("randint/2/low=5/high=5/out=i64:4:S0", "every rank must refuse"),
        ("randint/2/low=0/high=5/out=i64:4:S0", "depends on what is drawn"),
        ("gather/2/f32:4:B/i64:4:B/axis=0/data=index-negative", "depends on the backend's"),
        ("cast/64/f32:1024x1024:S0/to=S1", "and 48 more ranks"),
    ],
)
def test_it_says(name, words):
    lines = list(explain(parse_id(name), "balanced"))
    assert words in "\n".join(lines)
    assert len(lines) < 400


def test_it_takes_any_listed_case():
    for name in listed(Level.SMOKE)[::19]:
        lines = list(explain(parse_id(name), "chunk"))
        assert lines[0] == name
        words = {"train": "its collectives", "data": "the batch of"}.get(name.split("/")[0])
        assert (words or "right") in "\n".join(lines), name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cast/*"], "is a glob"),
        (["cast/2/f32:3:S0/to=B", "--rule", "even"], "cannot cut 3"),
        (["cast/2/f32:3:S0/to=B", "--rule", "ragged"], "unknown split rule"),
    ],
)
def test_bad_input(sbpcheck, arguments, words):
    done = sbpcheck("explain", *arguments)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


def test_a_huge_case_is_explained_without_its_data():
    text = "\n".join(parse_id("cast/2/f32:8000x8000:S0/to=S1").explain("balanced", feed=None))
    assert "rank 1: [4000:8000, 0:8000]" in text
    assert "rank 1: [0:8000, 4000:8000]" in text
    assert "128,000,000 bytes" in text
