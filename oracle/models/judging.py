"""The verdict on a parallel model, and the first place at which it is wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np
from msgspec import structs

from sbpcheck.oracle.judge.comparing import MANY_DRAWS
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models import reporting, symptoms
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.baseline import Key, ModelBaseline, randomness
from sbpcheck.oracle.models.forward import FirstWrong, Traced, first_wrong_output
from sbpcheck.oracle.models.holdings import Holdings
from sbpcheck.oracle.models.labels import narrowest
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
    weights_ignored,
)
from sbpcheck.oracle.tensors.dtypes import from_numpy_name, kind_of, same

_EARLY_DRAWS = (0, 2, 4, 8)  # Most right models pass on one of these.


def judge_model(worlds: Worlds, mesh: NamedMesh, seed: int) -> Verdict:
    with np.errstate(all="ignore"):
        judge = _Judge(worlds, mesh, seed)
        return reporting.with_modules(judge.verdict(), judge.modules)


class _Judge:
    def __init__(self, worlds: Worlds, mesh: NamedMesh, seed: int) -> None:
        self._worlds, self._mesh, self._seed = worlds, mesh, seed
        self._baseline = ModelBaseline(worlds, mesh, seed)
        self.modules, start = self._baseline.built.modules, self._baseline.task.start
        self._ranks = self._run()
        placement = locate(start, [run.held for run in self._ranks], self._hold)
        if self._baseline.built.parameters and not placement.pieces:
            raise weights_ignored()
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
        """A pipeline's ranks may each keep all modules, and run only some."""
        if idle := self._holdings.idle_parameters():  # Other values in those change nothing.
            spoil = {r: [name for rank, name in idle if rank == r] for r in range(self._mesh.size)}
            if all(map(_has_same_results, self._ranks, self._run(spoil=spoil))):
                self._holdings.unused |= idle
        if (idle := self._holdings.idle_buffers()) and (seen := self._watch(0)):
            called = [{x.module for batch in each.outputs for x in batch} for each in seen]
            self._holdings.unused |= {
                (rank, name)
                for rank, name in idle
                if called[rank] and name.rpartition(".")[0] not in called[rank]
            }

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
            buffers = [key for key in baseline.own if (key.step, key.kind) == (step, "buffer")]
            if baseline.built.listed_batches:
                # Wrappers differ in whose buffers the next step starts from, and one device has
                # one cache for all batches.
                buffers = [x for x in buffers if not step and x.name not in baseline.built.unsaved]
            yield from buffers
            yield from (Key(step, "gradient", name) for name in names)
            yield from (key for name in names if (key := Key(step, "weight", name)) in baseline.own)

    def _pending(self, keys: list[Key], draws: Sequence[int]) -> list[Key]:
        """From the first that passes with none of these numbers of draws."""
        for count in draws:
            if keys:
                self._baseline.draw(count, keys)
                keys = list(dropwhile(self._passes, keys))
        return keys

    def _passes(self, key: Key) -> bool:
        compared = self._holdings.compared(key)
        if compared.wrong and key.kind == "buffer" and self._is_synchronized(key):
            self._notes[f"{key.name} is not judged, as the ranks share it between batches"] = None
            return True
        return compared.tells and not compared.wrong

    def _is_synchronized(self, key: Key) -> bool:
        """Whether all data ranks change a buffer alike, though each listed batch would not."""
        holdings, start = self._holdings, self._baseline.task.start[key.name]
        if not self._baseline.built.listed_batches or holdings.data_size == 1:
            return False
        parts = [
            x for n in range(holdings.data_size) for x in holdings.parts(key._replace(batch=n))
        ]
        return not (
            same(self._baseline.own[key], start)
            or all(same(part.values, start.ravel()[part.index]) for part in parts)
            or symptoms.replicas_differ(replace(holdings.compared(key), parts=parts))
        )

    def _failure(self, keys: list[Key], seen: list[Seen]) -> Verdict:
        if (module := self._baseline.seen.random) is not None:
            raise randomness(module, "the model")
        for module in (each.random for each in seen if each.random is not None):
            raise randomness(module, "the parallel model")
        wrong = (
            key for key in keys if self._holdings.compared(key).wrong and not self._passes(key)
        )
        if (key := next(wrong, None)) is None:
            raise unsupported(
                f"{reporting.subject(keys[0])} is too close to its rounding noise to be told; "
                "use a wider dtype or a larger batch",
                "no power",
            )
        if seen and key.step != self._traced_step:
            seen = self._watch(key.step)
        fault = reporting.wrong_tensor(self._holdings, key)
        first = self._first_wrong_output(key.step, seen)
        # In 16 bits, the loss may be within its noise after a fault. Its replicas still differ.
        losses = {part.values.item() for part in self._holdings.losses_by_replica(key.step)}
        if first and (first.spreads or key.kind == "loss" or len(losses) > 1):
            fault = reporting.wrong_output(self._holdings, first, fault)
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
            return reporting.wrong(reason, [], "lost elements", name)
        return None

    def _passed(self) -> Verdict:
        baseline = self._baseline
        made = (key for key in baseline.own if key.kind in ("loss", "gradient"))
        if not any(
            self._holdings.parts(x) and baseline.measure(x).is_clearly_not_zero for x in made
        ):
            raise unsupported("neither the loss nor any gradient is clearly not zero", "no power")
        notes = (*self._notes, *reporting.caveats(self._holdings))
        return Verdict(Status.PASS, details=notes, basis="measured")


def _has_same_results(a: Trained, b: Trained) -> bool:
    return all(
        (x.loss is None or (y.loss is not None and same(x.loss, y.loss)))
        and x.gradients.keys() == y.gradients.keys()
        and all(same(gradient, y.gradients[name]) for name, gradient in x.gradients.items())
        for x, y in zip(a.steps, b.steps, strict=True)
    )
