"""The judge: are the shards that came back a valid form of the right values?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from sbpcheck.oracle.case import Case
from sbpcheck.oracle.differences import Source, describe_difference, describe_overwrite
from sbpcheck.oracle.dtypes import Array, differs, dtype_name, same
from sbpcheck.oracle.errors import (
    InputError,
    PropertyError,
    RefusalError,
    UndecidableError,
    UndeclaredError,
)
from sbpcheck.oracle.evaluation import Feed, evaluate
from sbpcheck.oracle.excerpts import Excerpt, excerpt_of
from sbpcheck.oracle.layout import PAVG, Layout, P
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.patterns import find_pattern
from sbpcheck.oracle.randomness import Draws, Probe
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.sharding import combine, misfits, reduced_groups, unequal_replicas
from sbpcheck.oracle.splits import regions, window
from sbpcheck.oracle.tensor import Sharded, TensorType, shape_name
from sbpcheck.oracle.verdict import Status, Verdict


@dataclass(frozen=True, eq=False)
class Claim:
    """What one rank says a tensor is, and its raw shard if it is on that tensor's mesh."""

    type: TensorType
    shard: Array | None
    indirect: bool = False
    device: str = ""  # where the shard is, if its adapter says
    own_device: str = ""  # the one that the rank was given


# By rank, for every rank of the world.
Claims = dict[int, Claim]


@dataclass(frozen=True, eq=False)
class Observation:
    """All that is read after a program has run."""

    outputs: Sequence[Claims]
    gradients: Sequence[Claims]  # and after them the updated inputs
    fed: Sequence[Claims]
    # For each probe, the results of `Case.sources`.
    probes: Mapping[Probe, Sequence[Claims]] = field(default_factory=dict)


def judge(case: Case, feed: Feed, seen: Observation) -> Verdict:
    """`pass`; `wrong`, with the first thing that is; or `not_run` if no bound can tell."""
    read = [*seen.outputs, *seen.gradients, *seen.fed]
    indirect = any(claim.indirect for claims in read for claim in claims.values())
    # Nearly all results are exact, and need no bounds worked out.
    fault = _first_fault(case, feed, seen, strict=True) and _first_fault(case, feed, seen, False)
    return replace(fault or Verdict(Status.PASS), indirect=indirect)


def judge_raising(case: Case, feed: Feed, steps_done: int | None) -> Verdict | None:
    """The verdict that outranks a failure to finish, for a call that has no right result.

    `steps_done` is how many steps ran before every rank raised, or None if not every one did.
    """
    try:
        # Raising at an earlier step than the one to be refused is an error like any other.
        ran = case if steps_done is None else case.prefix(min(steps_done + 1, len(case.steps)))
        evaluate(ran, feed, strict=True)
    except UndeclaredError as error:
        return _undeclared(error)
    except RefusalError as error:
        if steps_done is not None:
            return Verdict(Status.PASS, f"refused, as it must be: {error}")
    except UndecidableError:
        pass
    return None


def _undeclared(error: UndeclaredError) -> Verdict:
    return Verdict(Status.UNSUPPORTED, str(error), symptom="no convention")


def _first_fault(case: Case, feed: Feed, seen: Observation, strict: bool) -> Verdict | None:
    undecided = None
    try:
        for fault in _faults(case, feed, seen, strict):
            if fault.status != Status.NOT_RUN:
                return fault
            undecided = undecided or fault
    except RefusalError as error:
        return _wrong("not refused", f"every rank accepted what must be refused: {error}")
    except PropertyError as error:
        return _wrong(error.name, f"the random result fails `{error.name}`: {error}")
    except UndeclaredError as error:
        return _undeclared(error)
    except UndecidableError as error:
        return Verdict(
            Status.NOT_RUN, f"{error}; use a wider dtype or another seed=", symptom="too close"
        )
    return undecided


def _faults(case: Case, feed: Feed, seen: Observation, strict: bool) -> Iterator[Verdict]:
    """Lazily, so that each check may rely on those before it having passed."""
    labels = {n: "the result" if len(case.outputs) == 1 else f"result _{n}" for n in case.outputs}
    read, drawn = dict(zip(case.outputs, seen.outputs, strict=True)), {}
    for n in case.drawn:
        yield from _random_form_faults(labels[n], case.values[n].type, read[n], feed.rule)
        drawn[n] = combine(_joined(read[n], case.values[n].type), feed.rule)
    outputs, gradients = evaluate(case, feed, strict, drawn)
    several = len(case.inputs) > 1
    inputs = {n: f"input _{n}" if several else "input" for n in case.inputs}
    names = [*inputs.values(), "cotangent"][: len(feed.tensors)]
    sources = list(zip(names, feed.values, feed.tensors, strict=True))

    wanted = dict(zip(case.outputs, outputs, strict=True))
    results = [("result", labels[n], wanted[n], read[n]) for n in case.outputs]
    for position, (want, claims) in enumerate(zip(gradients, seen.gradients, strict=True)):
        updated, at = divmod(position, len(case.differentiated))
        n, role = case.differentiated[at], "update" if updated else "gradient"
        name = f"the {role} of {inputs[n]}" if several else f"the {role}"
        results.append(
            (role, name, want if updated else replace(want, type=case.gradient_type(n)), claims)
        )
    for position, (role, name, want, claims) in enumerate(results):
        for fault in _faults_of(role, name, want, claims, sources, feed.rule):
            if not strict and fault.symptom == f"{role} values":
                want_for = partial(_reference, case, drawn, position)
                pattern = find_pattern(_joined(claims, want.type), want, feed, names, want_for)
                fault = replace(fault, details=(*fault.details, *filter(None, [pattern])))
            yield fault
    yield from _draw_faults(case, feed, seen)

    overwritten = {case.inputs.index(n): result for n, result in case.overwritten.items()}
    for position, ((name, value, before), claims) in enumerate(zip(sources, seen.fed, strict=True)):
        name = name if "_" in name else f"the {name}"
        afterwards = f"{name} after the call"
        if position in overwritten:
            if (result := overwritten[position]) is not None:
                yield from _faults_of(
                    "input", afterwards, wanted[result], claims, sources, feed.rule
                )
            continue
        if any(claim.indirect for claim in claims.values()):  # Only its value can be seen.
            want = Reference.of_input(value, before, feed.rule)
            yield from _faults_of("input", afterwards, want, claims, sources, feed.rule)
            continue
        yield from _form_faults("input", afterwards, before.type, claims, feed.rule)
        yield from _overwrites(name, before, _joined(claims, before.type), feed.rule)


