"""A case in pictures: who holds what before and after, and the least traffic between the two."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import case_id, shown_call
from sbpcheck.oracle.cases.training_scenarios import SCENARIOS
from sbpcheck.oracle.errors import RefusalError, UndecidableError, UndeclaredError
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.loader.judging import in_order
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.plans.traffic import cheapest_fit, least_bytes
from sbpcheck.oracle.programs.evaluation import Feed, evaluate
from sbpcheck.oracle.programs.graph import Case, Step
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, P, Partial, Split
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType
from sbpcheck.oracle.training.description import Training

_WIDTH, _MOST_RANKS = 100, 16


def explain(case: Case, rule: str) -> Iterator[str]:
    feed = make_feed(case, rule)
    yield case_id(case)
    if case.routine:
        yield from _training(case, case.training) if case.training else _loader(case, feed)
        return
    if case.name:
        yield f"stands for {case_id(replace(case, name=''))}"
    names = [*(f"input _{n}" for n in case.inputs), "cotangent"]
    for name, tensor in zip(names, feed.tensors, strict=False):
        yield from ("", f"before: {name}, {tensor.type} on mesh {tensor.type.mesh}")
        yield from _shards(tensor, rule)

    laid_out = {n: case.values[n].type for n in case.inputs}
    yield from ("", f"the least communication, under the split rule {rule}:")
    for number, step in enumerate(case.values):
        if isinstance(step, Step):
            yield from _traffic(number, step, laid_out, rule)

    try:
        outputs, gradients = evaluate(case, feed)
    except RefusalError as error:
        yield from ("", f"there is no right result, and every rank must refuse: {error}")
        return
    except (UndecidableError, UndeclaredError) as error:
        why = str(error).replace("the adapter declares no", "it depends on the backend's")
        yield from ("", f"the right result is open: {why}")
        return
    for number, want in zip(case.outputs, outputs, strict=True):
        random = bool(case.drawn) and (number in case.drawn or number > min(case.drawn))
        yield from _after(f"result _{number}", want, laid_out.get(number), random, rule)
    roles = [(role, n) for role in ("gradient", "update") for n in case.differentiated]
    for (role, number), want in zip(roles, gradients, strict=False):
        forced = (
            case.gradient_type(number) if role == "gradient" else replace(want.type, layout=None)
        )
        name = f"{role} of input _{number}"
        yield from _after(
            name,
            replace(want, type=forced),
            forced if forced.layout else None,
            bool(case.drawn),
            rule,
        )


def _training(case: Case, run: Training) -> Iterator[str]:
    microbatches = f", each of {run.accumulate} microbatches" * (run.accumulate > 1)
    yield SCENARIOS["/".join(case.name.split("/")[:2])].meaning
    steps = f"{run.steps} step{'s' * (run.steps > 1)}"
    yield f"{steps} of {run.optimizer}{microbatches}, on the loss _{run.loss}"
    yield from [f"the loss is scaled by {run.loss_scale:g}"] * (run.loss_scale != 1)
    yield from [f"gradients are clipped to a global norm of {run.clip:g}"] * bool(run.clip)
    yield from (f"{x.name} becomes _{x.successor} after each microbatch" for x in run.buffers)
    yield from [f"_{run.evaluation} is evaluated after the last step"] * bool(run.evaluation)
    yield ""
    for number, value in enumerate(case.values):
        made = run.names.get(number, "")
        if isinstance(value, Step):
            made = shown_call(value, (f"_{n}" for n in value.operands))
        yield f"  _{number} = {made}: {value.type} on mesh {value.type.mesh}"
    yield ""
    for p in run.parameters:
        yield f"  {p.name} keeps its gradient as {p.gradient}, and is updated as {p.state}"
    yield from ("", f"its collectives: sbpcheck plan {case_id(case)}")


def _loader(case: Case, feed: Feed) -> Iterator[str]:
    assert case.loader is not None
    loading = case.loader.loading
    yield from ("", f"the files' sequences, as {case.loader.stored.name}:")
    yield from (f"  {n}: {' '.join(map(str, tokens))}" for n, tokens in enumerate(feed.values))
    own, other = (loading.split(len(feed.values), how) for how in ("boundaries", "counts"))
    yield f"the split has the sequences {own[0]} to {own[-1]}"
    yield from [f"or {other[0]} to {other[-1]}, if the loader rounds counts"] * (own != other)
    if loading.shuffle:
        yield from ("", "the right batches depend on the shuffle")
        return
    batch = in_order(loading, [feed.values[n].tolist() for n in own])[loading.start]
    yield from ("", f"the batch of step {loading.start}, {loading.batch} on mesh {case.mesh}")
    yield from _shards(distribute(batch, loading.batch, feed.rule, "explain"), feed.rule)


def _after(
    name: str, want: Reference, tensor: TensorType | None, random: bool, rule: str
) -> Iterator[str]:
    with np.errstate(all="ignore"):
        value = want.value.astype(want.type.dtype)
    if random:
        yield from ("", f"the right {name} depends on what is drawn")
    else:
        bound = f"to within {want.error.max():.2g}" if want.error.any() else "exactly"
        yield from ("", f"the right {name}, {bound}:", *(f"  {row}" for row in _rows(value)))
    if tensor:
        yield from ("", f"after: {name}, {tensor} on mesh {tensor.mesh}")
        if not want.type.layout:
            yield "  (the backend may choose any other layout)"
        if tensor.known_layout.partial_axes():
            yield "  (any parts that reduce to that value are right)"
        yield from _shards(distribute(value, tensor, rule, "explain"), rule, numbers=not random)


def _shards(tensor: Sharded, rule: str, numbers: bool = True) -> Iterator[str]:
    """A box for each rank, in the rows of the mesh."""
    mesh, held = tensor.type.mesh, regions(tensor.type, rule)
    layout = tensor.type.known_layout
    part = "a summand of " if layout.axes(P) else "a part of " * bool(layout.partial_axes())
    boxes = []
    for rank in mesh.ranks[:_MOST_RANKS]:
        spans = ", ".join(f"{span.start}:{span.stop}" for span in held[rank])
        rows = _rows(tensor.shards[rank]) if numbers else []
        boxes.append(_box(f"rank {rank}: {part}[{spans}]", rows))
    widest = max(len(box[0]) for box in boxes)
    across = max(min(mesh.shape[-1], _WIDTH // (widest + 2)), 1)
    for row in range(0, len(boxes), mesh.shape[-1]):
        own = boxes[row : row + mesh.shape[-1]]
        for start in range(0, len(own), across):
            for parts in zip_longest(*own[start : start + across], fillvalue=""):
                yield "".join(f"  {part:{widest}}" for part in parts).rstrip()
    if mesh.size > _MOST_RANKS:
        yield f"  and {mesh.size - _MOST_RANKS} more ranks"


def _box(title: str, rows: Sequence[str]) -> list[str]:
    width = max([len(title) + 1, *map(len, rows)])
    return [
        f"+ {title + ' ':-<{width}}-+",
        *(f"| {row:{width}} |" for row in rows),
        f"+-{'-' * width}-+",
    ]


def _rows(array: Array) -> list[str]:
    if not array.size:
        return ["nothing"]
    text = np.array2string(
        widen(array),
        threshold=64,
        edgeitems=2,
        max_line_width=10**4,
        formatter={"float_kind": lambda number: f"{number:9.6g}"},
    )
    rows = text.replace("[", " ").replace("]", "").split("\n")
    return [row[array.ndim :] for row in rows]


def _traffic(number: int, step: Step, laid_out: dict[int, TensorType], rule: str) -> Iterator[str]:
    """What a step must send. Its results' layouts, if they follow, go in `laid_out`."""
    head, op = f"  _{number} = {step.op}:", OPS[step.op]
    operands = [laid_out[n] for n in step.operands if n in laid_out]
    if step.type.layout:
        laid_out[number] = step.type
    try:
        if len(operands) < len(step.operands):
            yield f"{head} that depends on the layouts that the backend chose before"
        elif op.suite == "cast":
            yield f"{head} {_cast(operands[0], step.type, rule)}"
        elif op.lays_out:
            yield f"{head} {'what its groups exchange' if operands else 'nothing'}"
        elif fit := cheapest_fit(step.op, operands, rule, **step.keywords):
            types, layout, cost = fit
            if step.results == 1:
                laid_out[number] = replace(step.type, layout=layout)
            how = f"{cost:,} bytes, of the ways that cast its operands first" if cost else "nothing"
            yield f"{head} {how}; the result is then {layout}"
            for n, before, after in zip(step.operands, operands, types, strict=True):
                yield from [f"    _{n}: {_cast(before, after, rule)}"] * (before != after)
        else:
            yield f"{head} its operands have too many layouts to try"
    except InputError as error:
        yield f"{head} not worked out, as {str(error).partition(';')[0]}"


