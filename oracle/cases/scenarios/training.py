"""The scenarios of the suite `train`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from sbpcheck.oracle.cases.options import Option, number, one_of, whole
from sbpcheck.oracle.cases.scenario import Scenario, Variant
from sbpcheck.oracle.cases.training import TrainingCase
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.models import linear
from sbpcheck.oracle.training.models.batch_norm import grouped_batch_norm
from sbpcheck.oracle.training.models.bert import bert_layer
from sbpcheck.oracle.training.models.builder import Settings

_PAIRS = ("dp", "mp", "pp", "dp-mp", "dp-pp", "mp-pp")
# A fault in the mean would hide all that a scenario is about, so the mean is not the default.
_SQUARED_ERROR = one_of("sum", "sum", "mean")


def _training(
    name: str,
    meaning: str,
    build: Callable[..., Training],
    options: dict[str, Option],
    steps: int = 3,
    accumulate: int = 1,
    optimizer: str = "sgd",
    clip: float = 0,
    dtype: str = "f32",
) -> Scenario:
    def with_settings(variant: Variant, **given: Any) -> TrainingCase:
        settings = Settings(*(given.pop(field.name) for field in fields(Settings)))
        return TrainingCase(variant=variant, training=build(settings, **given))

    shared = {
        "steps": whole(steps, 1, 100),
        "accumulate": whole(accumulate, 1, 16),
        "optimizer": one_of(optimizer, "sgd", "momentum", "adam"),
        "clip": number(clip, 0, 1000),
        "dtype": one_of(dtype, "f32", "f64", "bf16"),
        "via": Option("ops", one_of("ops", "ops", "native").parse, "ops or native"),
    }
    return Scenario(name, meaning, with_settings, options | shared)


SCENARIOS = [
    _training(
        "train/mixed-parallel",
        "Two linear layers and cross-entropy, under data, model and pipeline parallelism.",
        linear.mixed_parallel,
        {"parallel": one_of("dp", *_PAIRS), "ranks": whole(2, 1, 4)},
    ),
    _training(
        "train/pipeline",
        "784-512 on one set of ranks, 512-512-10 on another, and a summed cross-entropy.",
        linear.pipeline,
        {"size": one_of("small", "small", "full"), "ranks": whole(4, 1, 4)},
        steps=2,
        accumulate=2,
        dtype="f64",
    ),
    _training(
        "train/reshape-under-accumulation",
        "Two stages of one rank, each with reshapes by -1, and a mean over microbatches.",
        linear.reshape_under_accumulation,
        {},
        steps=20,
        accumulate=2,
    ),
    _training(
        "train/zero",
        "A linear layer under ZeRO, in mixed precision with a loss scale, and an evaluation.",
        linear.zero,
        {
            "stage": whole(1, 1, 3),
            "parallel": one_of("dp", "dp", "replicas-dp", "dp-mp"),
            "ranks": whole(2, 1, 3),
            "half": whole(1, 0, 1),
            "loss": _SQUARED_ERROR,
        },
        optimizer="momentum",
    ),
    _training(
        "train/tied-weights",
        "Two linear layers that share one weight.",
        linear.tied_weights,
        {"parallel": one_of("dp", "dp", "mp", "pp", "dp-mp"), "ranks": whole(2, 1, 3)},
        optimizer="momentum",
    ),
    _training(
        "train/mlp",
        "Layer norm and two blocks of 64-256-64, under all three kinds of parallelism.",
        linear.mlp,
        {
            "parallel": one_of("dp-mp-pp", *_PAIRS, "dp-mp-pp"),
            "size": one_of("full", "small", "full"),
        },
        steps=2,
        optimizer="adam",
        dtype="f64",
    ),
    _training(
        "train/pod",
        "An embedding on one stage and its mean on another, 64 times, with Adam's state split.",
        linear.pod,
        {"replicas": whole(64, 1, 64), "loss": one_of("mean", "mean", "sum")},
        steps=10,
        accumulate=4,
        optimizer="adam",
    ),
    _training(
        "train/global-norm",
        "Clipping by the norm of all gradients, some split and some replicated, over all stages.",
        linear.global_norm,
        {"parallel": one_of("mp-pp", *_PAIRS, "dp-mp-pp"), "zero": whole(0, 0, 3)},
        steps=2,
        clip=0.25,
        dtype="f64",
    ),
    _training(
        "train/grouped-batch-norm",
        "Batch norm with statistics shared in groups of ranks, and inference by the moving ones.",
        grouped_batch_norm,
        {
            "ranks": whole(4, 1, 8),
            "group": whole(2, 1, 8),
            "features": whole(3, 1, 16),
            "momentum": number(0.1, 0, 1),
            "format": one_of("nchw", "nchw", "nhwc"),
            "uneven": whole(0, 0, 1),
            "loss": _SQUARED_ERROR,
        },
        steps=2,
    ),
    _training(
        "train/bert-layer",
        "Random ids through BERT's three embeddings and one encoder layer, tensor parallel.",
        bert_layer,
        {"ranks": one_of("2", "1", "2", "4"), "inputs": one_of("randint", "fed", "randint")},
        steps=2,
        optimizer="adam",
        dtype="f64",
    ),
]
