"""A worker process: it runs cases through the adapter and sends back raw shards."""

import inspect
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sbpcheck.backends import Backend, UnsupportedError
from sbpcheck.backends.protocol import Reading
from sbpcheck.oracle import Layout, Mesh, Sharded
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.randomness import Probe, first_seed
from sbpcheck.oracle.limits import benchmark_sizes
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Shape
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.messages import Batch, Finished, Job, PackedTensor, Raised, Started
from sbpcheck.ranks.readings import AdapterError, check_count, pack_reading
from sbpcheck.ranks.routines import BackendEngine, Records, load, train
from sbpcheck.ranks.timing import Timer, time_program

_FILLER = 0x55  # The byte between the elements of a strided input.
_MESSAGE_LINES = 5
_PLAIN = (np.ndarray, np.generic, Sharded, list, tuple, dict, str, int, float)


def serve(backend: Backend[Any], runner: Channel, barrier: Barrier, log: Path) -> None:
    try:
        backend.start()
        ops = backend.ops()
    except Exception as error:
        ops = {}
        runner.send(Raised("error", summary(error), location(error)))
    else:
        runner.send(Started())
    meet = partial(barrier.wait, leader=0 in backend.world.ranks)
    while isinstance(batch := runner.receive(), Batch):
        os.truncate(log, 0)  # so that its last words are of this batch
        with benchmark_sizes():  # The runner has held the cases to their limit.
            executions = [Execution(backend, ops, job) for job in batch.jobs]
        timer = partial(time_program, batch.timing, meet) if batch.timing else None
        for execution in executions:
            meet()
            began = time.perf_counter()
            reply = execution.reply(timer)
            reply.seconds = time.perf_counter() - began
            runner.send(reply)
            if isinstance(reply, Raised) and reply.kind != "refusal":
                break  # The runner will stop these ranks.


def summary(error: BaseException) -> str:
    """An exception in one line."""
    first = _line(error)
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def _line(words: object) -> str:
    """The first line, cut short, and with nothing that UTF-8 cannot hold."""
    return str(words).strip().partition("\n")[0][:500].encode(errors="backslashreplace").decode()


