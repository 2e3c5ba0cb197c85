"""Right values, among them those of faults that real frameworks have had."""

import math
from dataclasses import replace

import numpy as np
import pytest
from in_process import verdict

from sbpcheck.backends import Conventions, Sim, UnsupportedError
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError, Sharded
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.programs.evaluation import evaluate


def right(name, *values, conventions=Sim.conventions):
    case = parse_id(name)
    given = [
        np.array(value, t.dtype).reshape(t.shape)
        for value, t in zip(values, case.fed_types, strict=True)
    ]
    feed = replace(make_feed(case, "chunk", given), conventions=conventions)
    outputs, gradients = evaluate(case, feed)
    return [np.asarray(x.value, float).ravel().tolist() for x in outputs + gradients]


@pytest.mark.parametrize(
    ("name", "values", "want"),
    [
        ("gather_along/2/f32:4x2:S0/i64:2x2:S0/axis=1", [range(8), [1, 0, 0, 1]], [[1, 0, 2, 3]]),
        ("update_slice/2/f32:2:S0/f32:1:B/axis=0/start=2/traced=1", [[0, 1], [99]], [[0, 99]]),
        (
            "cross_entropy/4/f32:8x3:S0/i64:8:S0/reduction=mean",
            [[0] * 24, [-100, -100, 0, 1, 2, 0, 1, 2]],
            [[math.log(3)]],
        ),
        ("mean/2/f32:3x4:S0", [range(12)], [[5.5]]),
        ("fill/4/f32:2:P/scalar=2/inplace=1", [[5, 7]], [[2, 2]]),
        ("norm/2/f32:2x2:S1/axis=1/+sum", [[3, 4, 5, 12]], [[18]]),
        ("sum/2/f32:4:S0/+add/scalar=10", [range(4)], [[16]]),
        ("cast/2x4/f32:8:S0,S0/to=P,P", [range(1, 9)], [list(range(1, 9))]),
        ("embedding/4/f32:5x1:S0/i64:3:B", [range(5), [4, 0, 4]], [[4, 0, 4]]),
        ("reshape/2x2/f32:8x8:S0,S0/shape=2x32", [range(64)], [list(range(64))]),
        ("embedding/2/f32:4x1:S0/i64:1:B/+embedding/_0/i64:1:B", [range(4), [3], [1]], [[3], [1]]),
        ("sum/2/f32:6:S0/+mul/scalar=2/+mul/_1/scalar=3", [range(6)], [[30], [45]]),
        ("argmax/2/f32:4:S0", [[1, 7, 3, 7]], [[1]]),
        ("max/2/f32:4:S0/grad=B", [[1, 7, 3, 7], 6], [[7], [0, 3, 0, 3]]),
        ("squeeze/2/f32:2x1:S0/+sum/axis=0", [[1, 2]], [[3]]),
        ("astype/2/f32:2:P/dtype=i32", [[-1.75, 2.5]], [[-1, 2]]),
        ("sum/2/i8:2:S0", [[100, 100]], [[200]]),
        ("add/2/i8:1:B/scalar=100", [[100]], [[-56]]),
        (
            "embedding/2/f32:3x1:S0/i64:4:S0/padding=-1/scale=1/grad=B",
            [[1, 2, 3], [0, 2, 0, 1], [2, 5, 4, 7]],
            [[1, 3, 1, 2], [3, 7, 0]],
        ),
        (
            "nll/2/f32:3x2:S0/i64:3:S0/f32:2:B/reduction=mean/grad=B",
            [[-1, -2, -3, -4, -5, -6], [0, -100, 1], [1, 3], 4],
            [[19 / 4], [-1, 0, 0, 0, 0, -3]],
        ),
        (
            "mul/2/f32:2:S0/scalar=3/+mul/_1/_1/grad=B/sgd=0.5",
            [[1, 2], [1, 1]],
            [[9, 36], [18, 36], [-8, -16]],
        ),
    ],
)
def test_right_values(name, values, want):
    for got, expected in zip(right(name, *values), want, strict=True):
        assert got == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("declared", "index", "want"),
    [
        ({"large_index": {"*": "clamp"}}, 5, 30),
        ({"large_index": {"*": "refuse", "gather": "zero"}}, 3, 0),
        ({"negative_index": {"*": "wrap"}}, -1, 30),
        ({"negative_index": {"gather": "wrap", "gather/1d": "clamp"}}, -1, 10),
        ({"negative_index": {"*": "wrap"}, "large_index": {"*": "clamp"}}, -4, 10),
    ],
)
def test_an_index_out_of_range_follows_the_convention(declared, index, want):
    name = "gather/2/f32:3:S0/i64:1:B/axis=0"
    assert right(name, [10, 20, 30], [index], conventions=Conventions(**declared)) == [[want]]


