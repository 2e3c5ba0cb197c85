"""The verdict on a parallel model, and the first place at which it is wrong."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np
from msgspec import structs

from sbpcheck.oracle.judge.comparing import MANY_DRAWS
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models import symptoms
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.baseline import Key, ModelBaseline, randomness
from sbpcheck.oracle.models.forward import FirstWrong, Traced, first_wrong_output
from sbpcheck.oracle.models.holdings import Holdings
from sbpcheck.oracle.models.labels import narrowest
from sbpcheck.oracle.models.parts import Compared, Part
from sbpcheck.oracle.models.placement import locate
from sbpcheck.oracle.models.regions import name_elements
from sbpcheck.oracle.models.tasks import (
    Held,
    Hold,
    Seen,
    StoppedError,
    Tensors,
    Trained,
    Worlds,
    unsupported,
)
from sbpcheck.oracle.tensors.dtypes import dtype_name, from_numpy_name, kind_of, same
from sbpcheck.oracle.tensors.mesh import name_ranks

_EARLY_DRAWS = (0, 2, 4, 8)  # Most right models pass on one of these.
_DATA_AXIS = re.compile("dp|data|batch|shard|replic", re.IGNORECASE)
_SUBJECTS = {
    "loss": "the loss",
    "buffer": "the buffer {}",
    "gradient": "the gradient of {}",
    "weight": "{} after the optimizer's step",
}


def judge_model(worlds: Worlds, mesh: NamedMesh, seed: int) -> Verdict:
    with np.errstate(all="ignore"):
        return _Judge(worlds, mesh, seed).verdict()


class _Judge:
    def __init__(self, worlds: Worlds, mesh: NamedMesh, seed: int) -> None:
        self._worlds, self._mesh, self._seed = worlds, mesh, seed
        self._baseline = ModelBaseline(worlds, mesh, seed)
        start = self._baseline.task.start
        self._ranks = self._run()
        placement = locate(start, [run.held for run in self._ranks], self._hold)
        if self._baseline.built.parameters and not placement.pieces:
            raise unsupported(
                "no parameter of the parallel model has values of the module that parallelize was "
                "given; have it shard or copy that module's weights"
            )
        self._baseline.narrow(placement.dtype)
        self._holdings = Holdings(self._baseline, mesh, self._ranks, placement)
        self._notes: dict[str, None] = {}
        self._skip_unused_copies()

    def verdict(self) -> Verdict:
        """It comes from the run without hooks. The run with them says only where, and in what."""
        keys = self._pending(list(self._keys()), _EARLY_DRAWS)
        seen = self._watch(keys[0].step) if keys else []
        self._baseline.narrow(narrowest(from_numpy_name(x) for each in seen for x in each.floats))
        if keys := self._pending(keys, (_EARLY_DRAWS[-1], MANY_DRAWS)):
            return self._failure(keys, seen)
        return self._lost_elements() or self._passed()

    def _run(self, **changes: object) -> list[Trained]:
        task = structs.replace(self._baseline.task, parallel=True, **changes)
        return self._worlds.on_ranks(self._mesh.size, task, Trained)

    def _hold(self, values: Tensors) -> list[Held]:
        try:
            return self._worlds.on_ranks(
                self._mesh.size, Hold(values, self._mesh, self._seed), Held
            )
        except StoppedError as error:
            cause = f"parallelize fails on labelled weights, which say where each went: {error}"
            raise unsupported(cause, "labels") from None

    def _skip_unused_copies(self) -> None:
        """A pipeline's ranks may each keep all modules. Other values in those change nothing."""
        if not (idle := self._holdings.idle_copies()):
            return
        ranks = range(self._mesh.size)
        spoiled = self._run(spoil={r: [name for rank, name in idle if rank == r] for r in ranks})
        if all(map(_has_same_results, self._ranks, spoiled)):
            self._holdings.unused = idle

    def _watch(self, step: int) -> list[Seen]:
        """By rank. The outputs are left out if the hooks have changed the loss."""
        try:
            runs = self._run(watch=True, trace=step)
        except StoppedError:
            return []
        seen, self._traced_step = [run.seen for run in runs if run.seen], step
        key = Key(step, "loss")
        hooked = replace(self._holdings, ranks=runs).parts(key)
        for part, plain in zip(hooked, self._holdings.parts(key), strict=False):
            whole = self._baseline.measure(key)
            if whole.rejects(whole.right + part.values - plain.values).any():
                return [structs.replace(each, outputs=[]) for each in seen]
        return seen

    def _keys(self) -> Iterator[Key]:
        """Forward before backward, and the gradients in the order in which they are made."""
        baseline = self._baseline
        names = [x for x, y in baseline.built.parameters.items() if kind_of(y.dtype) == "float"]
        turns: dict[str, int] = {}
        for name in baseline.seen.backward:
            turns.setdefault(name.rpartition(".")[0], len(turns))
        names.sort(key=lambda name: turns.get(name.rpartition(".")[0], len(turns)))
        for step in range(len(self._ranks[0].steps)):
            yield Key(step, "loss")
            # Wrappers differ in whose buffers the next step of a listed batch starts from.
            if not (step and baseline.built.listed_batches):
                yield from (x for x in baseline.own if (x.step, x.kind) == (step, "buffer"))
            yield from (Key(step, "gradient", name) for name in names)
            yield from (key for name in names if (key := Key(step, "weight", name)) in baseline.own)

    def _compared(self, key: Key) -> Compared:
        own = self._baseline.own.get(key)
        shape = (self._baseline.built.parameters[key.name] if own is None else own).shape
        return Compared(self._holdings.parts(key), shape, self._baseline.measure(key))

    def _pending(self, keys: list[Key], draws: Sequence[int]) -> list[Key]:
        """From the first that passes with none of these numbers of draws."""
        for count in draws:
            if keys:
                self._baseline.draw(count, keys)
                keys = list(dropwhile(self._passes, keys))
        return keys

    def _passes(self, key: Key) -> bool:
        compared = self._compared(key)
        if compared.wrong and key.kind == "buffer" and self._is_synchronized(key):
            self._notes[f"{key.name} is not judged, as the ranks share it between batches"] = None
            return True
        return compared.tells and not compared.wrong

    def _is_synchronized(self, key: Key) -> bool:
        """Whether all data ranks agree on a buffer that each listed batch gives other values."""
        own, batches = (
            self._baseline.own,
            range(self._mesh.data_size(self._baseline.built.data_axes)),
        )
        if not self._baseline.built.listed_batches or len(batches) == 1:
            return False
        parts = [x for n in batches for x in self._holdings.parts(key._replace(batch=n))]
        changes = not same(own[key], self._baseline.task.start[key.name])
        return changes and not symptoms.replicas_differ(replace(self._compared(key), parts=parts))

    def _failure(self, keys: list[Key], seen: list[Seen]) -> Verdict:
        for subject, each in [
            ("the model", self._baseline.seen),
            *(("the parallel model", x) for x in seen),
        ]:
            if each.random is not None:
                raise randomness(each.random, subject)
        wrong = (key for key in keys if self._compared(key).wrong and not self._passes(key))
        if (key := next(wrong, None)) is None:
            raise unsupported(
                f"{_subject(keys[0])} is too close to its rounding noise to be told; "
                "use a wider dtype or a larger batch",
                "no power",
            )
        if seen and key.step != self._traced_step:
            seen = self._watch(key.step)
        fault, first = self._wrong_tensor(key), self._first_wrong_output(key.step, seen)
        # In 16 bits, the loss may be within its noise after a fault. Its replicas still differ.
        losses = {part.values.item() for part in self._losses_by_replica(key.step)}
        if first and (first.spreads or key.kind == "loss" or len(losses) > 1):
            fault = self._wrong_output(first, fault)
        elif key.kind == "loss" and (odd := next(self._holdings.misplaced_weights(), None)):
            fault = replace(fault, details=(*fault.details, odd[1]), where=odd[0])
        steps = len(self._ranks[0].steps)
        when = f"in step {key.step + 1} of {steps}, " * (steps > 1)
        return replace(fault, reason=when + fault.reason)

    def _first_wrong_output(self, step: int, seen: list[Seen]) -> FirstWrong | None:
        if not seen or not all(each.outputs for each in seen):
            return None
        pieces, names = self._holdings.placement.pieces, self._holdings.module_names
        held = [frozenset(x.tensor for x in pieces if x.rank == rank) for rank in range(len(seen))]
        ranks = list(map(Traced, (each.outputs[0] for each in seen), names, held))
        try:
            return first_wrong_output(self._baseline, step, self._mesh, ranks)
        except StoppedError:
            return None

    def _wrong_tensor(self, key: Key) -> Verdict:
        compared, before = self._compared(key), None
        if key.kind == "loss":
            compared = replace(compared, parts=self._losses_by_replica(key.step))
        if key.kind == "weight":
            start = self._baseline.task.start[key.name]
            before = self._baseline.right.get(key._replace(step=key.step - 1), start)
        kind, words = symptoms.symptom(compared, self._mesh, before)
        ranks = name_ranks({part.rank for part in compared.wrong})
        if key.kind == "loss":
            reason = "the loss is wrong" + f": {words}" * (kind != "values")
        else:
            reason = f"{_subject(key)} is wrong on {ranks}: {words}"
        details = list(symptoms.examples(compared))
        if key.kind == "loss" and self._mesh.data_size(self._baseline.built.data_axes) > 1:
            details.append("a rank stands for the mean of its data ranks")
            details += ["loss must be a mean over its batch, and no sum"] * ("too small" in words)
        if kind != "replicas" and symptoms.replicas_differ(compared):
            details.append("replicas differ")
        return _wrong(reason, details, f"{key.kind} {kind}", key.name)

    def _losses_by_replica(self, step: int) -> list[Part]:
        """The mean over the data ranks, for each position on the other axes."""
        losses, parts = self._holdings.losses(step), []
        for group in self._mesh.grid.groups(self._mesh.axes(self._baseline.built.data_axes)):
            if own := [float(losses[rank]) for rank in group if rank in losses]:
                parts.append(Part(group[0], "", slice(None), np.mean(own).reshape(1)))
        return parts

    def _wrong_output(self, first: FirstWrong, later: Verdict) -> Verdict:
        inside = self._baseline.built.modules[first.module]
        odd = [words for name, words in self._holdings.misplaced_weights() if name in inside]
        subject = f"the output of {first.module or 'the model'}"
        reason = f"{subject} is wrong: {'; '.join([*odd[:1], first.words])}"
        details = [*first.details, *self._holdings.describe_weights(first.suspects)]
        details += [x for _, x in self._holdings.misplaced_weights() if x not in odd][:1]
        details += [f"after that, {later.reason}", *later.details[:1]]
        return _wrong(reason, details, "output", first.module)

    def _lost_elements(self) -> Verdict | None:
        """Training would never change them, though the batch may not show that."""
        for name in self._baseline.built.parameters:
            if not (missing := self._holdings.missing(name)).any():
                continue
            if Key(0, "gradient", name) not in self._baseline.own:
                continue
            if others := self._holdings.placement.transformed:
                raise unsupported(
                    f"the gradient of {name} cannot be found, as parallelize does more than copy, "
                    f"cast or scale the weights that it puts in {others[0][1]}",
                    "labels",
                )
            reason = f"no rank has {name_elements(missing)} of {name} among its parameters"
            return _wrong(reason, [], "lost elements", name)
        return None

    def _passed(self) -> Verdict:
        baseline = self._baseline
        made = (key for key in baseline.own if key.kind in ("loss", "gradient"))
        if not any(
            self._holdings.parts(x) and baseline.measure(x).is_clearly_not_zero for x in made
        ):
            raise unsupported("neither the loss nor any gradient is clearly not zero", "no power")
        return Verdict(Status.PASS, details=(*self._notes, *self._caveats()), basis="measured")

    def _caveats(self) -> Iterator[str]:
        """What a pass does not vouch for."""
        baseline, start = self._baseline, self._baseline.task.start
        if baseline.dtype != baseline.own_dtype:
            name = dtype_name(baseline.dtype)
            yield f"the parallel model rounds to {name}, and is held to the noise of that"
        if not self._holdings.losses(0):
            yield "step gave no loss on any rank, so the loss is not judged"
        weights = [key for key in baseline.own if key.kind == "weight"]
        moved = (baseline.measure(x).rejects(start[x.name].ravel()).any() for x in weights[::-1])
        if weights and not any(moved):
            yield "the optimizer moves no weight beyond its noise; raise its learning rate"
        for axis, size in zip(self._mesh.names, self._mesh.shape, strict=True):
            if size > 1 and _DATA_AXIS.search(axis) and axis not in baseline.built.data_axes:
                yield f"all ranks along {axis} got the same data, as data_axes does not name it"


def _subject(key: Key) -> str:
    return _SUBJECTS[key.kind].format(key.name)


def _wrong(reason: str, details: list[str], symptom: str, where: str) -> Verdict:
    return Verdict(Status.WRONG, reason, tuple(details), symptom, basis="measured", where=where)


def _has_same_results(a: Trained, b: Trained) -> bool:
    return all(
        (x.loss is None or (y.loss is not None and same(x.loss, y.loss)))
        and x.gradients.keys() == y.gradients.keys()
        and all(same(gradient, y.gradients[name]) for name, gradient in x.gradients.items())
        for x, y in zip(a.steps, b.steps, strict=True)
    )
