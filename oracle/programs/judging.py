"""Judging a program, be it one cast: are the shards that came back a form of the right values?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sbpcheck.oracle.errors import (
    RefusalError,
    UndecidableError,
    UnjudgeableError,
)
from sbpcheck.oracle.judge.claims import (
    Claims,
    Record,
    about,
    faults_of,
    form_faults,
    joined,
    random_form_faults,
    wrong,
    wrong_tensor,
)
from sbpcheck.oracle.judge.comparing import with_power
from sbpcheck.oracle.judge.differences import Source, describe_overwrite
from sbpcheck.oracle.judge.excerpts import excerpt_of
from sbpcheck.oracle.judge.faults import unjudgeable, verdict_of
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.patterns import find_pattern
from sbpcheck.oracle.judge.randomness import Draws
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.ops.noisy import Noisy
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.evaluation import evaluate, redraws
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.programs.observation import Observation
from sbpcheck.oracle.tensors.dtypes import Array, differs, same
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.oracle.tensors.tensor import Sharded


def program_faults(graph: Graph, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
    seen = Observation.of(records)
    # Nearly all results are exact, and need no bounds worked out.
    verdict = verdict_of(_faults(graph, feed, seen, strict=True))
    if verdict.status == Status.PASS:
        yield verdict
    else:
        yield from _faults(graph, feed, seen, strict=False)


def due_refusal(graph: Graph, feed: Feed, steps_done: int | None) -> Verdict | None:
    """See `Case.due_refusal`."""
    try:
        # Raising at an earlier step than the one to be refused is an error like any other.
        ran = (
            graph
            if steps_done is None
            else graph.first_steps(min(steps_done + 1, len(graph.steps)))
        )
        evaluate(ran, feed, strict=True)
    except UnjudgeableError as error:
        return unjudgeable(error)
    except RefusalError as error:
        if steps_done is not None:
            return Verdict(
                Status.PASS, f"refused, as it must be: {error}", basis="exact", refused=True
            )
    except UndecidableError:
        pass
    return None


def _faults(graph: Graph, feed: Feed, seen: Observation, strict: bool) -> Iterator[Verdict]:
    labels = {n: "the result" if len(graph.outputs) == 1 else f"result _{n}" for n in graph.outputs}
    read, drawn = dict(zip(graph.outputs, seen.outputs, strict=True)), {}
    for n in graph.drawn:
        spec = graph.values[n].type
        checks = random_form_faults(labels[n], spec, read[n], feed.rule)
        yield from about(f"result {graph.outputs.index(n)}", read[n], spec, checks)
        drawn[n] = combine(joined(read[n], spec), feed.rule)
    outputs, gradients = evaluate(graph, feed, strict, drawn)
    redraw = redraws(graph, feed, strict, drawn)
    several = len(graph.inputs) > 1
    inputs = {n: f"input _{n}" if several else "input" for n in graph.inputs}
    names = [*inputs.values(), "cotangent"][: len(feed.tensors)]
    sources = list(zip(names, feed.values, feed.tensors, strict=True))

    wanted = dict(zip(graph.outputs, outputs, strict=True))
    results = [("result", at, labels[n], wanted[n], read[n]) for at, n in enumerate(graph.outputs)]
    for position, (want, claims) in enumerate(zip(gradients, seen.gradients, strict=True)):
        updated, at = divmod(position, len(graph.differentiated))
        n, role = graph.differentiated[at], "update" if updated else "gradient"
        name = f"the {role} of {inputs[n]}" if several else f"the {role}"
        want = want if updated else replace(want, type=graph.gradient_type(n))
        results.append((role, graph.inputs.index(n), name, want, claims))
    for position, (role, at, name, want, claims) in enumerate(results):
        checks = faults_of(role, name, want, claims, sources, feed.rule, redraw(position))
        for fault in about(f"{role} {at}", claims, want.type, checks):
            if not strict and fault.aspect == "values":
                want_for = partial(_reference, graph, drawn, position)
                if fault.basis == "measured":
                    want = with_power(want, redraw(position))
                pattern = find_pattern(joined(claims, want.type), want, feed, names, want_for)
                fault = replace(fault, details=(*fault.details, *filter(None, [pattern])))
            yield fault
    yield from _draw_faults(graph, feed, seen)

    overwritten = {graph.inputs.index(n): result for n, result in graph.overwritten.items()}
    for position, (source, claims) in enumerate(zip(sources, seen.fed, strict=True)):
        name, _, before = source
        name = name if "_" in name else f"the {name}"
        if position not in overwritten:
            checks = _changes(name, source, claims, sources, feed)
        elif (result := overwritten[position]) is not None:
            want, again = wanted[result], redraw(graph.outputs.index(result))
            after = f"{name} after the call"
            checks = faults_of("input", after, want, claims, sources, feed.rule, again)
        else:
            continue
        yield from about(f"argument {position}", claims, before.type, checks)


def _changes(
    name: str, source: Source, claims: Claims, sources: Sequence[Source], feed: Feed
) -> Iterator[Verdict]:
    """Of an input that must stay as it was."""
    (_, value, before), after = source, f"{name} after the call"
    if any(claim.indirect for claim in claims.values()):  # Only its value can be seen.
        want = Reference.of_input(value, before, feed.rule)
        with_noise = partial(_with_noise, want, feed)
        yield from faults_of("input", after, want, claims, sources, feed.rule, with_noise)
        return
    yield from form_faults("input", after, before.type, claims, feed.rule)
    yield from _overwrites(name, before, joined(claims, before.type), feed.rule)


def _with_noise(x: Reference, feed: Feed, draw: int) -> Reference:
    return Noisy(draw, feed.conventions).rounded(x)


def _overwrites(name: str, before: Sharded, now: Sharded, rule: str) -> Iterator[Verdict]:
    for rank, after in sorted(now.shards.items()):
        if not same(after, before.shards[rank]):
            changed = {r: differs(shard, before.shards[r]) for r, shard in now.shards.items()}
            reason, *details = describe_overwrite(name, before, rank, after, changed[rank], rule)
            excerpt = excerpt_of(f"{name} after the call", now, before.shards, changed, rule)
            yield wrong_tensor("input", "values", reason, *details, excerpt=excerpt)


def _reference(graph: Graph, drawn: Mapping[int, Array], position: int, feed: Feed) -> Reference:
    outputs, gradients = evaluate(graph, feed, False, drawn)
    return [*outputs, *gradients][position]


def _draw_faults(graph: Graph, feed: Feed, seen: Observation) -> Iterator[Verdict]:
    """Faults in the streams that the random steps draw from."""
    for position, step in enumerate(graph.sources):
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
            alone = Graph((step,))
            evaluate(alone, Feed([], [], feed.rule), drawn={0: values[probe]})  # checks its range
        assert properties is not None
        for name, fault in properties(
            Draws(values, feed.rule, len(graph.sources)), **step.keywords
        ):
            yield wrong(name, f"the random {step.type} fails `{name}`: {fault}")