def declaring(does, says):
    """A backend that follows one convention and declares another."""

    class Declaring(Sim):
        conventions = says

        def ops(self):
            inner = Sim()
            inner.conventions = does
            return inner.ops()

    return Declaring()


REFUSE = Conventions(large_index={"*": "refuse"}, start="refuse")
CLAMP = Conventions(large_index={"*": "clamp"}, start="clamp")


@pytest.mark.parametrize(
    "name",
    [
        "embedding/2/f32:5x3:S0/i64:8:B/data=index-too-large",
        "cross_entropy/2/f32:8x5:S1/i64:8:B/reduction=sum/data=index-too-large",
        "slice/2/f32:6:S0/axis=0/start=5/size=2",
    ],
)
@pytest.mark.parametrize(
    ("does", "says", "status"),
    [
        (REFUSE, REFUSE, "pass"),
        (CLAMP, CLAMP, "pass"),
        (CLAMP, REFUSE, "wrong"),
        (REFUSE, CLAMP, "error"),
        (CLAMP, Conventions(), "unsupported"),
        (REFUSE, Conventions(), "unsupported"),
    ],
)
def test_a_backend_is_held_to_what_it_declares(name, does, says, status):
    assert verdict(name, declaring(does, says)).status == status


def test_the_dtypes_of_integer_sums_and_of_argmax_are_conventions():
    narrow = Conventions(integer_sum="same", argmax="i32")
    for name in ("sum/2/i8:9:S0", "argmax/2/f32:9:S0"):
        assert verdict(name, declaring(narrow, narrow)).status == "pass"
        assert verdict(name, declaring(narrow, Conventions())).symptom == "result dtype"
    assert verdict("sum/2/i8:9:S0/+add/i64:3:B", declaring(narrow, narrow)).status == "unsupported"


class Failing(Sim):
    def __init__(self, op, error):
        super().__init__()
        self.op, self.error = op, error

    def apply(self, op, *operands, **arguments):
        if op == self.op:
            raise self.error
        return super().apply(op, *operands, **arguments)


def test_only_the_frameworks_refusal_of_the_right_step_is_a_pass():
    name = "relu/2/f32:5x3:S0/+embedding/i64:8:B/data=index-too-large"
    assert verdict(name).status == "pass"
    assert verdict(name, Failing("relu", KeyError())).status == "error"
    assert verdict(name, Failing("embedding", UnsupportedError("no"))).status == "unsupported"


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("place", "embedding/2/f32:4x4:S0/i64:4:B/data=index-too-large"),
        ("seed", "randint/2/low=5/high=5/out=i64:4:S0"),
    ],
)
def test_an_error_before_the_step_is_not_its_refusal(method, name):
    backend = Sim()
    assert verdict(name, backend).status == "pass"
    setattr(backend, method, lambda *_: 1 / 0)
    assert verdict(name, backend).status == "error"


def test_the_gradient_of_a_zero_norm_is_open_and_the_others_are_not():
    case = parse_id("norm/2/f32:2x2:S0/axis=1/grad=S0")
    values = [np.float32([[0, 0], [3, 4]]), np.float32([1, 1])]
    _, (want,) = evaluate(case, make_feed(case, "chunk", values))
    assert not want.rejects(np.float32([[0, np.nan], [0.6, 0.8]]), np.asarray).any()
    assert want.rejects(np.float32([[0, 0], [0.6, 0]]), np.asarray).sum() == 1


def test_an_inplace_step_must_write_to_its_operand_and_to_no_other():
    class Copying(Sim):
        def _overwrite(self, target, result):
            return result

    class Spilling(Sim):
        def apply(self, op, *operands, **arguments):
            result = super().apply(op, *operands, **arguments)
            if op == "add":
                operands[1].shards[1][...] = 0
            return result

    name = "add/2/f32:4:S0/f32:4:S0/inplace=1"
    assert verdict(name).status == "pass"
    assert "input _0 after the call" in verdict(name, Copying()).reason
    assert "overwrote its shard of input _1" in verdict(name, Spilling()).reason


