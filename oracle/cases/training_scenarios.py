"""The named programs of the suites `train` and `data`, which no list of steps can say."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from sbpcheck.oracle.cases.scenario import Option, Scenario, number, one_of, whole
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.loader.loading import LoaderRun, Loading
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.oracle.programs.graph import Case, Input
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.models import linear
from sbpcheck.oracle.training.models.batch_norm import grouped_batch_norm
from sbpcheck.oracle.training.models.bert import bert_layer
from sbpcheck.oracle.training.models.builder import Settings

SEQUENCE_LENGTHS = (13, 5, 21, 1, 9, 17, 3, 14, 8, 11)  # in the loader's sample files
_LOADER_SEED = 1234
_PAIRS = ("dp", "mp", "pp", "dp-mp", "dp-pp", "mp-pp")
# A fault in the mean would hide all that a scenario is about, so the mean is not the default.
_SQUARED_ERROR = one_of("sum", "sum", "mean")


def _training(
    meaning: str,
    build: Callable[..., Case],
    options: dict[str, Option],
    steps: int = 3,
    accumulate: int = 1,
    optimizer: str = "sgd",
    clip: float = 0,
    dtype: str = "f32",
) -> Scenario:
    def with_settings(**given: Any) -> Case:
        return build(Settings(*(given.pop(field.name) for field in fields(Settings))), **given)

    shared = {
        "steps": whole(steps, 1, 100),
        "accumulate": whole(accumulate, 1, 16),
        "optimizer": one_of(optimizer, "sgd", "momentum", "adam"),
        "clip": number(clip, 0, 1000),
        # Through many layers, the bounds of f32 grow too wide to tell anything.
        "dtype": one_of(dtype, *["f32"] * (dtype == "f32"), "f64"),
        "via": Option("ops", one_of("ops", "ops", "native").parse, "ops or native"),
    }
    return Scenario(meaning, with_settings, options | shared)


def _loader(
    mesh: Mesh,
    layout: Layout,
    length: int,
    samples: int,
    batch: int,
    dtype: str,
    stored: str,
    shuffle: int,
    split: tuple[int, ...],
    index: int,
    resume: int,
) -> Case:
    out = TensorType(parse_dtype(dtype), (batch, length + 1), mesh, None).laid_out(layout)
    loading = Loading(
        batch=out,
        num_samples=samples,
        shuffle=bool(shuffle),
        seed=_LOADER_SEED,
        split_sizes=split,
        split_index=index,
        start=resume,
    )
    if resume == loading.steps:
        raise InputError(f"resume={resume} leaves no step; use 0 to {loading.steps - 1}")
    if not all(loading.split(len(SEQUENCE_LENGTHS), how) for how in ("boundaries", "counts")):
        raise InputError(
            f"split {index} gets none of the {len(SEQUENCE_LENGTHS)} sequences; enlarge it"
        )
    kept = np.dtype(np.uint16) if stored == "u16" else parse_dtype(stored)
    return Case((Input(out),), loader=LoaderRun(loading, kept))


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(parse_integer, text.replace(":", ",").split(",")))


SCENARIOS = {
    "train/mixed-parallel": _training(
        "Two linear layers and cross-entropy, under data, model and pipeline parallelism.",
        linear.mixed_parallel,
        {"parallel": one_of("dp", *_PAIRS), "ranks": whole(2, 1, 4)},
    ),
    "train/pipeline": _training(
        "784-512 on one set of ranks, 512-512-10 on another, and a summed cross-entropy.",
        linear.pipeline,
        {"size": one_of("small", "small", "full"), "ranks": whole(4, 1, 4)},
        steps=2,
        accumulate=2,
        dtype="f64",
    ),
    "train/reshape-under-accumulation": _training(
        "Two stages of one rank, each with reshapes by -1, and a mean over microbatches.",
        linear.reshape_under_accumulation,
        {},
        steps=20,
        accumulate=2,
    ),
    "train/zero": _training(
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
    "train/tied-weights": _training(
        "Two linear layers that share one weight.",
        linear.tied_weights,
        {"parallel": one_of("dp", "dp", "mp", "pp", "dp-mp"), "ranks": whole(2, 1, 3)},
        optimizer="momentum",
    ),
    "train/mlp": _training(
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
    "train/pod": _training(
        "An embedding on one stage and its mean on another, 64 times, with Adam's state split.",
        linear.pod,
        {"replicas": whole(64, 1, 64), "loss": one_of("mean", "mean", "sum")},
        steps=10,
        accumulate=4,
        optimizer="adam",
    ),
    "train/global-norm": _training(
        "Clipping by the norm of all gradients, some split and some replicated, over all stages.",
        linear.global_norm,
        {"parallel": one_of("mp-pp", *_PAIRS, "dp-mp-pp"), "zero": whole(0, 0, 3)},
        steps=2,
        clip=0.25,
        dtype="f64",
    ),
    "train/grouped-batch-norm": _training(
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
    "train/bert-layer": _training(
        "Random ids through BERT's three embeddings and one encoder layer, tensor parallel.",
        bert_layer,
        {"ranks": one_of("2", "1", "2", "4"), "inputs": one_of("randint", "fed", "randint")},
        steps=2,
        optimizer="adam",
        dtype="f64",
    ),
    "data/gpt-loader": Scenario(
        "Batches of tokens from Megatron's .bin and .idx files.",
        _loader,
        {
            "mesh": Option("2", Mesh.parse, "a mesh", ("1", "2")),
            "layout": Option("S0", Layout.parse, "a layout", ("B", "S0")),
            "length": whole(4, 1, 256),
            "samples": whole(12, 1, 1024),
            "batch": whole(4, 1, 64),
            "dtype": one_of("i64", "i64", "i32", "i16", "i8", "u8", "f32", "f64"),
            "stored": one_of("u16", "u16", "i32", "i64", "i16", "i8", "u8"),
            "shuffle": whole(0, 0, 1),
            "split": Option(
                "1", _sizes, "sizes like 8,1,1", ("1",), lambda n: ",".join(map(str, n))
            ),
            "index": whole(0, 0, 15),
            "resume": whole(0, 0, 1024),
        },
    ),
}
