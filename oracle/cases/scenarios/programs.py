"""The scenarios that are programs. Each stands for an ordinary id."""

from collections.abc import Callable, Mapping

from sbpcheck.oracle.cases.options import one_of
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.cases.scenario import Scenario, Variant
from sbpcheck.oracle.programs.syntax import parse_graph


def _program(
    name: str, meaning: str, expand: Callable[..., str], options: Mapping[str, tuple[str, ...]]
) -> Scenario:
    """`expand` gives the id that it stands for. An option's first value is its default."""

    def build(variant: Variant, **chosen: str) -> ProgramCase:
        return ProgramCase.of(parse_graph(expand(**chosen)), variant=variant)

    choices = {key: one_of(values[0], *values) for key, values in options.items()}
    return Scenario(name, meaning, build, choices)


_MOVE = {"move": ("1", "0")}


def _ending(move: str, to: str, stay: str) -> str:
    """On a 1-D mesh; or, for backends that refuse that, on the mesh of the rest."""
    return f"/+cast/to={to}/mesh=4/grad={to}" if move == "1" else f"/grad={stay}"


def _gather_and_train(move: str) -> str:
    return (
        "cast/2x2/f32:1024x4:S0,S0/to=S0,B/+add/f32:1024x4:S0,B"
        "/+cast/i32:12:B,B/to=B,S0/+gather/_3/_5/axis=0/+cast/to=B,S0/gradto=B,S0/+relu"
        f"/+cast/to=B,B{_ending(move, 'B', 'B,B')}/sgd=0.001"
    )


def _reshape_and_train(move: str) -> str:
    start = "add/2x2/f32:4x6:S0,S1/f32:4x6:S0,S1/+reshape/shape=4x2x3"
    return f"{start}{_ending(move, 'S0', 'S0,S1')}/sgd=0.0001"


def _reshape_like(move: str) -> str:
    start = "add/2x2/f32:4x3x2x3:S0,S2/f32:4x3x2x3:S0,S2/+reshape_like/f32:4x3x6:S0,S2"
    return start + _ending(move, "S0", "S0,S2")


def _matmul_and_bias(ranks: str) -> str:
    return (
        f"cast/{ranks}/f32:12x24:S0/to=S1/+mul/f32:12x24:S1/+matmul/f32:24x12:S0/+cast/to=B"
        "/+cast/f32:12:S0/to=B/+bias_add/_6/_8/grad=B/sgd=0.001"
    )


_BATCHES = {
    "images": [(256, "f32:4x3x224x224"), (1000, "i32:4")],
    "images-nhwc": [(256, "f32:4x224x224x3"), (1000, "i32:4")],
    "wide-and-deep": [
        (2, "i32:16x1"),
        (1000, "f32:16x13"),
        (1603616, "i32:16x2"),
        (1603616, "i32:16x26"),
    ],
    "bert": [(30522, "i64:4x10"), (2, "i64:4x10"), (2, "i32:4x10"), (512, "i64:4x10")],
}


def _synthetic_batches(kind: str, split: str) -> str:
    layout = "S0,S0" if split == "1" else "B,B"
    steps = [f"low=0/high={high}/out={tensor}:{layout}" for high, tensor in _BATCHES[kind]]
    return f"randint/2x2/{'/+randint/'.join(steps)}"


def _model_and_pipeline(by: str) -> str:
    stages, across = "groups=0,1,2:3,4,5", "groups=0,3:1,4:2,5"
    return (
        f"reduce_scatter/6/f32:6x3x4:S0/{stages}/by={by}/+all_gather/{stages}"
        f"/+send/{across}/root=0/peer=1/+all_to_all/groups=3,4,5/+broadcast/{across}/root=1"
    )


def _overlapping(by: str) -> str:
    steps = (f"/groups={group}/by={by}" for group in ("0,1,2", "2,3", "0,3", "0,1,2"))
    return "all_reduce/4/f32:4x5:S0" + "/+all_reduce".join(steps)


_BY = {"by": ("sum", "max", "min")}

SCENARIOS = [
    _program(
        "chain/gather-and-train",
        "A table plus a variable, a gather whose gradient's layout is forced, relu, and SGD.",
        _gather_and_train,
        _MOVE,
    ),
    _program(
        "chain/reshape-and-train",
        "A tensor plus a variable, a reshape that splits a split dimension, and SGD.",
        _reshape_and_train,
        _MOVE,
    ),
    _program(
        "chain/reshape-like",
        "A tensor plus a variable, and a reshape_like that merges a split dimension.",
        _reshape_like,
        _MOVE,
    ),
    _program(
        "chain/matmul-and-bias",
        "On a 1-D mesh: a product with a variable, a matmul that gives P, a bias, and SGD.",
        _matmul_and_bias,
        {"ranks": ("4", "2", "3")},
    ),
    _program(
        "chain/synthetic-batches",
        "randint as data loaders use it, split by batch or replicated.",
        _synthetic_batches,
        {"kind": tuple(_BATCHES), "split": ("1", "0")},
    ),
    _program(
        "collective/model-and-pipeline",
        "Two stages of three ranks: collectives within each stage, and sends between them.",
        _model_and_pipeline,
        _BY,
    ),
    _program(
        "collective/overlapping",
        "All-reduces, one after another, in groups that share ranks.",
        _overlapping,
        _BY,
    ),
]
