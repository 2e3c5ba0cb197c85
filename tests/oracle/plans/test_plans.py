"""Plans: their layouts and casts, and their bytes against those that `sim` really moves."""

import json
from collections import Counter

import msgspec
import pytest
from faulty import Chunked
from folders import SAMPLES
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.planning import plan_id
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.cases.training import TrainingCase
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.plans import collectives
from sbpcheck.oracle.plans.plan import plan_sketch, training_of
from sbpcheck.oracle.plans.schedule import program_collectives
from sbpcheck.oracle.plans.sketches import SketchFile
from sbpcheck.oracle.training.loop import Loop
from sbpcheck.oracle.training.progress import unpack_feed
from sbpcheck.reports.plans import PlanFile
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

MLP = SAMPLES / "sketch-1.json"


def planned(collectives):
    return sum((Counter(each.bytes_sent) for each in collectives), Counter())


def moved(case, backend):
    if isinstance(case, ProgramCase):
        assert verdict(case, backend).status == "pass"
    else:
        feed = make_feed(case, backend.split_rule)
        variables, one, microbatches = unpack_feed(case.training, feed.tensors, case.counts)
        loop = Loop(case.training, TapeEngine(backend.apply), variables, one)
        loop.step(microbatches[: case.training.accumulate])
    return +backend._network.bytes_sent


def sketch(change=lambda file: None):
    file = json.loads(MLP.read_text())
    change(file)
    return plan_sketch(msgspec.convert(file, SketchFile), "balanced")


@pytest.mark.parametrize("base", [Sim, Chunked])
def test_the_bytes_of_programs_are_those_that_sim_moves(base):
    cases = [parse_id(name) for name in listed(Level.SMOKE)[base is Sim :: 8]]
    cases += [parse_id(name) for name in listed(Level.STANDARD, ["cast"])[base is Sim :: 41]]
    cases += [parse_id(name) for name in listed(Level.STANDARD, ["collective"])[::17]]
    sending = 0
    for case in cases:
        if (
            isinstance(case, ProgramCase)
            and "index-" not in case.data
            and case.ops[0] != "new_group"
        ):
            want = moved(case, base())
            assert planned(program_collectives(case, base.split_rule)) == want, case.id
            sending += bool(want)
    assert sending > 250


@pytest.mark.parametrize(
    "name",
    [
        "mlp/size=small",
        "pipeline",
        "zero/stage=3/ranks=3/accumulate=2",
        "tied-weights/parallel=pp",
        "global-norm/parallel=dp-mp-pp/zero=2",
        "grouped-batch-norm/uneven=1",
        "bert-layer/inputs=fed",
        "pod/replicas=5",
    ],
)
def test_the_bytes_of_a_training_step_are_those_that_sim_moves(name):
    plan = plan_id(f"train/{name}", "balanced")
    assert planned(plan.collectives) == moved(parse_id(plan.id), Sim()) != Counter()


def test_the_mlp_is_completed_from_the_layouts_of_its_input_and_weights():
    plan = sketch()
    layouts = {name: f"{x.mesh} {x.layout}" for name, x in zip(plan.names, plan.types, strict=True)}
    assert {name: layouts[name] for name in ("norm.weight", "one.up_bias", "one.active")} == {
        "norm.weight": "2x2 B,B",
        "one.up_bias": "2x2 B,S0",
        "one.active": "2x2 S0,S1",
    }
    assert [layouts[name] for name in ("two.down_bias", "label")] == ["2x2@4-7 B,B", "2x2@4-7 S0,B"]
    forward = [(c.kind, c.ranks) for c in plan.collectives if c.cause.startswith("forward")]
    assert forward == [
        *(("all_reduce", pair) for pair in ((0, 1), (2, 3))),
        *(("send", (rank, rank + 4)) for rank in range(4)),
        *(("all_reduce", pair) for pair in ((4, 5), (6, 7))),
    ]
    tensors = json.loads(MLP.read_text())["tensors"]
    training = training_of(plan, [name for name, x in tensors.items() if x.get("parameter")])
    step = TrainingCase(variant=parse_id("train/mlp").variant, training=training)
    assert planned(plan.collectives) == moved(step, Sim())
    assert verdict(ProgramCase.of(plan.graph)).status == "pass"


