"""The lines that check a property of random numbers, which have no one right value."""

import math
from collections.abc import Callable

from sbpcheck.backends.scripts.source import Lines, block, sliced
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.splits import region_shape, regions

_BITS_TO_DIFFER = 30
_SEEDS = 20
_BINS, _DEVIATIONS = 16, 7


def is_about_draws(graph: Graph, verdict: Verdict) -> bool:
    """Whether the script needs nothing but the random steps."""
    lacks_a_property = verdict.status == Status.WRONG and not verdict.subject
    only_draws = len(graph.sources) == len(graph.steps)
    return bool(graph.sources) and (only_draws or lacks_a_property)


def property_checks(
    step: Step, verdict: Verdict, rule: str, draw: Callable[[int | str | None, bool], str]
) -> Lines:
    """`draw` gives the source of a whole tensor: from a seed or else the next, and perhaps as B."""
    low, high, out = (step.keywords[name] for name in ("low", "high", "out"))
    first, name = f"x = {draw(0, False)}", verdict.symptom
    enough = math.ceil(_BITS_TO_DIFFER / math.log2(max(high - low, 2)))
    held = dict.fromkeys(regions(out, rule).values())
    large = [region for region in held if math.prod(region_shape(region)) >= enough]

    def all_differ(*tensors: str) -> Lines:
        shards = ", ".join(sliced(x, region, out.shape) for x in tensors for region in large)
        return [
            f"shards = [{shards}]",
            f"starts = [tuple(shard.flatten()[:{enough}].tolist()) for shard in shards]",
            'assert len(set(starts)) == len(starts), f"shards start alike: {starts}"',
        ]

    if name in ("same seed", "layout invariance"):
        return [first, f"y = {draw(0, name != 'same seed')}", "assert (x == y).all(), (x, y)"]
    if name in ("next call", "other seed"):
        return [
            first,
            f"y = {draw(None if name == 'next call' else 1, False)}",
            *all_differ("x", "y"),
        ]
    if name == "no repeats":
        length = 2 * enough
        return [
            first,
            f"numbers = x.flatten().tolist() + {draw(None, False)}.flatten().tolist()",
            f"starts = range(len(numbers) - {length - 1})",
            f"runs = [tuple(numbers[start : start + {length}]) for start in starts]",
            f'assert len(set(runs)) == len(runs), "a run of {length} numbers comes twice"',
        ]
    if name == "uniformity":
        return [first, *_uniformity(low, high, out.size)]
    in_range = [f"assert ((x >= {low}) & (x <= {high - 1})).all(), x"]
    if name == "range":
        return block(f"for seed in range({_SEEDS})", [f"x = {draw('seed', False)}", *in_range])
    if name == "independent shards":
        return [first, *all_differ("x")]
    can_differ = verdict.status == Status.PASS and len(large) > 1 and high - low > 1
    return [first, *in_range, *all_differ("x") * can_differ]


def _uniformity(low: int, high: int, size: int) -> Lines:
    span = high - low
    bins = min(span, _BINS)
    # A bin may hold one number more than another.
    room = _DEVIATIONS * math.sqrt(size / bins) + size / span * bool(span % bins)
    return [
        f"numbers = [int(number) - {low} for number in x.flatten().tolist()]",
        f"for bins in ([n * {bins} // {span} for n in numbers], [n % {bins} for n in numbers]):",
        f"    counts = [bins.count(each) for each in range({bins})]",
        f"    deviation = max(abs(count - {size // bins}) for count in counts)",
        f"    assert deviation <= {math.ceil(room)}, counts",
    ]
