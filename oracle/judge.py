"""The judge: are the shards that came back a valid form of the right values?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sbpcheck.oracle.case import Case
from sbpcheck.oracle.differences import Source, describe_difference, describe_overwrite
from sbpcheck.oracle.dtypes import Array, differs, dtype_name, same
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.evaluation import Feed, evaluate
from sbpcheck.oracle.layout import PAVG, P
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.sharding import misfits, reduced_groups, unequal_replicas
from sbpcheck.oracle.splits import regions, window
from sbpcheck.oracle.tensor import Sharded, TensorType, shape_name
from sbpcheck.oracle.verdict import Status, Verdict


@dataclass(frozen=True, eq=False)
class Claim:
    """What one rank says a tensor is, and its raw shard if it is on that tensor's mesh."""

    type: TensorType
    shard: Array | None
    indirect: bool = False


# By rank, for every rank of the world.
Claims = dict[int, Claim]


@dataclass(frozen=True, eq=False)
class Observation:
    """All that is read after a program has run."""

    outputs: Sequence[Claims]
    gradients: Sequence[Claims]
    fed: Sequence[Claims]


def judge(case: Case, feed: Feed, seen: Observation) -> Verdict:
    """`pass`; `wrong`, with the first thing that is; or `not_run` if no bound can tell."""
    read = [*seen.outputs, *seen.gradients, *seen.fed]
    indirect = any(claim.indirect for claims in read for claim in claims.values())
    # Nearly all results are exact, and need no bounds worked out.
    exact = next(_faults(case, feed, seen, strict=True), None) is None
    fault = None if exact else next(_faults(case, feed, seen, strict=False), None)
    return replace(fault or Verdict(Status.PASS), indirect=indirect)


def _faults(case: Case, feed: Feed, seen: Observation, strict: bool) -> Iterator[Verdict]:
    """Lazily, so that each check may rely on those before it having passed."""
    outputs, gradients = evaluate(case, feed, strict)
    several = len(case.inputs) > 1
    inputs = {n: f"input _{n}" if several else "input" for n in case.inputs}
    names = [*inputs.values(), "cotangent"][: len(feed.tensors)]
    sources = list(zip(names, feed.values, feed.tensors, strict=True))

    results = [
        ("result", "the result" if len(outputs) == 1 else f"result _{n}", want, claims)
        for n, want, claims in zip(case.outputs, outputs, seen.outputs, strict=True)
    ] + [
        (
            "gradient",
            f"the gradient of {inputs[n]}" if several else "the gradient",
            replace(want, type=case.gradient_type(n)),
            claims,
        )
        for n, want, claims in zip(case.differentiated, gradients, seen.gradients, strict=True)
    ]
    for role, name, want, claims in results:
        yield from _faults_of(role, name, want, claims, sources, feed.rule)

    for (name, value, before), claims in zip(sources, seen.fed, strict=True):
        name = name if "_" in name else f"the {name}"
        afterwards = f"{name} after the call"
        if any(claim.indirect for claim in claims.values()):  # Only its value can be seen.
            want = Reference.of_input(value, before, feed.rule)
            yield from _faults_of("input", afterwards, want, claims, sources, feed.rule)
            continue
        yield from _form_faults("input", afterwards, before.type, claims, feed.rule)
        for rank, after in sorted(_joined(claims, before.type).shards.items()):
            if not same(after, before.shards[rank]):
                changed = differs(after, before.shards[rank])
                reason, *details = describe_overwrite(name, before, rank, after, changed, feed.rule)
                yield Verdict(Status.WRONG, reason, tuple(details), "input values")


def _faults_of(
    role: str, name: str, want: Reference, claims: Claims, sources: Sequence[Source], rule: str
) -> Iterator[Verdict]:
    """Faults in one tensor that may be in any valid form of its right value."""
    yield from _form_faults(role, name, want.type, claims, rule)
    got = _joined(claims, want.type)
    shares = got.type.known_layout.parts(got.type.mesh, P, PAVG)
    if want.type.layout is None and shares.bit_count() > 1:
        # The backend chose summands, and may have made them by a division that rounds.
        want = want.shared_out(shares)
    held, undecided = regions(got.type, rule), False
    for ranks, value in sorted(reduced_groups(got), key=lambda group: min(group[0])):
        pick = partial(window, region=held[ranks[0]])
        if same(value, pick(want.value)):
            continue
        blurred = want.blurred(pick)
        undecided |= bool((blurred & differs(value, pick(want.value))).any())
        if (wrong := want.rejects(value, pick) & ~blurred).any():
            reason, *details = describe_difference(
                name, got, ranks, value, want, wrong, sources=sources, rule=rule
            )
            yield Verdict(Status.WRONG, reason, tuple(details), f"{role} values")
    for problem in unequal_replicas(got):
        yield _wrong(f"{role} replicas", f"in {name} ({got.type.layout}), {problem}")
    if undecided:
        reason = (
            f"{name} adds too many terms to tell rounding from a fault in "
            f"{dtype_name(got.type.dtype)}; use a wider dtype or fewer terms"
        )
        yield Verdict(Status.NOT_RUN, reason, symptom="too many terms")


def _form_faults(
    role: str, name: str, want: TensorType, claims: Claims, rule: str
) -> Iterator[Verdict]:
    """Faults in everything but the numbers: mesh, dtype, shape and layout, global and local."""
    first = want.mesh.ranks[0]
    for rank in sorted(want.mesh.ranks):
        got = claims[rank].type
        if got == claims[first].type == want:
            continue
        layout = None if claims[rank].indirect else want.layout
        for aspect, seen, wanted in (
            ("mesh", str(got.mesh), str(want.mesh)),
            ("dtype", dtype_name(got.dtype), dtype_name(want.dtype)),
            ("shape", shape_name(got.shape), shape_name(want.shape)),
            ("layout", got.layout, layout or got.layout),
        ):
            if seen != wanted:
                reason = f"on rank {rank}, {name} has {aspect} {seen}, want {wanted}"
                yield _wrong(f"{role} {aspect}", reason)
        if got.layout != claims[first].type.layout:
            yield _wrong(
                f"{role} layout",
                f"{name} has layout {got.layout} on rank {rank}, "
                f"but {claims[first].type.layout} on rank {first}",
            )

    joined = _joined(claims, want)
    try:
        regions(want.laid_out(joined.type.known_layout), rule)
    except InputError as error:
        cause = str(error).partition(";")[0]
        yield _wrong(f"{role} layout", f"on rank {first}, {name} is in no valid layout: {cause}")
    for problem in misfits(joined, rule):
        yield _wrong(f"{role} shards", f"in {name}, {problem}")


def _joined(claims: Claims, want: TensorType) -> Sharded:
    shards = {rank: claims[rank].shard for rank in want.mesh.ranks}
    held = {rank: shard for rank, shard in shards.items() if shard is not None}
    return Sharded(claims[want.mesh.ranks[0]].type, held)


def _wrong(symptom: str, reason: str) -> Verdict:
    return Verdict(Status.WRONG, reason, symptom=symptom)
