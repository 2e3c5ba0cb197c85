"""Calling an adapter for a case, so that the adapter's mistakes are not blamed on the framework."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sbpcheck.backends import Backend, Loading, Program, UnsupportedError
from sbpcheck.backends.checking import Attempt, Checking, Layouts
from sbpcheck.backends.protocol import Reading
from sbpcheck.backends.user_calls import find_call
from sbpcheck.oracle import Layout, Mesh, Sharded, TensorType
from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.judge.randomness import first_seed
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Shape
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.progress import Trainer
from sbpcheck.ranks.exceptions import location, raised_by, summary
from sbpcheck.ranks.messages import Job, PackedTensor, Timed
from sbpcheck.ranks.readings import AdapterError, check_count, pack_reading
from sbpcheck.ranks.timing import Timer

_FILLER = 0x55  # The byte between the elements of a strided input.
_PLAIN = (np.ndarray, np.generic, Sharded, list, tuple, dict, str, int, float)


@dataclass(frozen=True)
class _Engine:
    """What the training loop needs, from an adapter."""

    apply: Callable[..., Any]
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    detach: Callable[[Any], Any]


class CheckedRank:
    """The `Rank` that one case runs on. With a `timer`, its forward pass is timed."""

    def __init__(
        self,
        backend: Backend[Any],
        ops: Mapping[str, Callable[..., Any]],
        job: Job,
        fed_types: Sequence[TensorType],
        timer: Timer | None,
    ) -> None:
        self._backend, self._ops, self._timer = backend, ops, timer
        self.conventions, self.folder = backend.conventions, backend.world.folder
        self.shared: Sequence[Array] = [array.unpack() for array in job.shared]
        self.steps_done = 0
        self.until_the_end = ExitStack()  # of the case
        self.timed: Timed | None = None
        self._natives: tuple[type, ...] = ()  # the types that `place` gave
        self._first_seed = first_seed(job.case)
        self._fed = []
        for spec, packed, strides in zip(fed_types, job.shards, job.strides, strict=True):
            shards = {rank: _in_memory(shard.unpack(), strides) for rank, shard in packed.items()}
            self._fed.append(Sharded(spec, shards, strides))

    def set_up(self, setup: str) -> None:
        if setup and setup not in self._backend.setups:
            raise UnsupportedError(f"the adapter has no setup={setup}")
        if setup:
            with self._before_any_step():
                self.until_the_end.enter_context(self._backend.set_up(setup))

    def place_inputs(self) -> list[Any]:
        with self._before_any_step():
            fed = [self._backend.place(tensor) for tensor in self._fed]
        if any(native is None for native in fed):
            raise AdapterError("place returned None, not a tensor")
        self._natives = tuple(map(type, fed))
        return fed

    def seed(self, offset: int, generator: bool) -> None:
        with self._before_any_step():
            self._backend.seed(self._first_seed + 2 * offset + generator, generator)

    def apply(self, op: str, *operands: Any, **arguments: Any) -> Any:
        return self._call(op, list(operands), arguments)

    def run_step(self, step: Step, operands: list[Any]) -> Any:
        result = self._call(step.op, operands, step.keywords)
        if step.results > 1:
            check_count(result, step.results, step.op, "results")
        self.steps_done += 1
        return result

    def forward(self, program: Program[Any], inputs: Sequence[Any], outputs: int) -> Sequence[Any]:
        if self._timer:
            made, self.timed = self._timer(self._backend, program, inputs)
        else:
            made = self._backend.forward(program, inputs)
        return check_count(made, outputs, "forward", "outputs")

    def backward(
        self,
        program: Program[Any],
        inputs: Sequence[Any],
        wanted: Sequence[int],
        cotangent: Any,
        outputs: int,
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        both = self._backend.backward(program, inputs, wanted, cotangent)
        made, gradients = check_count(both, 2, "backward", "lists")
        check_count(gradients, len(wanted), "backward", "gradients")
        return check_count(made, outputs, "backward", "outputs"), gradients

    def trainer(self, training: Training, variables: Mapping[str, Any], one: Any) -> Trainer[Any]:
        backend = self._backend
        engine = _Engine(self.apply, backend.forward, backend.backward, backend.detach)
        return backend.trainer(training, engine, variables, one)

    def token_batches(self, prefix: Path, loading: Loading) -> Iterator[Any]:
        batches = iter(self._backend.token_batches(prefix, loading))

        def next_batch(step: int) -> Any:
            if (batch := next(batches, None)) is None:
                raise AdapterError(f"token_batches gave no batch for step {step}")
            return batch

        return map(next_batch, range(loading.start, loading.steps))

    def run_call(
        self,
        called: CallName,
        out: Sequence[Layout],
        wanted: Sequence[int],
        cotangents: Sequence[Sequence[Array]],
    ) -> Iterator[Mapping[str, Any]]:
        backend, count = self._backend, len(self._fed) // len(cotangents)
        assert isinstance(backend, Checking)  # or the case would have had no baseline
        attempts = [
            Attempt(self._fed[n * count : (n + 1) * count], own) for n, own in enumerate(cotangents)
        ]
        call, layouts = find_call(backend, called), Layouts(self._fed[0].type.mesh, out)
        passes = self.until_the_end.enter_context(
            closing(backend.on_mesh(call, layouts, attempts, wanted))
        )
        stage = ""
        try:
            for number, tensors in enumerate(passes):
                yield tensors
                stage = "" if number % 2 else "backward: "
                self.steps_done = int(bool(wanted))
        except Exception as error:
            if reason := backend.call_refusal(error):
                raise UnsupportedError(stage + reason) from error
            raise

    @contextmanager
    def _before_any_step(self) -> Iterator[None]:
        """What is raised here must not pass for a step's refusal."""
        self.steps_done = -1
        yield
        self.steps_done = 0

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

    def read(self, native: Any) -> PackedTensor:
        world, indirect = self._backend.world, isinstance(native, Reading) and native.indirect
        reading = pack_reading(self._reading(native), world, indirect)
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
            if isinstance(error, KeyError) and raised_by(self._backend, error):
                raise AdapterError(f"read raised {summary(error)} at {location(error)}") from None
            raise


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