@pytest.mark.parametrize(
    ("text", "completed"),
    [
        ("matmul/2/f32:4x6:S1/f32:6x8:?", "matmul/2/f32:4x6:S1/f32:6x8:S0"),
        ("matmul/2/f32:4x6/f32:6x8", "matmul/2/f32:4x6:B/f32:6x8:B"),
        ("add/2x2/f32:4x6:?/f32:4x6:S1,S0", "add/2x2/f32:4x6:S1,S0/f32:4x6:S1,S0"),
        ("relu/2/f32:4x6:P", "cast/2/f32:4x6:P/to=B/+relu"),
        ("softmax/2/f32:4x64:S0/axis=1/grad=S0", "softmax/2/f32:4x64:S0/axis=1/grad=S0"),
        ("reshape/2/f32:4x6:S1/shape=24", "cast/2/f32:4x6:S1/to=S0/+reshape/shape=24"),
    ],
)
def test_an_id_is_completed(text, completed):
    assert plan_id(text, "balanced").id == completed


@pytest.mark.parametrize(
    ("cast", "kinds"),
    [
        ("4/f32:8x8:S0/to=B", ["all_gather"]),
        ("4/f32:8x8:S0/to=S1", ["all_to_all"]),
        ("4/f32:8x8:P/to=S0", ["reduce_scatter"]),
        ("2x2/f32:8x8:B,S0/to=B,B", ["all_gather"] * 2),
        ("2x2/f32:8x8:P,P/to=B,B", ["all_reduce"] * 4),
        ("1/f32:8:B/to=B/mesh=3", ["broadcast"]),
        ("4/f32:8:B/to=S0", []),
    ],
)
def test_a_cast_is_named_by_its_collectives(cast, kinds):
    assert [each.kind for each in plan_id(f"cast/{cast}", "chunk").collectives] == kinds


@pytest.mark.parametrize("layout", ['[None, "y"]', "B,S1", ["B", "S1"], "(Replicate(), Shard(1))"])
def test_layouts_as_people_write_them(layout):
    plan = sketch(lambda file: file["tensors"]["one.up"].update(layout=layout))
    assert plan.graph == sketch().graph


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f["tensors"]["one.up"].update(layout=[None, "z"]), "one.up: .* no such axis"),
        (lambda f: f["tensors"]["one.up"].update(layout=["y", "y"]), "names y twice"),
        (lambda f: f["tensors"]["one.up"].update(layout=["y"]), "not for 2 dimensions"),
        (lambda f: f["tensors"]["one.up"].update(mesh="third"), "no mesh 'third'"),
        (
            lambda f: f["tensors"]["one.up"].update(shape=[63, 256]),
            "step one.wide: 4x64 and 63x256",
        ),
        (lambda f: f["tensors"]["label"].update(dtype="f8"), "unknown dtype"),
        (lambda f: f["tensors"].update(spare={"shape": [1]}), "no step uses the tensor spare"),
        (lambda f: f["meshes"]["first"].update(ranks=[[0, 1], [2]]), "mesh first"),
        (lambda f: f["steps"][1].update(op="conv"), "unknown op"),
        (lambda f: f["steps"][1].update(operands=["loss", "one.up"]), "no earlier step"),
        (lambda f: f["steps"][1].update(name="normed"), "name is taken"),
        (lambda f: f["steps"].pop(), "end in a float scalar"),
    ],
)
def test_a_bad_sketch(change, words):
    with pytest.raises(InputError, match=words):
        sketch(change)


def test_a_model_far_too_large_to_run():
    plan = plan_id("matmul/16x8/f32:4096x49152:S0,S1/f32:49152x12288/+relu", "balanced")
    assert sum(planned(plan.collectives).values()) == 2 * 7 * 4096 * 12288 * 4


def test_the_command(sbpcheck):
    text = sbpcheck("plan", MLP, "--rank", 5).stdout
    made = msgspec.json.decode(sbpcheck("plan", MLP, "--json").stdout, type=PlanFile)
    assert Counter(made.bytes_sent) == planned(made.collectives) == planned(sketch().collectives)
    assert f"rank 5 sends {made.bytes_sent[5]:,} bytes" in text
    assert "rank 0 sends" not in text
    done = sbpcheck("plan", "cast/2/f32:5:S0/to=B", "--rule", "even")
    assert (done.returncode, "cannot cut 5 into 2" in done.stderr) == (2, True)


def test_collectives_among_all_ranks_are_those_that_each_pair_would_give(monkeypatch):
    cases = [parse_id(name) for name in listed(Level.STANDARD, ["cast"])[::4]]
    casts = [(case.types[0], case.types[1], "chunk") for case in cases]
    quick = [list(collectives.of_cast(*cast)) for cast in casts]
    monkeypatch.setattr(collectives, "_among_all", lambda *_: None)
    assert quick == [list(collectives.of_cast(*cast)) for cast in casts]
