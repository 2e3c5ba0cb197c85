"""How far right and wrong results lie from the right value, in units of measured noise.

Run `tox -e noise`, or name some of its parts: `tox -e noise -- torch faults`.
Every result that rounds is measured here, also where a run would use its bound.
"""

import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
from in_process import verdict
from shrunken import Halves, Scaled, Zeros

from sbpcheck.backends import Sim, UnsupportedError, World
from sbpcheck.backends.sim.network import Network
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.errors import RefusalError, UndecidableError
from sbpcheck.oracle.judge import claims
from sbpcheck.oracle.judge.comparing import FEW_DRAWS, MANY_DRAWS, Comparison, measure
from sbpcheck.oracle.judge.noise import LIMIT
from sbpcheck.oracle.programs import judging
from sbpcheck.oracle.programs.evaluation import evaluate, redraws
from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.splits import window
from sbpcheck.suites import wide
from sbpcheck.suites.axes import Draw, Level
from sbpcheck.suites.catalog import SUITES, listed

COUNTS = {"sim": 9000, "torch": 9000, "jax": 2000}
WIDE = [name for suite in SUITES for matrix in wide.of_suite(suite) for name in matrix.ids()]


def distance(want, shards, redraw, near=4):
    """Of the worst shard. As in a run, a result that is not `near` gets more draws."""
    for draws in (FEW_DRAWS, MANY_DRAWS):
        measured = measure(want, redraw, draws)
        each = [measured.shard(partial(window, region=at)).distances(got) for at, got in shards]
        if (worst := max(max(found.values()) for found in each)) < near:
            break
    return worst


def rounds(want):
    return want.type.kind == "float" and want.error.any()


def on_backend(case, backend, near=4):
    """The distance of each result that rounds."""
    found = []

    def recording(want, shards, redraw):
        if rounds(want):
            found.append(distance(want, shards, redraw, near))
        return Comparison("exact", want, [np.zeros((), bool)] * len(shards))  # so as to go on

    def with_summands(graph, feed, seen, strict):
        """A run tries a stricter check first, as a short cut, but it fails no case by that."""
        return faults(graph, feed, seen, strict=False)

    faults = judging._faults
    with (
        patch.object(claims, "compare", recording),
        patch.object(judging, "_faults", with_summands),
    ):
        return found if verdict(case, backend).status != "unsupported" else []


def on_sim(case):
    backend = Sim()
    backend._network = Network(order=partial(pseudorandom.shuffled, case.id))
    return on_backend(case, backend)


def on_torch(case):
    import plain_torch

    feed = replace(make_feed(case, "chunk"), conventions=plain_torch.CONVENTIONS)
    with suppress(RefusalError, UndecidableError, UnsupportedError), np.errstate(all="ignore"):
        wanted, redraw = list(chain(*evaluate(case, feed))), redraws(case, feed)
        if any(map(rounds, wanted)) and not any(map(plain_torch.lacks, case.steps)):
            pairs = enumerate(zip(wanted, plain_torch.run(case, feed.values), strict=True))
            return [
                distance(want, [(tuple(map(range, got.shape)), got)], redraw(position))
                for position, (want, got) in pairs
                if rounds(want)
            ]
    return []


def jax_runner():
    from sbpcheck.backends.jax import JaxBackend

    backend = JaxBackend()
    backend.world = World(1, (0,), "cpu", "auto-eager", Path())
    backend.start()
    return partial(on_backend, backend=backend)


def right_cases(one_rank):
    """The wide cases and the training runs, and then the listed programs in drawn dtypes."""
    programs = listed(Level.STANDARD, ["gather", "loss", "math", "reduce", "chain"])
    programs = [name for name in programs if "/f32:" in name and "1024x1024" not in name]
    training = [name for name in listed(Level.STANDARD, ["train"]) if "dtype=" in name]
    for seed in count():
        drawn = sorted(programs, key=lambda name: Draw(f"{name}/{seed}").pick(range(2**32)))
        for name in chain(WIDE, [] if one_rank else training, drawn):
            dtype = Draw(f"{seed}/{name}").pick(["f32", "f16", "bf16", "bf16"])
            with suppress(InputError):
                case = parse_id(name.replace("/f32:", f"/{dtype}:"))
                case = case.on_one_rank() if one_rank else case
                if case and not (one_rank and case.drawn):
                    yield case.with_data(case.data, seed)


def distinct(cases):
    """Many listed cases are the same on one rank."""
    seen = set()
    for case in cases:
        if case.id not in seen:
            seen.add(case.id)
            yield case


def calibrate(name):
    run = jax_runner() if name == "jax" else {"sim": on_sim, "torch": on_torch}[name]
    cases = right_cases(one_rank=name != "sim")
    if name == "jax":  # Compiling takes most of the time, so each small program gets several seeds.
        seeds = ((case, range(1 if case.elements > 1000 else 8)) for case in cases)
        cases = (case.with_data(case.data, seed) for case, some in seeds for seed in some)
    measured = ((max(found), case) for case in distinct(cases) if (found := run(case)))
    report(name, list(islice(measured, COUNTS[name])), max)


class LostSummand(Network):
    def _fold(self, terms, by):
        return super()._fold(terms[:-1] if by == "sum" else terms, by)


class RepeatedSummand(Network):
    def _fold(self, terms, by):
        return super()._fold([*terms, terms[0]] if by == "sum" else terms, by)


class OneWrongRow(Scaled):
    @staticmethod
    def change(shard):
        return np.concatenate([-shard[:1], shard[1:]]) if shard.ndim > 1 else shard


def over(network):
    backend = Sim()
    backend._network = network()
    return backend


def plant():
    """On the wide cases whose results each fault changes."""
    faults = {
        "zeros": Zeros,
        "halves": Halves,
        "a row of the wrong sign": OneWrongRow,
        "a summand lost": partial(over, LostSummand),
        "a summand added twice": partial(over, RepeatedSummand),
    }
    cases = [parse_id(name) for name in WIDE if "8192" not in name]
    right = {case: on_backend(case, Sim(), np.inf) for case in cases}
    for name, backend in faults.items():
        found = [(on_backend(case, backend(), np.inf), case) for case in cases]
        report(
            name, [(max(each), case) for each, case in found if set(each) - set(right[case])], min
        )


def report(name, distances, worst):
    by_dtype = defaultdict(list)
    for found, case in distances:
        by_dtype[dtype_name(next(x.dtype for x in case.types if x.kind == "float"))].append(
            (found, case.id)
        )
    over_limit = sum(found > LIMIT for found, _ in distances)
    print(f"{name}: {len(distances)} cases, {over_limit} over the limit of {LIMIT}")
    for dtype, found in sorted(by_dtype.items()):
        median = np.median([each for each, _ in found])
        print(f"  {dtype}: median {median:.3g}, worst {worst(found)[0]:.3g} on {worst(found)[1]}")


if __name__ == "__main__":
    for part in sys.argv[1:] or [*COUNTS, "faults"]:
        plant() if part == "faults" else calibrate(part)
