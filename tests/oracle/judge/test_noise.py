"""Measured noise: on plain arrays, and where a case's bound has no power."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from in_process import verdict
from shrunken import Halves, Zeros

from sbpcheck.backends import Sim
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.noise import Measurement, nudged
from sbpcheck.oracle.ops.primitives.broadcasting import REDUCE_SUM
from sbpcheck.oracle.tensors.dtypes import parse_dtype

BF16 = parse_dtype("bf16")


def layer(x, weight):
    return np.tanh(x @ weight)


@pytest.fixture(params=["f32", "bf16"])
def measured(request):
    """Of a function that the oracle has no formula for; and a right result, summed backwards."""
    dtype, random = parse_dtype(request.param), np.random.default_rng(0)
    inputs = [(random.normal(size=shape) / 5).astype(dtype) for shape in ((64, 512), (512, 32))]
    wide, narrow = ([x.astype(each) for x in inputs] for each in (np.float64, np.float32))
    draws = [
        layer(
            *(
                nudged(w, np.spacing(x).astype(float), f"{n}{x.shape}")
                for x, w in zip(inputs, wide, strict=True)
            )
        )
        for n in range(8)
    ]
    got = layer(narrow[0][:, ::-1].copy(), narrow[1][::-1].copy()).astype(dtype)
    return Measurement.of(layer(*wide), dtype, draws, own=layer(*narrow).astype(dtype)), got


def test_a_right_result_passes_with_power(measured):
    measurement, got = measured
    assert not measurement.rejects(got).any()
    assert measurement.tells(got)


@pytest.mark.parametrize("factor", [0, 0.5, 0.9, 2, np.nan])
def test_a_result_of_the_wrong_size_is_rejected(measured, factor):
    measurement, got = measured
    assert measurement.rejects((got.astype(float) * factor).astype(got.dtype)).any()


def test_one_wrong_element_does_not_hide_among_many(measured):
    measurement, got = measured
    got[5, 7] += got.dtype.type(0.25)
    assert np.argwhere(measurement.rejects(got)).tolist() == [[5, 7]]


def noisy(right, noise):
    right = np.asarray(right, float)
    return Measurement.of(right, BF16, [nudged(right, noise, str(n)) for n in range(16)])


def test_many_values_tell_their_scale_though_each_is_lost_in_noise():
    measurement = noisy(np.resize([1, -1], 4096), 1)
    assert not measurement.rejects(nudged(measurement.right, 1, "got")).any()
    assert measurement.distances(measurement.right / 2)["element"] < 2
    assert measurement.rejects(measurement.right / 2).any()


def test_a_value_near_its_noise_passes_only_if_it_is_clearly_not_half():
    measurement = noisy([1], 0.5)
    assert not measurement.rejects(np.zeros(1)).any()
    assert [measurement.tells(np.full(1, got)) for got in (0, 0.5, 0.9)] == [False, False, True]


def test_a_value_that_is_truly_zero_needs_no_power():
    measurement = noisy([1e-17, -1e-17], 0.01)
    assert measurement.tells(np.zeros(2))
    assert measurement.rejects(np.array([0, 1.0])).tolist() == [False, True]


def test_infinities_must_agree_unless_right_results_differ_in_them():
    right = np.array([np.inf, np.nan, 1, 1])
    measurement = Measurement.of(right, BF16, [np.array([np.inf, np.nan, 1, np.inf])])
    assert not measurement.rejects(np.array([np.inf, np.nan, 1, 7])).any()
    assert measurement.rejects(np.array([1, 1, np.inf, 7])).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("name", "basis"),
    [
        ("cast/2/f32:4:P/to=B", "exact"),
        ("sum/2/i64:4x6:S0", "exact"),
        ("randint/2/low=5/high=5/out=i64:4:S0", "exact"),
        ("softmax/2/f32:4x6:S1/axis=1", "bound"),
        ("norm/2/f32:4x6:S1/grad=B", "bound"),
        ("sum/2/f32:1024x1024:S0", "measured"),
        ("train/mlp/size=small/steps=1/dtype=bf16", "measured"),
    ],
)
def test_a_verdict_has_the_strongest_basis_that_can_tell(name, basis):
    assert (verdict(name).status, verdict(name).basis) == ("pass", basis)


@pytest.mark.parametrize(
    "name",
    [
        "sum/2/f32:1024x1024:S0",
        "sum/2/bf16:8x8:S0",
        "mean/2/bf16:4x6:S0",
        "batch_norm/2x2/f32:2x3:S0,S0/grad=P,P",
        "layer_norm/2/bf16:4x256:S0/bf16:256:B",
        "matmul/2/bf16:8x512:S1/bf16:512x8:S0",
        "cross_entropy/2/bf16:4x1024:S1/i64:4:B/reduction=none",
        "softmax/2/f16:4x4096:S1/axis=-1/grad=B",
        "sum/4/bf16:65536x4:S0/axis=0",
    ],
)
def test_zeros_and_halves_do_not_pass_where_the_bound_would_let_them(name):
    statuses = [verdict(name, backend()).status for backend in (Sim, Zeros, Halves)]
    near_its_noise = name.startswith("mean")  # Its 24 terms nearly cancel.
    assert statuses == ["pass", "wrong", "not_run" if near_its_noise else "wrong"]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("scenario", ["mlp/size=small", "pipeline", "bert-layer", "global-norm"])
def test_a_deep_model_with_half_a_gradient_is_wrong(scenario, dtype):
    class HalfGradient(Halves):
        forward = Sim.forward

    result = verdict(f"train/{scenario}/steps=1/dtype={dtype}", HalfGradient())
    assert (result.status, result.symptom) == ("wrong", "gradient values")


class AddsInBf16(Sim):
    def apply(self, op, *operands, **arguments):
        result = super().apply(op, *operands, **arguments)
        if op != REDUCE_SUM.name:
            return result
        sums = {rank: np.add.accumulate(x)[-1:] for rank, x in operands[0].shards.items()}
        return replace(result, shards=sums)


def test_narrow_accumulation_is_wrong_unless_the_adapter_declares_it():
    case, backend = parse_id("sum/2/bf16:1024x8:S0/axis=0/data=positive"), AddsInBf16()
    assert verdict(case, backend).status == "wrong"
    backend.conventions = msgspec.structs.replace(backend.conventions, accumulation="same")
    assert verdict(case, backend).status != "wrong"
