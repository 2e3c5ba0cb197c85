"""The scenario of the suite `data`."""

import numpy as np

from sbpcheck.oracle.cases.loader import SEQUENCE_LENGTHS, LoaderCase
from sbpcheck.oracle.cases.options import Option, one_of, whole
from sbpcheck.oracle.cases.scenario import Scenario, Variant
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType

_LOADER_SEED = 1234


def _loader(
    variant: Variant,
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
) -> LoaderCase:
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
    return LoaderCase(variant=variant, loading=loading, stored=kept)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(parse_integer, text.replace(":", ",").split(",")))


SCENARIOS = [
    Scenario(
        "data/gpt-loader",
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
]
