"""The verdict on a checkpoint: save labels, load them over other values, and compare exactly."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.baseline import build
from sbpcheck.oracle.models.labels import Labels, floats, narrowest
from sbpcheck.oracle.models.loaded import Loaded, describe
from sbpcheck.oracle.models.naming import module_names, tensor_name
from sbpcheck.oracle.models.regions import mask_of, name_elements
from sbpcheck.oracle.models.reporting import with_modules
from sbpcheck.oracle.models.tasks import (
    Action,
    Held,
    Hold,
    Inspect,
    StoppedError,
    Tensors,
    Worlds,
    state_factor,
    weights_ignored,
)
from sbpcheck.oracle.tensors.dtypes import Array, differs, kind_of, precision, same


@dataclass(frozen=True)
class _Pass:
    """One digit of the labels, by rank of `dst`."""

    wanted: list[Held]  # what `parallelize` makes of the saved values
    loaded: list[Held]


def judge_checkpoint(worlds: Worlds, src: NamedMesh, dst: NamedMesh | None, seed: int) -> Verdict:
    with np.errstate(all="ignore"):
        judge = _Judge(worlds, src, dst, seed)
        return with_modules(judge.verdict(), judge.modules)


class _Judge:
    def __init__(self, worlds: Worlds, src: NamedMesh, dst: NamedMesh | None, seed: int) -> None:
        self._worlds, self._src, self._dst, self._seed = worlds, src, dst, seed
        self._built = built = build(worlds, seed, max(src.size, dst.size if dst else 1))
        self.modules, tensors = built.modules, built.parameters | built.buffers
        self._saved = {name: x for name, x in tensors.items() if name not in built.unsaved}
        self._dtype = narrowest(x.dtype for x in self._saved.values())
        self._labels = Labels(floats(self._saved), precision(self._dtype) - 1)

    def verdict(self) -> Verdict:
        passes: list[_Pass] = []
        while len(passes) < self._labels.passes:
            with self._worlds.folder() as folder:
                values = self._values(len(passes))
                saving = self._hold(values, self._src, "save", folder)
                wanted = self._hold(values, self._dst)
                if self._narrowed([*saving, *wanted]):
                    passes = []
                    continue
                others = {name: _other(x) for name, x in values.items()}
                try:
                    loaded = self._hold(others, self._dst, "load", folder)
                except StoppedError as error:
                    return self._unloadable(error.verdict)
            passes.append(_Pass(wanted, loaded))
        tensors = [x for rank in range(len(passes[0].wanted)) for x in self._tensors(passes, rank)]
        return (
            describe(tensors, self._labels) or self._side_effect(passes[0]) or self._held(tensors)
        )

    def _values(self, digit: int) -> Tensors:
        """Whole numbers keep their values, which may be indices, unless all of those are 0."""
        whole = {name: x for name, x in self._saved.items() if kind_of(x.dtype) in ("int", "bool")}
        counters = {
            name: (1 + np.arange(x.size) % 100).astype(x.dtype).reshape(x.shape)
            for name, x in whole.items()
            if not x.any()
        }
        return whole | counters | self._labels.values(digit)

    def _hold(
        self, values: Tensors, mesh: NamedMesh | None, then: Action = "nothing", folder: str = ""
    ) -> list[Held]:
        task = Hold(values, mesh, self._seed, then, folder)
        return self._worlds.on_ranks(mesh.size if mesh else 1, task, Held)

    def _narrowed(self, ranks: Sequence[Held]) -> bool:
        """If `parallelize` casts the weights, the labels must fit that dtype."""
        dtype = narrowest([self._dtype, *(x.dtype for r in ranks for x in r.parameters.values())])
        if dtype == self._dtype:
            return False
        self._dtype, self._labels = dtype, replace(self._labels, fraction_bits=precision(dtype) - 1)
        return True

    def _tensors(self, passes: Sequence[_Pass], rank: int) -> Iterator[Loaded]:
        wanted, loaded = ([getattr(x, side)[rank] for x in passes] for side in ("wanted", "loaded"))
        names = module_names(wanted[0], (), self._built.modules)
        for local, x in wanted[0].tensors.items():
            want = [each.tensors[local] for each in wanted]
            before = [each.before.tensors.get(local) for each in loaded]
            if any(y is None or y.shape != x.shape for y in before):
                continue
            counts = _following(want, before)
            got = [each.tensors.get(local) for each in loaded]
            own = Loaded(rank, tensor_name(local, names) or local, "", counts, want, before, got)
            yield own
            for position, key in enumerate(sorted(wanted[0].state.get(local, {}))):
                want = [each.state[local][key] for each in wanted]
                got = [each.state.get(local, {}).get(key) for each in loaded]
                alike = want[0].shape == x.shape and kind_of(want[0].dtype) == "float"
                yield replace(
                    own,
                    state=key,
                    counts=counts if alike else np.ones(want[0].size, bool),
                    want=want,
                    before=[None] * len(want),
                    got=got,
                    factor=state_factor(position),
                    of=own,
                )

    def _side_effect(self, first: _Pass) -> Verdict | None:
        """As of `load_state_dict(assign=True)`, or of `to_empty` before the load."""
        for rank, after in enumerate(first.loaded):
            before, names = after.before, module_names(after, (), self._built.modules)
            assert before
            for local in (local for local in after.parameters if local not in before.parameters):
                name = tensor_name(local, names) or local
                return _wrong(f"on rank {rank}, the load unties {name}", "untied", name)
            for local, x in before.buffers.items():
                name, now = tensor_name(local, names) or "", after.buffers.get(local, x)
                if name in self._built.unsaved and now.shape == x.shape and not same(now, x):
                    reason = f"on rank {rank}, the load changes {name}, which no checkpoint holds"
                    return _wrong(reason, "unsaved buffer", name)
        return None

    def _held(self, tensors: Sequence[Loaded]) -> Verdict:
        """All that was compared is right. But what no rank of `dst` holds was not."""
        if not any(x.counts.any() for x in tensors):
            raise weights_ignored()
        weights = [x for x in tensors if not x.state and kind_of(x.want[0].dtype) == "float"]
        numbers, notes = [x.numbers(self._labels) for x in weights], []
        transformed = any(
            (x.counts & (y == 0)).any() for x, y in zip(weights, numbers, strict=True)
        )
        for name, missing in self._missing(numbers):
            if transformed and missing.all():
                continue
            if name in self._built.parameters:
                reason = f"{name_elements(missing)} of {name} is lost: no rank of dst holds it"
                return _wrong(reason, "lost", name)
            notes.append(f"{name} is not judged, as parallelize does not keep its values")
        return Verdict(Status.PASS, details=tuple(notes), basis="exact")

    def _missing(self, numbers: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        held: dict[str, list[slice | Array]] = {}
        for name, _, index in (each for own in numbers for each in self._labels.split(own)):
            held.setdefault(name, []).append(index)
        for name, x in self._labels.tensors.items():
            if (missing := ~mask_of(x.shape, *held.get(name, []))).any():
                yield name, missing

    def _unloadable(self, failure: Verdict) -> Verdict:
        """The load may fail because the save has already lost something."""
        with suppress(StoppedError):
            passes = [floats(self._saved_whole(digit)) for digit in range(self._labels.passes)]
            numbers = [self._labels.numbers([x[key] for x in passes]) for key in passes[0]]
            for name, missing in self._missing(numbers):
                if not missing.all():
                    reason = f"{name_elements(missing)} of {name} never reached the checkpoint"
                    details = (f"they are lost, and loading fails: {failure.reason}",)
                    return replace(_wrong(reason, "lost", name), details=details)
        named = [name for name in self._saved if name in failure.reason]
        return replace(failure, where=max(named, key=len, default=""))

    def _saved_whole(self, digit: int) -> Tensors:
        with self._worlds.folder() as folder:
            self._hold(self._values(digit), self._src, "save", folder)
            return self._worlds.alone(Inspect(folder), Held).parameters


def _wrong(reason: str, symptom: str, where: str) -> Verdict:
    return Verdict(Status.WRONG, reason, symptom=symptom, basis="exact", where=where)


def _following(want: Sequence[Array], before: Sequence[Array]) -> Array:
    """The elements that follow the weights. Padding does not, and may even be garbage."""
    changed = np.any(list(map(differs, want, before)), axis=0).ravel()
    pairs = zip(want, before, strict=True)
    copied = changed & ~np.any([differs(_other(x), y) for x, y in pairs], axis=0).ravel()
    return np.asarray(copied if copied.any() else changed)


def _other(x: Array) -> Array:
    """No label is negative."""
    kind = kind_of(x.dtype)
    return np.asarray(-x if kind == "float" else ~x if kind == "bool" else x + 1, x.dtype)
