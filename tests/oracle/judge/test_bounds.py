"""The bounds are sound, they are tight, and their centres agree with mpmath."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from drawn import cases_of
from faulty import Chunked
from hypothesis import given, settings
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.backends.sim.network import Network
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import Sharded
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.evaluation import evaluate
from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed
from sbpcheck.suites.versions import LISTINGS


def shuffled(base, seed):
    backend = base()
    backend._network = Network(order=lambda count: pseudorandom.shuffled(f"order/{seed}", count))
    return backend


@pytest.mark.parametrize("suite", ["gather", "loss", "math", "reduce", "chain"])
def test_sim_passes_with_its_summation_order_shuffled(suite):
    names = [n for n in listed(Level.STANDARD, [suite]) if "1024x" not in n and "batches" not in n]
    for seed, name in enumerate(names[::7]):
        assert verdict(name, shuffled(Sim, seed)).status == "pass", name


@pytest.mark.parametrize("op", LISTINGS)
def test_drawn_cases_pass_in_any_order_under_the_other_rule(op):
    @settings(max_examples=25)
    @given(cases_of(op))
    def check(case):
        result = verdict(case, shuffled(Chunked, case.seed))
        too_coarse = result.symptom == "no power" and "bf16" in case.id
        assert result.status == "pass" or too_coarse, (case.id, result)

    check()


def test_a_backend_may_multiply_by_each_summand_of_a_weight():
    name = "nll/1x2/f32:8x10:S1,S0/i64:8:S0,B/f32:10:B,P/reduction=none/grad=P,B"
    assert {verdict(f"{name}/seed={seed}").status for seed in range(20)} == {"pass"}


class ConvertsSummands(Sim):
    def apply(self, op, *operands, **arguments):
        if op != "astype":
            return super().apply(op, *operands, **arguments)
        (x,), dtype = operands, arguments["dtype"]
        shards = {rank: shard.astype(dtype) for rank, shard in x.shards.items()}
        return Sharded(replace(x.type, dtype=dtype), shards)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    "start",
    [
        "transpose/3/i64:5x7:P",
        "sum/2/i64:12x4x6:S0/axis=0",
        "matmul/2/i64:4x6:S1/i64:6x5:S0",
        "add/2x2/i64:5x7:P,S0/i64:5x7:P,S0",
        "concat/2/i64:5x7:P/i64:5x7:P/axis=0",
    ],
)
def test_integer_summands_may_become_floats_one_by_one(start, dtype):
    assert verdict(f"{start}/+astype/dtype={dtype}", ConvertsSummands()).status == "pass"


def test_integers_that_are_no_summands_become_floats_exactly():
    for name in ("astype/2/i64:5x7:S0/dtype=f32", "sum/2/i64:4x6:S0/+cast/to=B/+astype/dtype=f32"):
        case = parse_id(name)
        (result,), _ = evaluate(case, make_feed(case, "chunk"))
        assert not result.error.any()


def test_shuffling_changes_the_rounding():
    (x,) = make_feed(parse_id("mean/3/f32:16x50:S0/axis=0"), "balanced").tensors
    plain, other = (backend.apply("mean", x, axis=(0,)) for backend in (Sim(), shuffled(Sim, 1)))
    assert (plain.shards[0] != other.shards[0]).any()


# At most 16 terms, of one sign.
WELL_CONDITIONED = [
    "sum/{mesh}/f32:16x6:{x}/axis=0",
    "mean/{mesh}/f32:16x6:{x}/axis=0",
    "norm/{mesh}/f32:16x6:{x}/axis=0",
    "norm/{mesh}/f32:16x6:{x}/axis=0/ord=1",
    "norm/{mesh}/f32:16x6:{x}/axis=0/ord=3",
    "max/{mesh}/f32:16x6:{x}/axis=0",
    "add/{mesh}/f32:16x6:{x}/f32:6:{b}",
    "add/{mesh}/f32:16x6:{x}/scalar=0.1",
    "mul/{mesh}/f32:16x6:{x}/f32:16x6:{b}",
    "mul/{mesh}/f32:16x6:{x}/scalar=0.1",
    "bias_add/{mesh}/f32:16x6:{x}/f32:6:{b}",
    "matmul/{mesh}/f32:6x16:{x}/f32:16x5:{x}",
    "scatter_add/{mesh}/f32:4x6:{x}/i64:15x6:{b}/f32:15x6:{b}/axis=0",
    "gelu/{mesh}/f32:16x6:{x}/approximate=none",
    "gelu/{mesh}/f32:16x6:{x}/approximate=tanh",
    "softmax/{mesh}/f32:16x6:{x}/axis=0",
    "log_softmax/{mesh}/f32:16x6:{x}/axis=0",
    "mse/{mesh}/f32:4x4:{x}/f32:4x4:{b}/reduction=mean",
    "nll/{mesh}/f32:16x6:{x}/i64:16:{b}/reduction=mean",
    "nll/{mesh}/f32:16x6:{x}/i64:16:{b}/f32:6:{b}/reduction=mean",
    "cross_entropy/{mesh}/f32:16x16:{x}/i64:16:{b}/reduction=mean",
    "cross_entropy/{mesh}/f32:8x10:{x}/i64:8:{b}/reduction=sum",
    "cross_entropy/{mesh}/f32:8x10:{x}/i64:8:{b}/f32:10:{b}/reduction=mean/smoothing=0.1",
]


class Spoilt(Sim):
    """The right result, reduced, and then changed by `spoil`."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def forward(self, program, inputs):
        (y,) = program(inputs)
        y = self.apply("cast", y, to=y.type.layout.reduced())
        return [Sharded(y.type, {rank: self.spoil(shard) for rank, shard in y.shards.items()})]


