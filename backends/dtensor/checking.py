"""Any function of torch tensors: on one device, on DTensors, or on each rank's plain shard."""

import numbers
import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.utils import _pytree as pytree

from sbpcheck.backends.arguments import Arguments
from sbpcheck.backends.checking import Attempt, Call, Checking, Database, Layouts
from sbpcheck.backends.dtensor import setups
from sbpcheck.backends.dtensor.binding import bind
from sbpcheck.backends.dtensor.compiling import COMPILERS
from sbpcheck.backends.dtensor.devices import repeatable_kernels, without_cuda
from sbpcheck.backends.dtensor.differentiation import Tracked, is_inexact
from sbpcheck.backends.dtensor.jitter import Jitter
from sbpcheck.backends.dtensor.observing import Observer
from sbpcheck.backends.dtensor.refusals import reason_of_call
from sbpcheck.backends.dtensor.translation import (
    contiguous_strides,
    to_numpy,
    to_placements,
    to_torch,
)
from sbpcheck.backends.protocol import Backend, Reading
from sbpcheck.oracle.calls.one_device import Inputs, Outcome, Traits, named
from sbpcheck.oracle.calls.signature import DATABASE, USER, CallName
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.splits import region_shape, regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

_NO_DERIVATIVE = re.compile(
    "derivative for .* is not (implemented|supported)|no autograd formula|is not differentiable"
    "|must implement either the backward or vjp|automatic differentiation"
    "|call numpy.. on Tensor that requires grad"
)
# Objects of the caller's whose threads did not survive the fork, so that freeing them would hang.
_ORPHANS: list[object] = []


