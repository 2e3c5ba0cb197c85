"""A model's verdict put into words: what is wrong, or what a pass does not vouch for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models import symptoms
from sbpcheck.oracle.models.baseline import Key
from sbpcheck.oracle.models.forward import FirstWrong
from sbpcheck.oracle.models.holdings import Holdings
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.mesh import name_ranks

_DATA_AXIS = re.compile("dp|data|batch|shard|replic", re.IGNORECASE)
_SUBJECTS = {
    "loss": "the loss",
    "buffer": "the buffer {}",
    "gradient": "the gradient of {}",
    "weight": "{} after the optimizer's step",
}


def subject(key: Key) -> str:
    return _SUBJECTS[key.kind].format(key.name)


def wrong(reason: str, details: Sequence[str], symptom: str, where: str) -> Verdict:
    return Verdict(Status.WRONG, reason, tuple(details), symptom, basis="measured", where=where)


def with_modules(verdict: Verdict, modules: Iterable[str]) -> Verdict:
    """A report of a wrong result shows `where` among them."""
    is_wrong = verdict.status == Status.WRONG
    return replace(verdict, modules=tuple(filter(None, modules))) if is_wrong else verdict


def wrong_tensor(holdings: Holdings, key: Key) -> Verdict:
    baseline, compared, before = holdings.baseline, holdings.compared(key), None
    if key.kind == "loss":
        compared = replace(compared, parts=holdings.losses_by_replica(key.step))
    if key.kind == "weight":
        before = baseline.right.get(key._replace(step=key.step - 1), baseline.task.start[key.name])
    kind, words = symptoms.symptom(compared, holdings.mesh, before)
    details = list(symptoms.examples(compared))
    if kind != "replicas" and symptoms.replicas_differ(compared):
        details.append("replicas differ")
    if key.kind != "loss":
        ranks = name_ranks({part.rank for part in compared.wrong})
        reason = f"{subject(key)} is wrong on {ranks}: {words}"
        return wrong(reason, details, f"{key.kind} {kind}", key.name)
    if holdings.data_size > 1 and not baseline.built.listed_batches:
        details.append(
            "that is the mean over the data ranks, so loss must be a mean over as many terms on "
            "each; if padding makes them unequal, give a list with a batch for each"
        )
    return wrong(
        "the loss is wrong" + f": {words}" * (kind != "values"), details, f"loss {kind}", ""
    )


def wrong_output(holdings: Holdings, first: FirstWrong, later: Verdict) -> Verdict:
    """`later` is the failure that it leads to."""
    inside, odd = holdings.baseline.built.modules[first.module], list(holdings.misplaced_weights())
    own = [words for name, words in odd if name in inside]
    reason = f"the output of {first.module or 'the model'} is wrong: "
    details = [*first.details, *holdings.describe_weights(first.suspects)]
    details += [words for name, words in odd if name not in inside][:1]
    details += [f"after that, {later.reason}", *later.details[:1]]
    return wrong(reason + "; ".join([*own[:1], first.words]), details, "output", first.module)


def caveats(holdings: Holdings) -> Iterator[str]:
    baseline, mesh = holdings.baseline, holdings.mesh
    if baseline.dtype != baseline.own_dtype:
        name = dtype_name(baseline.dtype)
        yield f"the parallel model rounds to {name}, and is held to the noise of that"
    if not holdings.losses(0):
        yield "step gave no loss on any rank, so the loss is not judged"
    weights, start = [key for key in baseline.own if key.kind == "weight"], baseline.task.start
    moved = (baseline.measure(x).rejects(start[x.name].ravel()).any() for x in weights[::-1])
    if weights and not any(moved):
        yield "the optimizer moves no weight beyond its noise; raise its learning rate"
    scaled = [x.tensor for x in holdings.placement.pieces if x.scale != 1]
    if scaled and not weights:
        yield f"parallelize scales {scaled[0]}; give an optimizer, to check how that trains"
    for axis, size in zip(mesh.names, mesh.shape, strict=True):
        if size > 1 and _DATA_AXIS.search(axis) and axis not in baseline.built.data_axes:
            yield f"all ranks along {axis} got the same data, as data_axes does not name it"
