"""A script that shows a case with its framework and numpy alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sbpcheck.backends import Backend, UnsupportedError, World
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.backends.scripting import Scripted, indented
from sbpcheck.backends.transcription import array_literal
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import Layout, Partial, Split, TensorType
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.errors import RefusalError, UndecidableError, UnjudgeableError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.randomness import first_seed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.programs.evaluation import evaluate_with_power
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.splits import IndivisibleError, region_shape, regions

_WHOLE = """\
def whole(mesh, layout, shards):
    parts = [whole(line, layout[1:], shards) for line in mesh] if layout else [shards[mesh]]
    if not layout or layout[0] == "copy":
        assert all(np.array_equal(part, parts[0], True) for part in parts), f"got replicas that differ: {parts}"
        return parts[0]
    return np.concatenate(parts, layout[0]) if type(layout[0]) is int else getattr(np, layout[0])(parts, 0).astype(parts[0].dtype)"""
# A rank that has answered stays, or the others' wait would turn into an error.
_START = """\
print("want", {wanted}, sep="\\n", flush=True)
pipes, ranks = [multiprocessing.Pipe() for _ in range({processes})], [multiprocessing.get_context("fork").Process(target=lambda r=r: (pipes[r][1].send({target}(r)), time.sleep({processes} * {timeout:g})), daemon=True) for r in range({processes})]
ends = [each.start() or each.sentinel for each in ranks]
answers = [ours.recv() if ours in multiprocessing.connection.wait([ours, *ends], {timeout:g}) else sys.exit(f"got no answer; exit codes: {{[each.exitcode for each in ranks]}}") for ours, _ in pipes]"""
_JUDGING = """\
for (form, asked, want, tolerance), *views in zip(WANT, *answers):
    (seen, mesh, layout, _), shards = views[0], {{rank: x for view in views for rank, x in view[3].items()}}
    print("got", (seen, (mesh, layout), got := whole(mesh, layout, shards)), sep="\\n")
    wrong |= seen != form or bool(asked and layout and asked != (mesh, layout)) or {unlike}