def location(error: BaseException) -> str:
    """Where an exception was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{'/'.join(Path(frame.filename).parts[-3:])}:{frame.lineno}, in {frame.name}"


class Execution:
    """One run of one case."""

    def __init__(
        self, backend: Backend[Any], ops: Mapping[str, Callable[..., Any]], job: Job
    ) -> None:
        self._backend, self._ops, self._case = backend, ops, parse_id(job.case)
        self._steps_done = 0
        self._natives: tuple[type, ...] = ()  # the types that `place` gave
        self._counts, self._records = job.counts, list[dict[str, PackedTensor]]()
        self._first_seed = first_seed(job.case)
        self._fed = []
        for spec, packed, strides in zip(
            self._case.fed_types, job.shards, job.strides, strict=True
        ):
            shards = {rank: _in_memory(shard.unpack(), strides) for rank, shard in packed.items()}
            self._fed.append(Sharded(spec, shards, strides))

    def reply(self, timer: Timer | None = None) -> Finished | Raised:
        try:
            return self._run(timer)
        except AdapterError as error:
            return Raised("adapter", str(error))
        except Exception as error:
            if isinstance(error, NameError) and _raised_by(self._backend, error):
                return Raised("adapter", summary(error), location(error))
            try:
                declared = isinstance(error, UnsupportedError)
                reason = error if declared else self._backend.refusal(error)
            except Exception as second:
                return Raised("adapter", f"refusal raised {summary(second)}", location(second))
            if reason:
                return Raised(
                    "refusal", _line(reason), steps_done=self._steps_done, declared=declared
                )
            lines = [_line(line) for line in str(error).splitlines() if line.strip()]
            more = lines[1:_MESSAGE_LINES]
            more += [f"in step {len(self._records) + 1}"] * bool(self._case.training)
            return Raised("error", summary(error), location(error), self._steps_done, more=more)

    def _run(self, timer: Timer | None) -> Finished:
        backend, case, timed = self._backend, self._case, None
        probes = self._probe() if case.sources else {}
        with self._before_any_step():
            fed = [backend.place(tensor) for tensor in self._fed]
        if any(native is None for native in fed):
            raise AdapterError("place returned None, not a tensor")
        self._natives = tuple(map(type, fed))
        if case.routine:
            for record in self._routine(fed):
                self._records.append({name: self._read(x) for name, x in record.items()})
            return Finished([], [], [], records=self._records)
        if case.drawn:
            self._seed(0)
        if case.grad:
            wanted = [case.inputs.index(number) for number in case.differentiated]
            both = backend.backward(self._program, fed[:-1], wanted, fed[-1])
            outputs, gradients = check_count(both, 2, "backward", "lists")
            check_count(gradients, len(wanted), "backward", "gradients")
            leaves = [fed[position] for position in wanted]
            gradients = [*gradients, *case.updates(leaves, gradients, self._apply)]
        elif timer:
            (outputs, timed), gradients = timer(backend, self._program, list(fed)), []
        else:
            outputs, gradients = backend.forward(self._program, list(fed)), []
        check_count(outputs, len(case.outputs), "backward" if case.grad else "forward", "outputs")
        outputs, gradients, fed = (
            list(map(self._read, each)) for each in (outputs, gradients, fed)
        )
        return Finished(outputs, gradients, fed, probes, timed=timed)

    def _routine(self, fed: Sequence[Any]) -> Records:
        backend, case = self._backend, self._case
        if case.loader:
            return load(backend, case, case.loader)
        assert case.training is not None
        if any(field.drawn for field in case.training.fields):
            backend.seed(self._first_seed, False)
        engine = BackendEngine(self._apply, backend.forward, backend.backward, backend.detach)
        return train(backend, case, case.training, engine, fed, self._counts)

    def _seed(self, offset: int) -> None:
        """Seed what the case draws from. The global seed stays as it is for a generator's draws."""
        steps = (self._case.values[n] for n in self._case.drawn)
        kinds = {isinstance(step, Step) and "generator" in step.keywords for step in steps}
        with self._before_any_step():
            for generator in sorted(kinds):
                self._backend.seed(self._first_seed + 2 * offset + generator, generator)

    @contextmanager
    def _before_any_step(self) -> Iterator[None]:
        """What is raised here must not pass for a step's refusal."""
        self._steps_done = -1
        yield
        self._steps_done = 0

    def _probe(self) -> dict[Probe, list[PackedTensor]]:
        """Run the random steps alone, under each of the seedings that their properties compare."""
        sources, found = self._case.sources, dict[Probe, list[PackedTensor]]()
        seedings: dict[Probe, int | None] = {"first": 0, "next": None, "again": 0, "other_seed": 1}
        if self._backend.conventions.layout_invariant_rng:
            seedings["whole"] = 0
        for probe, offset in seedings.items():
            if offset is not None:
                self._seed(offset)
            steps = [step.replicated() if probe == "whole" else step for step in sources]
            drawn = self._backend.forward(partial(self._draw, steps), [])
            found[probe] = list(
                map(self._read, check_count(drawn, len(steps), "forward", "outputs"))
            )
        return found

    def _draw(self, steps: Sequence[Step], _inputs: Sequence[Any]) -> list[Any]:
        drawn = []
        for step, original in zip(steps, self._case.sources, strict=True):
            self._steps_done = self._case.steps.index(original)
            drawn.append(self._call(step.op, [], step.keywords))
        return drawn

    def _apply(self, op: str, *operands: Any, **arguments: Any) -> Any:
        return self._call(op, list(operands), arguments)

    def _program(self, inputs: Sequence[Any]) -> list[Any]:
        self._steps_done = 0
        return self._case.run(inputs, self._step)

    def _step(self, step: Step, operands: list[Any]) -> Any:
        result = self._call(step.op, operands, step.keywords)
        if step.results > 1:
            check_count(result, step.results, step.op, "results")
        self._steps_done += 1
        return result

    def _call(self, op: str, operands: list[Any], arguments: dict[str, Any]) -> Any:
        if not isinstance(self._ops, Mapping):
            raise AdapterError(f"ops returned {type(self._ops).__name__}, not a mapping")
        if op not in self._ops:
            raise UnsupportedError(f"the adapter has no {op}")
        if not callable(self._ops[op]):
            raise AdapterError(f"ops has {type(self._ops[op]).__name__} for {op}, not a function")
        for name in arguments:
            if not _takes(self._ops[op], 0, name):
                raise UnsupportedError(f"the adapter's {op} does not take {name}=")
        if OPS[op].counts and not _takes(self._ops[op], len(operands), *arguments):
            raise UnsupportedError(f"the adapter's {op} does not take {len(operands)} operands")
        result = self._ops[op](*operands, **arguments)
        if result is None:
            raise AdapterError(f"{op} returned None, not a tensor")
        return result

    def _read(self, native: Any) -> PackedTensor:
        world = self._backend.world
        reading = pack_reading(self._reading(native), world, indirect=False)
        if isinstance(reading, Mesh):
            whole = self._call("cast", [native], {"to": Layout.broadcast(reading)})
            reading = pack_reading(self._reading(whole), world, indirect=True)
        if isinstance(reading, Mesh):
            raise AdapterError("read gave no layout for the result of a cast to B")
        return reading

    def _reading(self, native: Any) -> object:
        """A framework's late errors come out of `read` too, but not as these."""
        if isinstance(native, Reading):
            return native.tensor
        try:
            return self._backend.read(native)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if isinstance(native, _PLAIN) and self._natives and type(native) not in self._natives:
                raise AdapterError(
                    f"read was given {type(native).__name__}, where place gives "
                    f"{self._natives[0].__name__}: an op returned no tensor"
                ) from None
            if isinstance(error, KeyError) and _raised_by(self._backend, error):
                raise AdapterError(f"read raised {summary(error)} at {location(error)}") from None
            raise


def _raised_by(backend: Backend[Any], error: Exception) -> bool:
    """Whether a line of the adapter's own module raised it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__name__") == type(backend).__module__)


@lru_cache(maxsize=1024)
def _takes(function: Callable[..., Any], operands: int, *names: str) -> bool:
    try:
        inspect.signature(function).bind_partial(*[None] * operands, **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _in_memory(shard: Array, strides: Shape | None) -> Array:
    """A writable copy, whose dimensions lie in memory in the order and spacing of `strides`."""
    if not strides:
        return shard.copy()
    order, gap = sorted(range(shard.ndim), key=lambda dim: -strides[dim]), min(strides)
    slots = np.empty([*(shard.shape[dim] for dim in order), gap], shard.dtype)
    slots.view(np.uint8)[...] = True if shard.dtype == bool else _FILLER
    # The last slot, so that a gap also gives the first element an offset.
    view = slots[..., -1].transpose(np.argsort(order))
    view[...] = shard
    return view
