"""Holding what the ranks made of one trial to what one device made of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sbpcheck.oracle.calls.baseline import Baseline
from sbpcheck.oracle.calls.one_device import Outcome, results_of
from sbpcheck.oracle.calls.trial import Trial
from sbpcheck.oracle.errors import UnjudgeableError
from sbpcheck.oracle.judge.claims import (
    Claims,
    Record,
    about,
    form_faults,
    joined,
    wrong,
    wrong_tensor,
    wrong_values,
)
from sbpcheck.oracle.judge.comparing import Comparison, within_noise
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.noise import Measurement
from sbpcheck.oracle.judge.patterns import find_pattern
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.dtypes import Array, differs, kind_of, precision, same, widen
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.sharding import combine, reduced_groups, unequal_replicas
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

_Pick = Callable[[Array], Array]
_TRULY_ZERO = 2.0**-10  # of the noise


@dataclass(frozen=True, eq=False)
class TrialJudge:
    baseline: Baseline
    trial: Trial
    mesh: Mesh
    fed: Sequence[Sharded]
    out: Sequence[Layout]  # if the call works on local shards, what it claims for its results
    rule: str

    def checks(self, record: Record) -> Iterator[Verdict]:
        """As `verdict_of` takes them. `not_run` stands for a tensor of which nothing can tell."""
        own = self.trial.own
        got, want = len(results_of(record)), len(results_of(own))
        if got != want or any(len(claims) < self.mesh.size for claims in record.values()):
            yield wrong("count", f"rank 0 or another gives {got} results, want {want} on each")
        for key in own:
            if key in record:
                spec = TensorType(own[key].dtype, own[key].shape, self.mesh, None)
                yield from about(key, record[key], spec, self._tensor_checks(key, record[key]))
            else:
                yield wrong("count", f"the ranks give no {self._name(key)}")

    def _name(self, key: str) -> str:
        role, number = key.split()
        if role == "result":
            return "the result" if len(results_of(self.trial.own)) == 1 else key
        label = self.baseline.signature.tensors[int(number)].label
        return f"the gradient of {label}" if role == "gradient" else f"{label} after the call"

    def _tensor_checks(self, key: str, claims: Claims) -> Iterator[Verdict]:
        own, name, (role, number) = self.trial.own[key], self._name(key), key.split()
        want = TensorType(own.dtype, own.shape, self.mesh, None)
        if self.out:  # Plain shards claim nothing, so the caller's word stands for them.
            claimed = want.laid_out(self._claimed_layout(role, int(number)))
            claims = {rank: replace(claim, type=claimed) for rank, claim in claims.items()}
        yield from form_faults(role, name, want, claims, self.rule)

        got = _as_real(joined(claims, want))
        groups = sorted(reduced_groups(got), key=lambda group: min(group[0]))
        held = regions(got.type, self.rule)
        picks: list[_Pick] = [partial(window, region=held[ranks[0]]) for ranks, _ in groups]
        compared = self._compare(key, got, [value for _, value in groups], picks)
        if role == "result" and compared.is_wrong and self._differs_in_signs(key, groups, picks):
            raise UnjudgeableError(f"{name} is not unique: it differs only in signs of its vectors")
        if compared.is_wrong:
            yield self._described(role, name, got, groups, compared)
        for problem in unequal_replicas(got):
            yield wrong_tensor(role, "replicas", f"in {name} ({got.type.layout}), {problem}")
        if compared.tells:
            yield Verdict(Status.PASS, basis=compared.basis)
        else:
            reason = f"{name} is not unique, or is too close to its rounding noise to be told"
            yield Verdict(Status.NOT_RUN, reason, symptom="no power", basis="measured")

    def _differs_in_signs(
        self, key: str, groups: Sequence[tuple[Sequence[int], Array]], picks: Sequence[_Pick]
    ) -> bool:
        own = _pairs(self.trial.own[key])
        if not self.trial.traits.free_signs or kind_of(own.dtype) != "float":
            return False
        right, draws = widen(_pairs(self.trial.right[key])), _of(key, own, self._many)
        sizes = Measurement.of(abs(right), self.trial.narrowest, map(abs, draws), abs(own))
        return not any(
            sizes.shard(pick).rejects(abs(value)).any()
            for (_, value), pick in zip(groups, picks, strict=True)
        )

    def _claimed_layout(self, role: str, number: int) -> Layout:
        if role == "result":
            return self.out[number if len(self.out) > 1 else 0]
        layout = self.fed[number].type.known_layout
        return layout.reduced() if role == "gradient" else layout

    def _compare(
        self, key: str, got: Sharded, values: Sequence[Array], picks: Sequence[_Pick]
    ) -> Comparison:
        own, (role, number) = _pairs(self.trial.own[key]), key.split()
        exact = Reference(got.type, own)
        if self._has_summands(got):
            values = [_alike_if_not_finite(x, p(own)) for x, p in zip(values, picks, strict=True)]
        unequal = [differs(x, pick(own)) for x, pick in zip(values, picks, strict=True)]
        if role == "argument" and _untouched(own, self.trial.inputs.values[int(number)]):
            return Comparison("exact", exact, unequal)
        if not any(mask.any() for mask in unequal):
            rounded = got.type.kind == "float" and not same(own, _pairs(self.trial.right[key]))
            return Comparison("measured" if rounded else "exact", exact, unequal)

        if got.type.kind != "float":  # It is exact, unless floats that are near a tie decide it.
            others = [_pairs(self.trial.right[key]), *_of(key, own, self._many)]
            is_open = np.any([differs(own, other) for other in others], axis=0)
            rejected = [mask & ~pick(is_open) for mask, pick in zip(unequal, picks, strict=True)]
            return Comparison("exact", exact, rejected, tells=False)
        compared = self._by_noise(key, exact, values, picks, self.trial.few_draws)
        if not compared.passes:
            compared = self._by_noise(key, exact, values, picks, self._many)
        if compared.is_wrong and self._is_lost_in_summands(got, compared):
            return replace(compared, rejected=[np.zeros((), bool)], tells=False)
        return compared

    def _is_lost_in_summands(self, got: Sharded, compared: Comparison) -> bool:
        """Whether a tensor's summands are so large that rounding them explains its errors."""
        if not got.type.known_layout.partial_axes():
            return False
        whole = combine(got, self.rule)
        size = Reference.of_input(whole, got, self.rule).as_terms.size
        room = compared.want.error + size * 2.0 ** (1 - precision(self.trial.narrowest))
        return bool(np.all(np.abs(widen(whole) - compared.want.value) <= room))

    def _by_noise(
        self,
        key: str,
        own: Reference,
        values: Sequence[Array],
        picks: Sequence[_Pick],
        draws: Sequence[Outcome],
    ) -> Comparison:
        right = widen(_pairs(self.trial.right[key]))
        whole = Measurement.of(right, self.trial.narrowest, _of(key, own.value, draws), own.value)
        parts = [whole.shard(pick) for pick in picks]
        # A gradient may be nothing but noise where its terms cancel. A result must say something.
        says = whole.is_clearly_not_zero or np.all(np.abs(right) <= _TRULY_ZERO * whole.noise)
        tells = whole.fixed.any() and (says or key.startswith("gradient"))
        return Comparison(
            "measured",
            within_noise(own, whole, picks),
            list(map(Measurement.rejects, parts, values)),
            bool(tells) and all(map(Measurement.tells, parts, values)),
        )

    @cached_property
    def _many(self) -> list[Outcome]:
        return self.trial.many_draws(self.fed, self.rule)

    def _has_summands(self, got: Sharded) -> bool:
        partial_axes = (x.type.known_layout.partial_axes() for x in (got, *self.fed))
        return got.type.kind == "float" and any(partial_axes)

    def _described(
        self,
        role: str,
        name: str,
        got: Sharded,
        groups: Sequence[tuple[Sequence[int], Array]],
        compared: Comparison,
    ) -> Verdict:
        labels = [tensor.label for tensor in self.baseline.signature.tensors]
        sources = list(zip(labels, self.trial.inputs.values, self.fed, strict=True))
        fault = wrong_values(role, name, got, groups, compared, sources, self.rule)
        want, nothing = compared.want, Feed([], [], self.rule)
        pattern = find_pattern(got, want, nothing, [], lambda _: want)
        return replace(fault, details=(*fault.details, *filter(None, [pattern])))


def _of(key: str, own: Array, draws: Sequence[Outcome]) -> list[Array]:
    """A tensor in each draw. Its shape may depend on the values."""
    made = (_pairs(draw[key]) for draw in draws if key in draw)
    return [x for x in made if x.shape == own.shape]


def _untouched(after: Array, before: Array) -> bool:
    return after.shape == before.shape and same(after, before)


def _alike_if_not_finite(got: Array, own: Array) -> Array:
    """Summands of both signs, each times infinity, add up to NaN."""
    return np.where(np.isfinite(widen(got)) | np.isfinite(widen(own)), got, own)


def _pairs(x: Array) -> Array:
    """Complex numbers as a last dimension of their two parts."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _as_real(x: Sharded) -> Sharded:
    if x.type.dtype.kind != "c":
        return x
    real = replace(x.type, dtype=np.empty(0, x.type.dtype).real.dtype, shape=(*x.type.shape, 2))
    return Sharded(real, {rank: _pairs(shard) for rank, shard in x.shards.items()})