def _cast(source: TensorType, target: TensorType, rule: str) -> str:
    cost, size = least_bytes(source, target, rule), source.size * source.dtype.itemsize
    head = f"{source.layout} to {target.layout}"
    if not cost:
        return f"{head} sends nothing"
    amount = f"{head} sends {cost:,} bytes, {cost / size:.3g} times the tensor"
    changed = [
        (axis, _collective(*pair))
        for axis, pair in enumerate(zip(source.known_layout, target.known_layout, strict=False))
        if pair[0] != pair[1] and source.mesh.shape[axis] > 1
    ]
    if (
        source.mesh != target.mesh
        or len(changed) != 1
        or len(source.known_layout.partial_axes()) > 1  # Its summands may be regrouped.
        or _nested(source.known_layout, target.known_layout)
    ):
        return f"{amount}, from rank to rank"
    return f"{amount}: {changed[0][1]} along mesh axis {changed[0][0]}"


def _nested(*layouts: Layout) -> bool:
    return any(isinstance(e, Split) and len(each.axes(e)) > 1 for each in layouts for e in each)


def _collective(before: Entry, after: Entry) -> str:
    if isinstance(before, Partial):
        return "an all-reduce" if after == B else "a reduce-scatter"
    return "an all-gather" if after == B else "an all-to-all"
