"""The judge: are the shards that came back a valid form of the right values?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sbpcheck.oracle.errors import (
    PropertyError,
    RefusalError,
    UndecidableError,
    UndeclaredError,
)
from sbpcheck.oracle.judge.claims import (
    Claims,
    Record,
    faults_of,
    form_faults,
    joined,
    random_form_faults,
    wrong,
)
from sbpcheck.oracle.judge.differences import describe_overwrite
from sbpcheck.oracle.judge.excerpts import excerpt_of
from sbpcheck.oracle.judge.patterns import find_pattern
from sbpcheck.oracle.judge.randomness import Draws, Probe
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.loader.judging import loading_faults
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.evaluation import Feed, evaluate
from sbpcheck.oracle.programs.graph import Case
from sbpcheck.oracle.tensors.dtypes import Array, differs, same
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.oracle.tensors.tensor import Sharded
from sbpcheck.oracle.training.judging import training_faults


@dataclass(frozen=True, eq=False)
class Observation:
    """All that is read after a program has run."""

    outputs: Sequence[Claims]
    gradients: Sequence[Claims]  # and after them the updated inputs
    fed: Sequence[Claims]
    # For each probe, the results of `Case.sources`.
    probes: Mapping[Probe, Sequence[Claims]] = field(default_factory=dict)
    records: Sequence[Record] = ()  # in the place of all else, for a training run or a loader


def judge(case: Case, feed: Feed, seen: Observation) -> Verdict:
    """`pass`; `wrong`, with the first thing that is; or `not_run` if no bound can tell."""
    read = [*seen.outputs, *seen.gradients, *seen.fed]
    read += [claims for record in seen.records for claims in record.values()]
    indirect = any(claim.indirect for claims in read for claim in claims.values())
    # Nearly all results are exact, and need no bounds worked out.
    exact = not case.routine and not _first_fault(case, feed, seen, strict=True)
    fault = None if exact else _first_fault(case, feed, seen, strict=False)
    return replace(fault or Verdict(Status.PASS), indirect=indirect)


def judge_raising(case: Case, feed: Feed, steps_done: int | None) -> Verdict | None:
    """The verdict that outranks a failure to finish, for a call that has no right result.

    `steps_done` is how many steps ran before every rank raised, or None if not every one did.
    """
    if case.routine:
        return None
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
        with np.errstate(all="ignore"):
            for fault in _faults(case, feed, seen, strict):
                if fault.status != Status.NOT_RUN:
                    return fault
                undecided = undecided or fault
    except RefusalError as error:
        return wrong("not refused", f"every rank accepted what must be refused: {error}")
    except PropertyError as error:
        return wrong(error.name, f"the random result fails `{error.name}`: {error}")
    except UndeclaredError as error:
        return _undeclared(error)
    except UndecidableError as error:
        return Verdict(
            Status.NOT_RUN, f"{error}; use a wider dtype or another seed=", symptom="too close"
        )
    return undecided


def _faults(case: Case, feed: Feed, seen: Observation, strict: bool) -> Iterator[Verdict]:
    """Lazily, so that each check may rely on those before it having passed."""
    if case.training:
        return training_faults(case, feed, seen.records)
    if case.loader:
        return loading_faults(case.loader.loading, feed, seen.records)
    return _program_faults(case, feed, seen, strict)


def _program_faults(case: Case, feed: Feed, seen: Observation, strict: bool) -> Iterator[Verdict]:
    labels = {n: "the result" if len(case.outputs) == 1 else f"result _{n}" for n in case.outputs}
    read, drawn = dict(zip(case.outputs, seen.outputs, strict=True)), {}
    for n in case.drawn:
        yield from random_form_faults(labels[n], case.values[n].type, read[n], feed.rule)
        drawn[n] = combine(joined(read[n], case.values[n].type), feed.rule)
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
        for fault in faults_of(role, name, want, claims, sources, feed.rule):
            if not strict and fault.symptom == f"{role} values":
                want_for = partial(_reference, case, drawn, position)
                pattern = find_pattern(joined(claims, want.type), want, feed, names, want_for)
                fault = replace(fault, details=(*fault.details, *filter(None, [pattern])))
            yield fault
    yield from _draw_faults(case, feed, seen)

    overwritten = {case.inputs.index(n): result for n, result in case.overwritten.items()}
    for position, ((name, value, before), claims) in enumerate(zip(sources, seen.fed, strict=True)):
        name = name if "_" in name else f"the {name}"
        afterwards = f"{name} after the call"
        if position in overwritten:
            if (result := overwritten[position]) is not None:
                yield from faults_of(
                    "input", afterwards, wanted[result], claims, sources, feed.rule
                )
            continue
        if any(claim.indirect for claim in claims.values()):  # Only its value can be seen.
            want = Reference.of_input(value, before, feed.rule)
            yield from faults_of("input", afterwards, want, claims, sources, feed.rule)
            continue
        yield from form_faults("input", afterwards, before.type, claims, feed.rule)
        yield from _overwrites(name, before, joined(claims, before.type), feed.rule)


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
            yield from random_form_faults(
                f"a further draw of {want}", want, results[position], feed.rule
            )
            values[probe] = combine(joined(results[position], want), feed.rule)
            alone = Case((step,))
            evaluate(alone, Feed([], [], feed.rule), drawn={0: values[probe]})  # checks its range
        assert properties is not None
        for name, fault in properties(Draws(values, feed.rule, len(case.sources)), **step.keywords):
            yield wrong(name, f"the random {step.type} fails `{name}`: {fault}")
