"""Which elements of a loaded tensor were lost, left stale or put in the wrong place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models.labels import Labels, positions
from sbpcheck.oracle.models.regions import element, mask_of, name_elements
from sbpcheck.oracle.models.symptoms import fitting_factor, name_factor
from sbpcheck.oracle.tensors.dtypes import Array, differs, kind_of, parse_dtype, same, widen
from sbpcheck.oracle.tensors.mesh import name_ranks

_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Loaded:
    """One local tensor of one rank, in each pass of the labels."""

    rank: int
    name: str  # by its place, for what has no labels
    state: str  # which of the optimizer's tensors it is, if any
    counts: Array  # flat: the elements that the load must set
    want: Sequence[Array]
    before: Sequence[Array | None]
    got: Sequence[Array | None]
    factor: float = 1.0  # by which its values differ from labels
    of: "Loaded | None" = None  # the parameter whose state it is

    def numbers(self, labels: Labels, passes: Sequence[Array] | None = None) -> Array:
        """By default, those of the elements that belong here."""
        one_for_each_weight = not self.of or self.counts.size == self.of.counts.size
        if kind_of(self.want[0].dtype) != "float" or not one_for_each_weight:
            return np.zeros(self.counts.size, np.int64)
        if passes is None:
            return labels.numbers((self.of or self).want) * self.counts
        return labels.numbers([widen(x) / self.factor for x in passes])


@dataclass(frozen=True, eq=False)
class _Fault:
    tensor: str
    state: str
    kind: str
    words: str
    rank: int
    mask: Array  # over the whole tensor
    example: str


def describe(tensors: Sequence[Loaded], labels: Labels) -> Verdict | None:
    """Weights come before the optimizer's state, each in the order of the model."""
    order = {name: n for n, name in enumerate(labels.tensors)}
    alike: dict[tuple[str, str, str], list[_Fault]] = {}
    faults = [fault for each in tensors for fault in _faults(each, labels)]
    for fault in sorted(faults, key=lambda x: (bool(x.state), order.get(x.tensor, len(order)))):
        alike.setdefault((fault.tensor, fault.state, fault.words), []).append(fault)
    if not alike:
        return None
    (first, *_), *others = groups = list(alike.values())
    reason, *more = map(_line, groups[:_SHOWN])
    hidden = [f"and {len(groups) - _SHOWN} more"] * (len(others) >= _SHOWN)
    details = tuple(filter(None, [first.example, *more, *hidden]))
    return Verdict(Status.WRONG, reason, details, first.kind, basis="exact", where=first.tensor)


def _line(alike: Sequence[_Fault]) -> str:
    first = alike[0]
    mask = np.any([x.mask for x in alike if x.mask.shape == first.mask.shape], axis=0)
    subject = f"the optimizer's {first.state} for {first.tensor}" if first.state else first.tensor
    count = f" ({mask.sum()} of {mask.size} elements)" * (not mask.all())
    ranks = name_ranks({fault.rank for fault in alike})
    return f"{name_elements(mask)} of {subject}{count} on {ranks}: {first.words}"


def _faults(x: Loaded, labels: Labels) -> Iterator[_Fault]:
    got = [each for each in x.got if each is not None and each.shape == x.want[0].shape]
    if len(got) < len(x.want):
        shape = next((each.shape for each in x.got if each is not None), None)
        words = "the load leaves none" if shape is None else f"the load leaves the shape {shape}"
        yield from _placed(x, labels, x.counts, "lost", f"lost, as {words}", None)
        return
    if not (wrong := x.counts & _differ(got, x.want)).any():
        return
    if before := [each for each in x.before if each is not None]:
        stale = wrong & ~_differ(got, before)
        yield from _placed(x, labels, stale, "stale", "stale, as it was before the load", None)
        wrong &= ~stale
    if wrong.any() and (how := _changed(got, x.want, x.counts, wrong)):
        yield from _placed(x, labels, wrong, "changed", how, None)
        return
    sources = x.numbers(labels, got) * wrong
    yield from _placed(x, labels, sources > 0, "misplaced", "in the wrong place", sources)
    zero = wrong & ~_differ(got, [np.zeros_like(each) for each in got])
    yield from _placed(x, labels, zero, "lost", "lost, and now zero", None)
    other = wrong & ~zero & (sources == 0)
    yield from _placed(x, labels, other, "lost", "lost, and now a value that was never saved", None)


def _differ(a: Sequence[Array], b: Sequence[Array]) -> Array:
    return np.asarray(np.any(list(map(differs, a, b)), axis=0)).ravel()


def _changed(got: Sequence[Array], want: Sequence[Array], counts: Array, wrong: Array) -> str:
    """A cast or a factor, either of which may turn a label into another."""
    if kind_of(want[0].dtype) != "float":
        return ""
    have, right = (np.stack([widen(x).ravel() for x in each]) for each in (got, want))
    for name in ("bf16", "f16", "f32"):
        if same(right[:, counts].astype(parse_dtype(name)), have[:, counts]):
            return f"rounded to {name}"
    have, right = have[:, wrong], right[:, wrong]
    k = fitting_factor(have, right, lambda k: np.allclose(have / k, right, 1e-6, 0))
    return name_factor(k) if k and k != 1 and 1 in (k.numerator, k.denominator) else ""


def _placed(
    x: Loaded, labels: Labels, mask: Array, kind: str, words: str, sources: Array | None
) -> Iterator[_Fault]:
    """The local elements in `mask`, as those of the tensors that they belong to."""
    if not mask.any():
        return
    numbers = x.numbers(labels) * mask
    for name, at, index in labels.split(numbers):
        shape, here, example = labels.tensors[name].shape, words, ""
        if sources is not None:
            origin, taken_at, taken = next(labels.split(sources[at]))
            theirs = labels.tensors[origin].shape
            ours = positions(index, int(np.prod(shape)))[taken_at][0]
            first = positions(taken, int(np.prod(theirs)))[0]
            here += f", with the values of {origin}" * (origin != name)
            example = (
                f"rank {x.rank} has {name_elements(mask_of(theirs, taken))} of {origin} there: "
                f"{name}{element(ours, shape)} was saved as {origin}{element(first, theirs)}"
            )
        yield _Fault(name, x.state, kind, here, x.rank, mask_of(shape, index), example)
    if (unlabelled := mask & (numbers == 0)).any():
        owners = [name for name, _, _ in labels.split((x.of or x).numbers(labels))]
        name = owners[0] if owners else x.name
        yield _Fault(name, x.state, kind, words, x.rank, unlabelled.reshape(x.want[0].shape), "")
