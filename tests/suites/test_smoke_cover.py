"""How the smoke level's cover is chosen."""

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed
from sbpcheck.suites.smoke_cover import Costs, choose

SPLIT, SUMMANDS = "relu/2/f32:4x6:S0", "relu/2/f32:4x6:P"


def test_a_new_layout_comes_before_a_new_shape_and_before_nothing_distributed():
    others = ["relu/2/f32:8x6:S0", "relu/1x2/f32:4x6:S0,B"]
    assert choose([*others, SUMMANDS], [SPLIT], lambda _: 1, budget=1) == [SUMMANDS]


def test_of_two_cases_that_exercise_the_same_the_cheaper_comes_first():
    dear, cheap = "relu/6/f32:12x6:S0", "relu/3/f32:12x6:S0"
    timed = [("relu/6/f32:6x6:S1", 3), ("relu/3/f32:6x6:S1", 1), ("relu/3/f32:6x6:P", 2)]
    costs = Costs((parse_id(name), seconds) for name, seconds in timed)
    assert [round(costs(parse_id(name)), 1) for name in (dear, cheap)] == [3, 1.5]
    assert choose([dear, cheap], [], costs, budget=100) == [cheap, dear]


def test_the_smoke_level_has_every_tag_recipe_and_number_of_mesh_axes_of_the_standard_level():
    def facets(names):
        cases = map(parse_id, names)
        return {x for case in cases for x in (*case.tags("chunk"), case.data, case.mesh.ndim)}

    assert facets(listed(Level.STANDARD)[::5]) <= facets(listed(Level.SMOKE))


def test_a_gradient_and_an_edge_case_of_a_form_come_before_a_new_dtype():
    step = "slice/2/{}:S0/axis=0/start=0/size=2/step=2{}".format
    met = [step("f32:4x6", ""), "slice/2/f32:5x6:S0/axis=0/start=1/size=2/grad=S0"]
    for better in (step("f32:4x6", "/grad=S0"), step("f32:5x6", "")):
        assert choose([step("f64:4x6", ""), better], met, lambda _: 1, budget=1) == [better]
