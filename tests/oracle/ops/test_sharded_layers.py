"""cumsum, conv2d and attention: their limits, and the mistakes that sharding them invites."""

from dataclasses import replace

import pytest
from in_process import verdict

from sbpcheck.backends import Sim
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

X, WEIGHT = "f32:4x6x4x6", "f32:6x6x3x3"
QUERY = "f32:4x6x4x8"


class Local(Sim):
    """It runs an op on each rank's own shards, and lays the result out like the first operand."""

    def apply(self, op, *operands, **arguments):
        right = super().apply(op, *operands, **arguments)
        if op not in ("cumsum", "conv2d", "attention"):
            return right
        shards = {rank: self.alone(op, rank, operands, arguments) for rank in right.shards}
        layout = operands[0].type.layout
        return replace(right, type=right.type.laid_out(layout), shards=shards)

    def alone(self, op, rank, operands, arguments):
        one = parse_id("cast/1/f32:1:B/to=B").types[0]
        own = [
            replace(x, type=replace(one, shape=x.shards[rank].shape), shards={0: x.shards[rank]})
            for x in operands
        ]
        return Sim.apply(Sim(), op, *own, **arguments).shards[0]


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("cumsum/2/f32:4x6:S1/axis=0", "pass"),
        ("cumsum/2/f32:4x6:S0/axis=0", "wrong"),  # no offset from the earlier ranks
        (f"conv2d/2/{X}:S0/{WEIGHT}:B/f32:6:B/padding=1", "pass"),
        (f"conv2d/2/{X}:S2/{WEIGHT}:B/f32:6:B/padding=1", "wrong"),  # no halo
        (f"conv2d/2/{X}:P/{WEIGHT}:B/f32:6:B/padding=1", "wrong"),  # the bias on each rank
        (f"attention/2/{QUERY}:S1/{QUERY}:S1/{QUERY}:S1/causal=1", "pass"),
        (f"attention/2/{QUERY}:S2/{QUERY}:S2/{QUERY}:S2", "wrong"),  # only the rank's own keys
        (f"attention/2/{QUERY}:S2/{QUERY}:B/{QUERY}:B", "pass"),
        (f"attention/2/{QUERY}:S2/{QUERY}:B/{QUERY}:B/causal=1", "wrong"),  # local positions
    ],
)
def test_a_backend_that_never_communicates(name, status):
    assert name in listed(Level.STANDARD, ["math", "reduce"])
    found = verdict(name, Local())
    assert (found.status, found.aspect) == (status, "values" * (status == "wrong"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cumsum/2/bool:4:B/axis=0", "it takes no bool"),
        ("cumsum/2/f32:0d:B/axis=0", "has no axis 0"),
        (f"conv2d/2/{X}:B/f32:6x5x3x3:B", "does not fit images"),
        (f"conv2d/2/{X}:B/f32:6x6x5x5:B", "larger than the padded image"),
        (f"conv2d/2/{X}:B/{WEIGHT}:B/f32:4:B", "the shape of the bias is 4; use 6"),
        (f"conv2d/2/{X}:B/{WEIGHT}:B/stride=0", "is no stride"),
        (f"conv2d/2/{X}:B/{WEIGHT}:B/padding=60000", "past the limit"),
        (f"attention/2/{QUERY}:B/f32:4x6x4x7:B/f32:4x6x4x7:B", "do not fit queries"),
        (f"attention/2/{QUERY}:B/{QUERY}:B/{QUERY}:B/scale=0", "out of range"),
        ("attention/2" + "/f32:1x1x100000x1:B" * 3, "1x1x100000x100000 on mesh 2 takes the case"),
    ],
)
def test_bad_input(name, words):
    with pytest.raises(InputError, match=words):
        parse_id(name)


def test_a_stride_has_one_canonical_form():
    plain = f"conv2d/2/{X}:B/{WEIGHT}:B"
    assert parse_id(f"{plain}/padding=0,0/stride=(2, 2)").id == f"{plain}/stride=2"
