"""Each property of the random ops can fail, and none does by chance."""

from dataclasses import replace

import numpy as np
import pytest
from in_process import verdict

from sbpcheck.backends import Conventions, Sim
from sbpcheck.oracle import Sharded, scatter
from sbpcheck.oracle.cases.ids import parse_id

SPLIT = "randint/2x2/low=-3/high=97/out=i64:48x60:S0,B"


class Changed(Sim):
    """`sim`, with a randint whose arguments go through `before`, and shards through `after`."""

    conventions = Conventions()

    def __init__(self, before=dict, after=lambda shards: shards):
        super().__init__()
        self.before, self.after = before, after

    def apply(self, op, *operands, **arguments):
        if op != "randint":
            return super().apply(op, *operands, **arguments)
        y = super().apply(op, **self.before(arguments))
        return Sharded(y.type, self.after(y.shards))


def each(change):
    return Changed(
        after=lambda shards: {rank: change(rank, shard) for rank, shard in shards.items()}
    )


def keyed(change):
    return Changed(
        before=lambda arguments: arguments | {"key": change(*arguments["key"].split("/"))}
    )


class Unseeded(Sim):
    def seed(self, seed, generator):
        pass


class PerLayout(Sim):
    def apply(self, op, *operands, **arguments):
        if op == "randint":
            arguments["key"] += str(arguments["out"].layout)
        return super().apply(op, *operands, **arguments)


@pytest.mark.parametrize(
    ("backend", "symptom"),
    [
        (Changed(before=lambda arguments: arguments | {"high": 98}), "range"),
        (each(lambda _, shard: shard.astype(np.int32)), "result shards"),
        (each(lambda rank, shard: shard[::-1] if rank == 3 else shard), "result replicas"),
        (Changed(after=lambda shards: dict.fromkeys(shards, shards[0])), "independent shards"),
        (Unseeded(), "same seed"),
        (keyed(lambda seed, _: seed), "next call"),
        (keyed(lambda _, calls: calls), "other seed"),
        (
            each(lambda _, shard: shard | 1 if shard.max() < 96 else np.minimum(shard | 1, 95)),
            "uniformity",
        ),
        (Changed(before=lambda arguments: arguments | {"high": 90}), "uniformity"),
        (each(lambda rank, shard: np.maximum(shard, 20) if rank > 1 else shard), "uniformity"),
        (
            Changed(after=lambda shards: {r: np.roll(shards[0], r // 2) for r in shards}),
            "no repeats",
        ),
        (each(lambda _, shard: np.repeat(shard[::2], 2, axis=0)), "no repeats"),
        (PerLayout(), "layout invariance"),
    ],
)
def test_each_property_can_fail(backend, symptom):
    result = verdict(SPLIT, backend)
    assert (result.status, result.symptom) == ("wrong", symptom)


def test_the_last_value_of_a_short_range_must_come_up():
    backend = Changed(before=lambda arguments: arguments | {"high": 9})
    assert verdict("randint/2/low=0/high=10/out=u8:48x60:S0", backend).symptom == "uniformity"


def test_layout_invariance_is_asked_only_of_those_who_claim_it():
    backend = PerLayout()
    backend.conventions = Conventions()
    assert verdict(SPLIT, backend).status == "pass"


def test_a_generator_that_is_ignored_shows():
    class Global(Sim):
        def ops(self):
            randint = super().ops()["randint"]
            return {"randint": lambda generator=0, **arguments: randint(**arguments)}

    assert verdict(SPLIT, Global()).status == "pass"
    assert verdict(f"{SPLIT}/generator=1", Global()).symptom == "same seed"


@pytest.mark.parametrize(
    "ends", ["low=5/high=5", "low=6/high=5", "low=0/high=257", "low=-1/high=3"]
)
def test_a_bad_range_must_be_refused(ends):
    name = f"randint/2/{ends}/out=u8:4:S0"
    assert verdict(name).status == "pass"
    lenient = Changed(before=lambda arguments: arguments | {"low": 0, "high": 3})
    assert verdict(name, lenient).symptom == "not refused"


class Numpy(Sim):
    """Another sound generator, so that the properties are not fitted to `sim`'s."""

    conventions = Conventions()

    def seed(self, seed, generator):
        self.random = np.random.default_rng(seed)

    def ops(self):
        def randint(low, high, out):
            whole = self.random.integers(low, high, out.shape).astype(out.dtype)
            shards = scatter(whole, out.mesh, out.layout)
            return Sharded(out, dict(zip(sorted(out.mesh.ranks), shards, strict=True)))

        return {"randint": randint}


@pytest.mark.parametrize("high", [1, 2, 3, 17, 1000, 2**62])
@pytest.mark.parametrize("shape", ["1", "4", "9", "200"])
def test_sound_generators_never_fail(high, shape):
    case = parse_id(f"randint/4/low=0/high={high}/out=i64:{shape}:S0")
    for seed in range(15):
        assert {verdict(replace(case, seed=seed), b).status for b in (Sim(), Numpy())} == {"pass"}


def test_later_steps_are_judged_from_what_was_drawn():
    class OffByOne(Sim):
        def apply(self, op, *operands, **arguments):
            return super().apply(
                op, *operands, **arguments | ({"scalar": 2} if op == "add" else {})
            )

    name = "randint/2/low=0/high=4/out=i64:9:S0/+add/scalar=1/+embedding/f32:5x3:S0/_1"
    assert verdict(name).status == "pass"
    assert verdict(name.replace("5x3", "6x3"), OffByOne()).symptom == "result values"


SAMPLE = "partial_fc_sample/3/f32:50x4:S0/i32:10:S0/samples=24/grad=S0"


def resampled(change):
    class Resampled(Sim):
        def apply(self, op, *operands, **arguments):
            y = super().apply(op, *operands, **arguments)
            if op == "partial_fc_sample":
                change(*(tensor.shards[1] for tensor in y))
            return y

    return Resampled()


def assign(array, at, value):
    array[at] = value


@pytest.mark.parametrize(
    ("change", "symptom"),
    [
        (lambda mapped, sampled, weight: assign(sampled, -1, 50), "range"),
        (lambda mapped, sampled, weight: assign(sampled, -1, sampled[-2]), "distinct"),
        (
            lambda mapped, sampled, weight: assign(
                sampled, 0, np.setdiff1d(range(18, 33), sampled)[0]
            ),
            "positives",
        ),
        (lambda mapped, sampled, weight: assign(mapped, 0, mapped[0] + 1), "result values"),
        (lambda mapped, sampled, weight: assign(weight, ..., 0), "result values"),
    ],
)
def test_partial_fc_sampling_can_fail(change, symptom):
    assert verdict(SAMPLE).status == "pass"
    assert verdict(SAMPLE, resampled(change)).symptom == symptom


def test_a_rank_with_too_many_positives_must_refuse():
    result = verdict("partial_fc_sample/2/f32:50x4:S0/i32:10:B/samples=6/data=first-shard")
    assert result.status == "pass"
    assert "has 10 positive ones, but only 3 samples" in result.reason