def test_the_sgd_step_is_judged():
    class Ascending(Sim):
        def apply(self, op, *operands, **arguments):
            if op == "mul" and "scalar" in arguments:
                arguments["scalar"] *= -1
            return super().apply(op, *operands, **arguments)

    assert verdict("chain/reshape-and-train", Ascending()).symptom == "update values"


def test_a_choice_that_rounding_leaves_open_is_no_fault():
    class LastOfEquals(Sim):
        def apply(self, op, *operands, **arguments):
            y = super().apply(op, *operands, **arguments)
            return Sharded(y.type, {r: s + 1 for r, s in y.shards.items()}) if op == "argmax" else y

    equal = [np.ones((3, 2), np.float32)]
    assert verdict("mean/2/f32:3x2:S0/axis=0/+argmax", LastOfEquals(), equal).status == "pass"
    assert verdict("sum/2/f32:3x2:S0/axis=0/+argmax", LastOfEquals(), equal).status == "wrong"
    assert (
        verdict("mean/2/f32:3x2:S0/axis=0/+argmax/+add/scalar=1", None, equal).status == "not_run"
    )


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (
            "cross_entropy/2/f32:8x10:S0/i64:8:S0",
            "cross_entropy/2/f32:8x10:S0/i64:8:S0/reduction=mean",
        ),
        ("randint/2/OUT=I64:4:S(0)/high=10", "randint/2/low=0/high=10/out=i64:4:S0"),
        ("gelu/2/f32:4:B", "gelu/2/f32:4:B/approximate=none"),
        ("add/2/f32:4:B/inplace=0/scalar=2.0", "add/2/f32:4:B/scalar=2"),
        ("reshape/2/f32:4x6:B/shape=(-1, 2)", "reshape/2/f32:4x6:B/shape=-1x2"),
        ("sum/2/f32:4x6:B/keepdims=True/axis=(0, 1)", "sum/2/f32:4x6:B/axis=0,1/keepdims=1"),
        (
            "Chain/Synthetic-Batches/split=1/kind=bert/seed=2",
            "chain/synthetic-batches/kind=bert/seed=2",
        ),
    ],
)
def test_canonical_ids(text, canonical):
    assert parse_id(text).id == canonical


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("reshape/2/f32:4x6:S0/shape=5x-1", "cannot become"),
        ("reshape/2/f32:4x6:S0/shape=-1x-1", "could be any length"),
        ("add/2/f32:4:S0", "second operand or scalar="),
        ("add/2/f32:4:S0/f64:4:S0", "one dtype"),
        ("add/2/f32:4:S0/f32:3:S0", "do not broadcast"),
        ("add/2/i8:4:S0/scalar=0.5", "whole number"),
        ("fill/2/u8:4:S0/scalar=-1", "does not fit u8"),
        ("add/2/f32:4:S0/scalar=nan", "not a number"),
        ("add/2/f32:1:B/f32:4:B/inplace=1", "does not fit in the place"),
        ("relu/2/f32:4:S0/inplace=1/grad=B", "backward may need"),
        ("reshape/2/f32:4:S0/shape=2x2/+relu/inplace=1/+relu/_0", "may overwrite _0"),
        ("matmul/2/f32:4x6:S0/f32:5x2:B", "no inner length"),
        ("mean/2/i32:4:S0", "takes no i32"),
        ("max/2/f32:0:S0", "empty tensor is undefined"),
        ("sum/2/f32:4x6:S0/axis=0,-2", "named twice"),
        ("nll/2/f32:4x6:S0/i64:5:B", "shape of the targets"),
        ("nll/2/f32:4x6:S0/i64:4:B/reduction=avg", "mean or sum or none"),
        ("slice/2/f32:4:S0/axis=0/start=0/size=5", "do not fit"),
        ("partial_fc_sample/2/f32:9x2:S0/i64:2:B/samples=3", "multiple of 2"),
        ("randint/2/f32:4:S0/low=0/high=2/out=i64:4:B", "give it none"),
        ("fill/2/f32:4:S0/scalar=1/grad=B", "no gradient reaches"),
        ("relu/2/f32:4:S0/sgd=0.1", "add grad="),
        ("chain/nothing", "unknown scenario"),
        ("chain/reshape-like/move=2", "use 1 or 0"),
        ("sum/2/f32:4:S0/data=nan", "only move floats"),
        ("sum/2/f32:4:S0/data=rank0-ignored", "needs targets"),
    ],
)
def test_mistakes_name_their_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        make_feed(parse_id(name), "chunk")