@pytest.mark.parametrize(
    ("form", "mesh", "x"),
    [
        (form, *split)
        for form in WELL_CONDITIONED
        for split in [("2", "S0"), ("3", "S1"), ("2x3", "S0,S1")]
    ]
    # Summands are more terms, and of both signs. The simple ops stay as tight all the same.
    + [(form, "4", "P") for form in WELL_CONDITIONED[:11]],
)
def test_64_units_in_the_last_place_and_a_pass_through_bf16_are_caught(form, mesh, x):
    name = form.format(mesh=mesh, x=x, b=",".join("B" * len(x.split(",")))) + "/data=positive"
    spoils = [
        lambda y: y + 64 * np.spacing(y),
        lambda y: y - 64 * np.spacing(y),
        lambda y: y.astype(parse_dtype("bf16")).astype(y.dtype),
    ]
    assert verdict(name, Spoilt(np.asarray)).status == "pass"
    assert [verdict(name, Spoilt(spoil)).status for spoil in spoils] == ["wrong"] * 3


@pytest.mark.parametrize(
    "name",
    [
        "sum/4/f32:16x6:S0/axis=0",
        "sum/2x3/f32:16x6:P,S0",
        "add/4/f32:5x7:P/f32:7:B",
        "matmul/4/f32:5x8:S1/f32:8x3:S0",
        "scatter_add/2/f32:4x6:S0/i64:9x6:B/f32:9x6:B/axis=0",
        "bias_add/2/f32:4x6:S0/f32:6:B/grad=S0",
        "matmul/2/f32:4x6:S1/f32:6x2:S0/grad=B",
    ],
)
def test_sums_get_data_that_is_exact_in_any_order(name):
    case = parse_id(name)
    outputs, gradients = evaluate(case, make_feed(case, "chunk"))
    assert not any(result.error.any() for result in outputs + gradients)


def softmax(row):
    total = mpmath.fsum(map(mpmath.exp, row))
    return [mpmath.exp(x) / total for x in row]


def standardised(row):
    mean = mpmath.fsum(row) / len(row)
    variance = mpmath.fsum((x - mean) ** 2 for x in row) / len(row)
    return [(x - mean) / mpmath.sqrt(variance + 1e-5) for x in row]


def smoothed_loss(row):
    logs = [mpmath.log(p) for p in softmax(row)]
    return [-(1 - 0.25) * logs[-1] - 0.25 / len(row) * mpmath.fsum(logs)]


def tanh_gelu(x):
    return x / 2 * (1 + mpmath.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    ("form", "function"),
    [
        ("softmax/1/{}:8:B/axis=0", softmax),
        ("log_softmax/1/{}:8:B/axis=0", lambda row: [mpmath.log(p) for p in softmax(row)]),
        ("cross_entropy/1/{}:8:B/i64:0d:B/reduction=sum/smoothing=0.25", smoothed_loss),
        ("gelu/1/{}:8:B/approximate=none", lambda row: [x * mpmath.ncdf(x) for x in row]),
        ("gelu/1/{}:8:B/approximate=tanh", lambda row: list(map(tanh_gelu, row))),
        ("layer_norm/1/{}:8:B", standardised),
        ("batch_norm/1/{}:8x1:B", standardised),
        ("mean/1/{}:7:B", lambda row: [mpmath.fsum(row) / 7]),
        ("norm/1/{}:8:B", lambda row: [mpmath.norm(row)]),
        ("norm/1/{}:8:B/ord=3", lambda row: [mpmath.norm(row, 3)]),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_reference_and_its_gradient_agree_with_mpmath(form, function, dtype, seed):
    case = replace(parse_id(f"{form.format(dtype)}/grad=B"), seed=seed)
    feed = make_feed(case, "chunk")
    (result,), (gradient,) = evaluate(case, feed)
    with mpmath.workprec(200):
        row, cotangent = ([mpmath.mpf(float(n)) for n in feed.values[at].flat] for at in (0, -1))

        def weighted(*xs):
            return mpmath.fdot(function(xs), cotangent)

        slopes = [
            mpmath.diff(weighted, row, order) for order in np.eye(len(row), dtype=int).tolist()
        ]
        for reference, want in ((result, function(row)), (gradient, slopes)):
            for value, error, right in zip(
                reference.value.flat, reference.error.flat, want, strict=True
            ):
                got = mpmath.mpf(float(value)) + float(value - float(value))
                # The reference's own error is a small part of what it allows a backend.
                assert abs(got - right) <= error / (16 if dtype == "f64" else 2**20)
