"""The suite `train`, and the ops that only its optimizers need."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level, Matrix
from sbpcheck.suites.matrix_builder import backward, canonical, crossed

_PAIRS = ("dp", "mp", "pp", "dp-mp", "dp-pp", "mp-pp")


def _both_ways(names: Iterable[str]) -> Iterator[str]:
    for name, via in product(names, ("ops", "native")):
        yield parse_id(f"train/{name}/via={via}").id


def _smoke() -> Iterator[str]:
    return _both_ways(["zero/stage=3/steps=2"])


def _standard() -> Iterator[str]:
    yield from (f"mixed-parallel/parallel={pair}" for pair in _PAIRS)
    for kind in ("dp", "mp"):
        yield f"mixed-parallel/parallel={kind}/ranks=3/steps=2/optimizer=adam"
    for kind in ("dp", "dp-pp"):
        yield f"mixed-parallel/parallel={kind}/steps=2/accumulate=3/data=ignored"
    yield "mixed-parallel/steps=2/accumulate=2"
    yield "pipeline"
    yield from (f"reshape-under-accumulation/steps=3{data}" for data in ("", "/data=ignored"))
    for stage in "123":
        yield f"zero/stage={stage}"
        yield f"zero/stage={stage}/ranks=3/half=0/steps=2/accumulate=2/optimizer=adam"
    yield from (f"zero/stage=3/parallel={grid}/steps=2" for grid in ("replicas-dp", "dp-mp"))
    yield from ("zero/stage=2/steps=2/clip=0.25", "zero/loss=mean/steps=2")
    yield from (f"tied-weights/parallel={kind}" for kind in ("dp", "mp", "pp", "dp-mp"))
    yield from ("mlp", "mlp/parallel=dp-mp/size=small", "pod/replicas=2/steps=2")
    yield "pod/replicas=1/loss=sum/steps=2"
    yield from (f"global-norm/parallel={kind}" for kind in ("mp", "pp", "dp-mp", "mp-pp"))
    yield from ("global-norm/parallel=dp/zero=3", "global-norm/parallel=mp/clip=1000")
    for group, uneven in ((1, 0), (2, 0), (4, 0), (2, 1), (4, 1)):
        yield f"grouped-batch-norm/group={group}/uneven={uneven}"
    yield from ("grouped-batch-norm/format=nhwc", "bert-layer")


def _full() -> Iterator[str]:
    for pair, ranks, optimizer in product(_PAIRS, "23", ("momentum", "adam")):
        yield f"mixed-parallel/parallel={pair}/ranks={ranks}/accumulate=2/optimizer={optimizer}"
    yield from ("pipeline/size=full", "reshape-under-accumulation")
    yield "reshape-under-accumulation/data=ignored"
    for stage, grid in product("123", ("dp", "replicas-dp", "dp-mp")):
        yield f"zero/stage={stage}/parallel={grid}/accumulate=2"
    yield from (f"mlp/parallel={pair}" for pair in _PAIRS)
    yield from ("mlp/accumulate=2", "pod", "pod/replicas=4")
    yield from (f"global-norm/parallel={grid}" for grid in (*_PAIRS, "dp-mp-pp"))
    yield from (f"global-norm/parallel=dp-mp-pp/zero={stage}" for stage in "123")
    for group, form, uneven in product("1236", ("nchw", "nhwc"), "01"):
        yield f"grouped-batch-norm/ranks=6/group={group}/format={form}/uneven={uneven}"
    yield from (f"grouped-batch-norm/momentum={end}" for end in "01")
    yield from ("bert-layer/ranks=4", "bert-layer/inputs=fed/accumulate=2")


def _narrow() -> Iterator[str]:
    """The deep scenarios are f64 by default, so that derived bounds can judge them."""
    for name, dtype in product(("pipeline", "mlp", "global-norm", "bert-layer"), ("f32", "bf16")):
        yield f"{name}/dtype={dtype}"
    yield from ("mixed-parallel/parallel=dp-mp/dtype=bf16", "zero/stage=3/half=0/dtype=bf16")


MATRICES = [
    Matrix(_smoke, Level.SMOKE, since=3),
    Matrix(lambda: _both_ways(_standard()), Level.STANDARD, since=3),
    Matrix(lambda: _both_ways(_full()), Level.FULL, since=3),
    Matrix(lambda: _both_ways(_narrow()), Level.STANDARD, since=5),
]


def _ops(*meshes: str) -> Iterator[str]:
    for mesh in meshes:
        for text in (
            "sqrt/{}/f32:4x6:?",
            "div/{}/f32:4x6:?/f32:4x6:?",
            "div/{}/f32:5x7:?/f32:0d:?",
        ):
            texts = list(crossed(text.format(mesh), mesh))
            yield from canonical([*texts, *map(backward, texts)])


OPTIMIZER_OPS = [
    Matrix(
        lambda: iter(["sqrt/2/f32:4x6:S0", "div/2/f32:4x6:S0/f32:4x6:S0"]), Level.SMOKE, since=3
    ),
    Matrix(lambda: _ops("2"), Level.STANDARD, since=3),
    Matrix(lambda: _ops("3", "2x2"), Level.FULL, since=3),
]
