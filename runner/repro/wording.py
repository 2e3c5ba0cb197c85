"""A fault in the framework's own terms: its title, and what was got in place of what."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.source import joined
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.dtypes import Array, differs, widen
from sbpcheck.oracle.tensors.splits import region_shape, regions

_MOST_OPERANDS = 3  # that a title names
_MOST_SHOWN = 48  # elements
_FIRST_FEW = 3
_MESSAGE_LENGTHS = range(12, 60)  # that a title quotes
# A title that starts with the name of a function keeps its case.
_PLAIN_WORD = re.compile("^(the|an?|training|indexing)( |$)")
_RANKS = re.compile(r"^ranks? [\d, -]+ (raised )?")
_PATTERN = re.compile(r"\d+ times too \w+|shards in the wrong order|replicas differ")
_ASPECTS = {
    "layout": "gives {} the wrong layout",
    "replicas": "gives {} replicas that differ",
    "shards": "gives {} shards that do not fit its layout",
    "shape": "gives {} the wrong shape",
    "dtype": "gives {} the wrong dtype",
    "mesh": "puts {} on the wrong mesh",
}
# Shrinking removes these if it can, so a case that has one likely needs it.
_ODDITIES = {
    "permuted_ranks": "on a permuted mesh",
    "empty": "with no elements",
    "empty_shard": "with an empty shard",
    "uneven": "with uneven shards",
}
_SYMPTOMS = {
    "not refused": "accepts what it must refuse",
    "range": "gives numbers outside of its range",
    "independent shards": "gives several shards the same numbers",
    "same seed": "gives other numbers after the same seed",
    "next call": "repeats its numbers in the next call",
    "other seed": "repeats its numbers after another seed",
    "no repeats": "repeats a run of numbers",
    "uniformity": "gives numbers that are not uniform",
    "layout invariance": "gives other numbers in another layout",
}


def title_on_one_device(script: Script, verdict: Verdict) -> str:
    """Of a fault that needs no sharding, for which layouts and modes would point the wrong way."""
    dtype = "".join(f" in {x.type.partition('[')[0]}" for x in script.operands[:1])
    return f"{_statement(script, verdict)}{dtype}, even on one device"


def title_of(script: Script, verdict: Verdict, tags: Collection[str]) -> str:
    special = [x for x in script.operands if not x.is_replicated]
    layouts = dict.fromkeys(x.layout for x in special)
    if len(layouts) == 1 and len(special) > 1:
        when = f" when {joined([x.name for x in special])} are {special[0].layout}"
    elif len(special) > _MOST_OPERANDS:
        when = f" on inputs that are {joined(list(layouts))}"
    else:
        when = f" when {joined([f'{x.name} is {x.layout}' for x in special])}" * bool(special)
    when = when or " on replicated inputs" * bool(script.operands)
    oddity = next((words for tag, words in _ODDITIES.items() if tag in tags), "")
    mode = "".join(f", {words}" for words in (oddity, script.mode) if words)
    return f"{_statement(script, verdict)}{when}{mode}"


def _statement(script: Script, verdict: Verdict) -> str:
    subject = _PLAIN_WORD.sub(lambda x: x[0].capitalize(), script.call)
    return f"{subject} {_what_happens(script, verdict)}"


def _what_happens(script: Script, verdict: Verdict) -> str:
    status, raised = verdict.status, _exception(verdict)
    if status == Status.WRONG:
        return _what_is_wrong(script, verdict)
    return {
        Status.PASS: "must give what it gives on one device",
        Status.ERROR: f"raises {raised}",
        Status.DIVERGED: f"raises {raised} on only some ranks",
        Status.HANG: "hangs",
        Status.CRASH: " with ".join(["crashes", *re.findall("SIG[A-Z]+", verdict.symptom)]),
        Status.UNSUPPORTED: "is refused",
    }.get(status, "cannot be judged")


def _exception(verdict: Verdict) -> str:
    """Its type, and its message if that is short."""
    kind, _, message = verdict.reason.partition(" raised ")[2].partition(": ")
    is_short = len(message) in _MESSAGE_LENGTHS and message.isprintable()
    return (kind if kind.isidentifier() else "an error") + f" ({message.rstrip('.')})" * is_short


def _what_is_wrong(script: Script, verdict: Verdict) -> str:
    if verdict.symptom in _SYMPTOMS:
        return _SYMPTOMS[verdict.symptom]
    if verdict.aspect in _ASPECTS:
        return _ASPECTS[verdict.aspect].format(script.tensor or "its result")
    found = next(filter(None, map(_PATTERN.match, verdict.details)), None)
    pattern = f" ({found[0]})" if found else ""
    if script.tensor:
        return f"gets {script.tensor} wrong{pattern}"
    if verdict.symptom.startswith("gradient"):
        return f"gets {f'the gradient of {verdict.where}' if verdict.where else 'a gradient'} wrong"
    return f"goes wrong at {verdict.where}" if verdict.where else f"gives wrong values{pattern}"


def got_and_expected(verdict: Verdict, answer: Answer | None, rule: str) -> list[str]:
    if verdict.status != Status.WRONG:
        # Unless the ranks diverge, it does not matter which of them were there.
        got = (
            verdict.reason if verdict.status == Status.DIVERGED else _RANKS.sub("", verdict.reason)
        )
        more = (line for line in verdict.details if not line.startswith("that is after step"))
        rest = [f"          {line}" for line in more]
        return [f"got:      {got}", *rest, "expected: the same result as on one device"]
    tensor = verdict.subject and verdict.subject.tensor
    if answer and answer.got is not None:
        return list(_values(answer.got, answer.value))
    if answer and tensor and verdict.aspect == "shards":
        held = sorted(regions(answer.type.laid_out(tensor.type.known_layout), rule).items())
        return [
            f"got:      shards of the shapes {[tensor.shards[rank].shape for rank, _ in held]}",
            f"expected: shards of the shapes {[region_shape(region) for _, region in held]}",
        ]
    if answer and tensor and verdict.aspect in ("shape", "dtype"):
        got, want = (getattr(x, verdict.aspect) for x in (tensor.type, answer.type))
        return [f"got:      {verdict.aspect} {got}", f"expected: {verdict.aspect} {want}"]
    if verdict.symptom in _SYMPTOMS:
        said = verdict.reason.partition(": ")[2]
        is_due = verdict.symptom == "not refused"
        return ["got:      a result", f"expected: an error, as {said}"] if is_due else [said]
    return [verdict.reason, *verdict.details]


def _values(got: Array, want: Array) -> Iterator[str]:
    if want.size <= _MOST_SHOWN:
        is_close = np.allclose(widen(got), widen(want), rtol=1e-3, atol=0, equal_nan=True)
        digits = 17 if is_close else 5
        for label, x in (("got:      ", got), ("expected: ", want)):
            shown = x if x.dtype.kind != "V" else widen(x)
            text = np.array2string(shown, 90, digits, separator=", ", prefix=label)
            yield from f"{label}{text}".splitlines()
        return
    with np.errstate(all="ignore"):
        errors = np.where(differs(got, want), np.abs(widen(got) * 1.0 - widen(want)), 0)
    yield "the largest errors:"
    for flat in np.argsort(-np.nan_to_num(errors, nan=np.inf), axis=None, kind="stable")[
        :_FIRST_FEW
    ]:
        at = tuple(map(int, np.unravel_index(flat, want.shape)))
        if errors[at]:
            yield f"  at {list(at)}: got {got[at]!s}, expected {want[at]!s}"