def _overwrites(name: str, before: Sharded, now: Sharded, rule: str) -> Iterator[Verdict]:
    for rank, after in sorted(now.shards.items()):
        if not same(after, before.shards[rank]):
            changed = {r: differs(shard, before.shards[r]) for r, shard in now.shards.items()}
            reason, *details = describe_overwrite(name, before, rank, after, changed[rank], rule)
            excerpt = excerpt_of(f"{name} after the call", now, before.shards, changed, rule)
            yield Verdict(Status.WRONG, reason, tuple(details), "input values", excerpt=excerpt)


def _reference(case: Case, drawn: Mapping[int, Array], position: int, feed: Feed) -> Reference:
    outputs, gradients = evaluate(case, feed, False, drawn)
    return [*outputs, *gradients][position]


def _random_form_faults(
    name: str, want: TensorType, claims: Claims, rule: str
) -> Iterator[Verdict]:
    """Faults that keep random shards from being any one global tensor."""
    yield from _form_faults("result", name, want, claims, rule)
    for problem in unequal_replicas(got := _joined(claims, want)):
        yield _wrong("result replicas", f"in {name} ({got.type.layout}), {problem}")


def _draw_faults(case: Case, feed: Feed, seen: Observation) -> Iterator[Verdict]:
    """Faults in the streams that the random steps draw from."""
    for position, step in enumerate(case.sources):
        values, properties = {}, OPS[step.op].judge_draws
        for probe, results in seen.probes.items():
            want = (
                step.type.laid_out(Layout.broadcast(step.type.mesh))
                if probe == "whole"
                else step.type
            )
            yield from _random_form_faults(
                f"a further draw of {want}", want, results[position], feed.rule
            )
            values[probe] = combine(_joined(results[position], want), feed.rule)
            alone = Case((step,))
            evaluate(alone, Feed([], [], feed.rule), drawn={0: values[probe]})  # checks its range
        assert properties is not None
        for name, fault in properties(Draws(values, feed.rule, len(case.sources)), **step.keywords):
            yield _wrong(name, f"the random {step.type} fails `{name}`: {fault}")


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
        undecided = want.blurred
        if (wrong := want.rejects(value, pick)).any():
            reason, *details = describe_difference(
                name, got, ranks, value, want, wrong, sources=sources, rule=rule
            )
            excerpt = _excerpt(name, got, want, rule)
            yield Verdict(Status.WRONG, reason, tuple(details), f"{role} values", excerpt=excerpt)
    for problem in unequal_replicas(got):
        yield _wrong(f"{role} replicas", f"in {name} ({got.type.layout}), {problem}")
    if undecided:
        reason = (
            f"in {dtype_name(got.type.dtype)}, {name} overflows, underflows or adds too many terms "
            "to tell rounding from a fault; use a wider dtype, other data or fewer terms"
        )
        yield Verdict(Status.NOT_RUN, reason, symptom="too many terms")


def _excerpt(name: str, got: Sharded, want: Reference, rule: str) -> Excerpt:
    held, wants, wrong = regions(got.type, rule), {}, {}
    for ranks, value in reduced_groups(got):
        pick = partial(window, region=held[ranks[0]])
        wants |= dict.fromkeys(ranks, pick(want.value))
        wrong |= dict.fromkeys(ranks, want.rejects(value, pick))
    return excerpt_of(name, got, wants, wrong, rule)


def _form_faults(
    role: str, name: str, want: TensorType, claims: Claims, rule: str
) -> Iterator[Verdict]:
    """Faults in everything but the numbers: mesh, dtype, shape and layout, global and local."""
    first = want.mesh.ranks[0]
    for rank in sorted(want.mesh.ranks):
        got, device, own = claims[rank].type, claims[rank].device, claims[rank].own_device
        if device and device != own:
            yield _wrong(f"{role} device", f"on rank {rank}, {name} is on {device}, want {own}")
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