sys.exit(int(wrong))"""
_UNLIKE = (
    "got.shape != want.shape or not np.all((got == want) | (got != got) & (want != want) "
    "| (abs(got.astype(float) - want) < tolerance) | (tolerance == inf))"
)
# `want` is the range. `tolerance` is how many shards must differ, in how many first elements.
_UNRANDOM = "not all(want[0] <= x < want[1] for x in got.ravel().tolist()) or len({x.ravel()[: tolerance[1]].tobytes() for x in shards.values() if x.size >= tolerance[1]}) < tolerance[0]"
_UNLIKE_TWIN = " or not np.array_equal(got, whole(*answers[0][1][1:]))"
_ATTEMPT = """\
def attempt(rank):
    try:
        return program(rank)
    except Exception as error:
        return repr(error)"""
_REFUSING = """\
print("got", *answers, sep="\\n")
sys.exit(int(not all(isinstance(answer, str) for answer in answers)))"""
_BITS_TO_DIFFER = 30


def reproduce(backend: Backend[Any], case: Case, mode: str, timeout: float) -> str:
    """Raises `CannotRunError` if there can be no script."""
    if not isinstance(backend, Scripted):
        raise CannotRunError(f"backend {backend.name} writes no scripts; use `sbpcheck explain`")
    if not (graph := case.script_graph()):
        raise CannotRunError(
            f"there is no script for the suite {case.suite}; use `sbpcheck explain`"
        )
    size, name = case.world_size, case.id
    twinned = backend.conventions.layout_invariant_rng and list(graph.values) == graph.sources[:1]
    if twinned:  # The same draw in B must be equal.
        graph = replace(graph, values=(*graph.steps, graph.steps[0].replicated()))
    backend.world = World(size, tuple(range(size)), "cpu", mode, Path())
    try:
        feed = replace(make_feed(case, backend.split_rule), conventions=backend.conventions)
        for tensor in graph.requested_types:
            regions(tensor, feed.rule)
        script, wanted = (
            backend.script(graph, feed.values, feed.tensors, first_seed(name)),
            _wanted(graph, feed),
        )
    except (IndivisibleError, UndecidableError, UnjudgeableError, UnsupportedError) as error:
        reason = error.cause if isinstance(error, IndivisibleError) else error
        raise CannotRunError(f"there is no script for {backend.name} in {mode}: {reason}") from None

    results = [*script.results, *(f"x{n}" for n in _overwritten(graph))]
    fields = {"processes": script.processes, "timeout": timeout}
    lines = [
        f"# Exits with 1 if {name} fails, and else with 0. Written for {backend.name} {backend.version()}, mode {mode}.",
        "import multiprocessing.connection, os, sys, tempfile, time, numpy as np",
        *script.imports,
        "nan, inf, FOLDER, wrong, _ = np.nan, np.inf, tempfile.TemporaryDirectory(), False, np.seterr(all='ignore')",
        "def program(rank):",
        *indented([*script.body, f"return [{', '.join(f'read({name})' for name in results)}]"]),
        *script.definitions,
    ]
    if isinstance(wanted, str):
        refusal = repr(f"an error on every rank: {wanted}")
        start = _START.format(wanted=refusal, target="attempt", **fields)
        return "\n".join([*lines, _ATTEMPT, start, _REFUSING]) + "\n"
    lines += [f"WANT = [{', '.join(wanted)}]", _WHOLE]
    lines.append(_START.format(wanted="*(each[:3] for each in WANT)", target="program", **fields))
    unlike = _UNRANDOM + _UNLIKE_TWIN * twinned if graph.drawn else _UNLIKE
    lines.append(_JUDGING.format(unlike=unlike))
    return "\n".join(lines) + "\n"


def _overwritten(graph: Graph) -> dict[int, int]:
    """The inputs that must become an output."""
    return {n: output for n, output in graph.overwritten.items() if output is not None}


def _wanted(graph: Graph, feed: Feed) -> list[str] | str:
    """The source of what each result must be; or why the case must be refused."""
    try:
        outputs, gradients = evaluate_with_power(graph, feed)
    except RefusalError as error:
        return str(error)
    if graph.drawn:
        if len(graph.sources) < len(graph.steps):
            raise UnsupportedError("its right result depends on what is drawn")
        return [_random(step, feed.rule) for step in graph.sources]
    forced = [
        replace(x, type=graph.gradient_type(n))
        for n, x in zip(graph.differentiated, gradients, strict=False)
    ]
    by_number = dict(zip(graph.outputs, outputs, strict=True))
    inputs = [by_number[output] for output in _overwritten(graph).values()]
    return list(map(_exact, [*outputs, *forced, *gradients[len(forced) :], *inputs]))


def _form(x: TensorType) -> str:
    """A strided split is written as a plain one, on the mesh with its axes in another order."""
    asked = None
    if x.layout:
        order = x.layout.axis_order()
        mesh = np.reshape(x.mesh.ranks, x.mesh.shape).transpose(order).tolist()
        asked = mesh, list(_entries(Layout(x.layout[axis] for axis in order)))
    return f'"{x.dtype}{list(x.shape)} on {sorted(x.mesh.ranks)}", {asked}'


def _entries(layout: Layout) -> Iterator[int | str]:
    for entry in layout:
        if isinstance(entry, Partial):
            yield entry.reduction.replace("avg", "mean")
        else:
            yield entry.dim if isinstance(entry, Split) else "copy"


def _exact(want: Reference) -> str:
    if want.type.layout is None and want.type.mesh.size.bit_count() > 1:
        want = want.divided_among(want.type.mesh.size)  # The backend may have made summands.
    if not want.error.any():
        value = want.value.astype(want.type.dtype)
        dtype = "float32" if value.dtype.name == "bfloat16" else value.dtype.name
        return f'({_form(want.type)}, np.array({array_literal(value)}, "{dtype}"), 0)'
    value = want.value.astype(np.float64)
    return (
        f"({_form(want.type)}, np.array({array_literal(value)}), {_rounded_up(want.error, value)})"
    )


def _rounded_up(error: Any, value: Any) -> str:
    """To two digits, and by what writing the value as f64 has cost."""
    widened = error + np.where(error > 0, np.nan_to_num(np.abs(value), posinf=0) * 2.0**-52, 0)
    numbers: Sequence[float] = [float(f"{1.06 * each:.2g}") for each in np.ravel(widened)]
    return f"np.array({array_literal(np.reshape(numbers, np.shape(value)))})"


def _random(step: Step, rule: str) -> str:
    low, high, out = (step.keywords[name] for name in ("low", "high", "out"))
    enough = math.ceil(_BITS_TO_DIFFER / math.log2(max(high - low, 2)))
    held = set(regions(out, rule).values())
    large = sum(math.prod(region_shape(region)) >= enough for region in held)
    different = large if high - low > 1 and not out.layout.partial_axes() else 0
    return f"({_form(out)}, ({low}, {high}), ({different}, {enough}))"