class TorchChecking(Backend[Any], Checking):
    """The part of the adapter that runs calls."""

    framework = "torch"
    call_modes = ("eager",)
    _device: torch.device
    _finished: CallName | None = None  # the call of the last case, if that ran to its end

    @abstractmethod
    def _place_for_call(self, tensor: Sharded, keep_plans: bool) -> DTensor:
        """On a mesh whose axes have the names that users' functions know."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return bind(args, kwargs)

    def survives_fork(self) -> bool:
        """Not once CUDA has started, nor once autograd has a thread for a GPU."""
        with suppress(OSError):
            threads = Path("/proc/self/task").glob("*/comm")
            if any(thread.read_text().startswith("pt_autograd") for thread in threads):
                return False
        return not torch.cuda.is_initialized()  # type: ignore[no-untyped-call]

    def after_fork(self) -> None:
        torch.set_num_threads(1)
        if dist.is_initialized():
            _ORPHANS.append(dict(dist.distributed_c10d._world.pg_map))
            dist.destroy_process_group()

    def load_database(self) -> list[str]:
        with without_cuda():
            from sbpcheck.backends.dtensor.database import OP_DB

        return OP_DB.ops_with_rules()

    def database(self) -> Database:
        with without_cuda():
            from sbpcheck.backends.dtensor.database import OP_DB  # It takes seconds.

        return OP_DB

    def on_one_device(self, call: Call, inputs: Inputs, wanted: Sequence[int]) -> Outcome:
        with (
            repeatable_kernels(self.world),
            Jitter(inputs.jitter) if inputs.jitter else nullcontext(),
        ):
            return self._outcome(call, inputs, wanted)

    def _outcome(self, call: Call, inputs: Inputs, wanted: Sequence[int]) -> Outcome:
        tracked = Tracked([self._plain(x) for x in inputs.values], wanted)
        with torch.enable_grad():
            results = _results(call.arguments.apply(call.reference, tracked.tensors))
        made = {key: _copied(x) for key, x in named(results, tracked.tensors).items()}
        if not wanted:
            return made
        inexact = filter(is_inexact, results)
        pairs = [
            (y, self._plain(cotangent).to(y))
            for y, cotangent in zip(inexact, inputs.cotangents, strict=True)
        ]
        gradients = {
            n: np.zeros_like(inputs.values[n]) if x is None else _copied(x)
            for n, x in tracked.gradients(pairs).items()
        }
        return made | named(gradients=gradients)

    def observe(self, call: Call) -> Traits:
        tensors = [self._plain(x) for x in call.arguments.examples]
        with suppress(Exception), Observer() as observer:  # A plain run reports any error.
            call.arguments.apply(call.reference, tensors)
        floats = tuple(str(dtype).removeprefix("torch.") for dtype in observer.floats)
        return Traits(floats, observer.draws, observer.seeded, observer.factors, observer.bits)

    def on_mesh(
        self, call: Call, layouts: Layouts, attempts: Sequence[Attempt], wanted: Sequence[int]
    ) -> Generator[Mapping[str, Any], None, None]:
        function = self._compiled(call.function)
        if layouts.out:
            mesh = setups.device_mesh(layouts.mesh, self.world.device, setups.NAMED)
            function = partial(function, mesh)
        # Planning takes most of the time, and one function's inner ops meet the same layouts often.
        called, last, self._finished = call.signature.call, self._finished, None
        keep = called == last and called.suite == USER
        placed = [[self._placed(x, layouts, keep) for x in each.inputs] for each in attempts]
        # The database's ops are torch's own, and so must do without this experimental help.
        mixing = nullcontext if called.suite == DATABASE else implicit_replication
        for attempt, inputs in zip(attempts, placed, strict=True):
            tracked = Tracked(inputs, wanted)
            with torch.enable_grad(), mixing(), _handlers_restored():
                results = _results(call.arguments.apply(function, tracked.tensors))
            yield self._readable(named(results, tracked.tensors), layouts.mesh)

            pairs = self._with_cotangents(results, attempt.cotangents, layouts) if wanted else None
            with mixing(), _handlers_restored():
                made = {} if pairs is None else tracked.gradients(pairs)
            gradients = {n: _zeros(inputs[n]) if x is None else x for n, x in made.items()}
            yield self._readable(named(gradients=gradients), layouts.mesh)
        self._finished = called

    def call_refusal(self, error: Exception) -> str | None:
        return reason_of_call(error)

    def lacks_derivative(self, error: Exception) -> bool:
        return bool(_NO_DERIVATIVE.search(str(error)))

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.world.mode not in COMPILERS:
            return function
        torch._dynamo.reset()
        return torch.compile(function, backend=COMPILERS[self.world.mode], dynamic=False)

    def _plain(self, x: Array) -> torch.Tensor:
        return to_torch(np.array(x, order="C"), self._device)

    def _placed(self, x: Sharded, layouts: Layouts, keep_plans: bool) -> Any:
        if layouts.out:
            return self._plain(x.shards[self.world.ranks[0]])
        return self._place_for_call(x, keep_plans)

    def _readable(self, tensors: Mapping[str, torch.Tensor], mesh: Mesh) -> dict[str, Any]:
        def as_replica(x: torch.Tensor) -> Reading:
            shard, rank = _copied(x), self.world.ranks[0]
            spec = TensorType(shard.dtype, shard.shape, mesh, Layout.broadcast(mesh))
            return Reading(Sharded(spec, {rank: shard}, devices={rank: str(self._device)}))

        return {key: x if isinstance(x, DTensor) else as_replica(x) for key, x in tensors.items()}

    def _with_cotangents(
        self, results: Sequence[torch.Tensor], cotangents: Sequence[Array], layouts: Layouts
    ) -> list[tuple[torch.Tensor, torch.Tensor]] | None:
        """Each cotangent is laid out as its result, with B for P."""
        inexact = [(n, y) for n, y in enumerate(results) if is_inexact(y)]
        if len(inexact) != len(cotangents) or len(layouts.out) not in (0, 1, len(results)):
            return None
        pairs, mesh = [], layouts.mesh
        for (n, y), whole in zip(inexact, cotangents, strict=True):
            sharded = isinstance(y, DTensor)
            own = self.read(y).type.layout if sharded else None
            layout = layouts.claimed(n) if layouts.out else own
            layout = layout.reduced() if layout and y.ndim == whole.ndim else Layout.broadcast(mesh)
            spec = TensorType(whole.dtype, whole.shape, mesh, layout)
            region = regions(spec, self.split_rule)[self.world.ranks[0]]
            if tuple(y.shape) != (whole.shape if sharded else region_shape(region)):
                return None
            cotangent = self._plain(window(whole, region)).to(y.device, y.dtype)
            if isinstance(y, DTensor):
                cotangent = DTensor.from_local(
                    cotangent,
                    y.device_mesh,
                    to_placements(layout, mesh, whole.shape),
                    run_check=False,
                    shape=y.shape,
                    stride=contiguous_strides(whole.shape),
                )
            pairs.append((y, cotangent))
        return pairs


def _results(returned: object) -> list[torch.Tensor]:
    """Its tensors and numbers, in order."""
    return [
        x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x))
        for x in pytree.tree_leaves(_unpacked(returned))
        if isinstance(x, torch.Tensor | numbers.Number)
    ]


def _unpacked(returned: object) -> object:
    return vars(returned) if hasattr(returned, "__dataclass_fields__") else returned


def _copied(x: torch.Tensor) -> Array:
    dense = x if x.layout == torch.strided else x.detach().to_dense()
    return np.array(to_numpy(dense), order="C")


def _zeros(like: torch.Tensor) -> torch.Tensor:
    return torch.zeros(like.shape, dtype=like.dtype)


@contextmanager
def _handlers_restored() -> Iterator[None]:
    """`loss_parallel()` leaves its handlers to the next case if the code inside it raises."""
    handlers = DTensor._op_dispatcher._custom_op_handlers
    before = dict(handlers)
    try:
        yield
    except Exception:
        handlers.clear()
        handlers.update(before)
        raise
