"""torch's own op database, `op_db`, with the in-place variants and the foreach ops."""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.testing._internal import common_methods_invocations as lists
from torch.utils import _pytree as pytree

from sbpcheck.backends.checking import Call, Database
from sbpcheck.backends.dtensor.binding import bind
from sbpcheck.backends.dtensor.devices import without_cuda
from sbpcheck.oracle.calls.signature import DATABASE, CallName, Signature
from sbpcheck.oracle.errors import InputError

_FOREACH = ("unary", "binary", "pointwise", "reduce", "other")
_DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool, torch.complex64)
# What no rule can notice, as one device gives the same result each time.
_NOT_JUDGED = {
    "its result is memory that nothing has written to": (
        "empty_like new_empty new_empty_strided resize_ resize_as_"
    ),
    "it reads a tensor's storage, and the storage of a shard is another": (
        "as_strided as_strided_ as_strided.partial_views as_strided_.partial_views "
        "as_strided_copy as_strided_scatter"
    ),
}
_FORWARD_ONLY = ("_batch_norm_with_update",)  # DTensor takes minutes to plan one backward pass.


@dataclass(frozen=True)
class _Entry:
    info: Any  # an OpInfo
    listed_in: str
    in_place: bool = False

    @property
    def name(self) -> str:
        base = self.info.name + "_" * self.in_place
        return ".".join(filter(None, [base, self.info.variant_test_name]))

    @property
    def attribute(self) -> str:
        return "inplace_variant" if self.in_place else "op" if self.info.op else "method_variant"

    @property
    def function(self) -> Callable[..., Any]:
        found: Callable[..., Any] = getattr(self.info, self.attribute)
        return found

    def sample_inputs(self) -> list[Any]:
        info = self.info
        dtype = next((x for x in _DTYPES if x in info.supported_dtypes("cpu")), None)
        few = {"num_input_tensors": [2]} if info.name.startswith("_foreach") else {}
        torch.default_generator.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        with warnings.catch_warnings(), without_cuda():
            warnings.simplefilter("ignore")
            # `sample_inputs` would walk the stack for each sample, which takes ten times as long.
            return list(info.sample_inputs_func(info, "cpu", dtype, False, **few)) if dtype else []


def _entries() -> Iterator[_Entry]:
    for listed_in in ["op_db", *(f"foreach_{kind}_op_db" for kind in _FOREACH)]:
        for info in getattr(lists, listed_in):
            yield _Entry(info, listed_in)
            if info.inplace_variant:
                yield _Entry(info, listed_in, in_place=True)


class _OpDatabase(Database):
    def __init__(self) -> None:
        self._entries = {entry.name: entry for entry in _entries()}
        self._reached: set[str] = set()
        self._samples = lru_cache(maxsize=64)(self._make_samples)
        self._watch_dispatch()

    def names(self) -> list[str]:
        return list(self._entries)

    def samples(self, name: str) -> Sequence[Call]:
        return self._samples(name)

    def _make_samples(self, name: str) -> list[Call]:
        entry = self._entries[name]
        made = [_call(entry, n, sample) for n, sample in enumerate(entry.sample_inputs())]
        return made or [_left_out(entry, 0, "it has no samples for a CPU")]

    def ops_with_rules(self) -> list[str]:
        dispatcher = DTensor._op_dispatcher
        tables = ("op_to_rules", "op_strategy_funcs", "op_single_dim_strategy_funcs")
        ops = [op for name in tables for op in getattr(dispatcher.sharding_propagator, name, ())]
        return sorted({_name(op) for op in [*ops, *dispatcher._custom_op_handlers] if _runs(op)})

    def reached(self) -> list[str]:
        reached, self._reached = sorted(self._reached), set()
        return reached

    def _watch_dispatch(self) -> None:
        """Each case starts with no plans, so each of its ops passes through one of these."""
        dispatcher = DTensor._op_dispatcher
        propagator: Any = dispatcher.sharding_propagator

        def watched(plan: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(plan)
            def planning(schema: Any) -> Any:
                self._note(schema.op, (schema.args_schema, schema.kwargs_schema))
                return plan(schema)

            return planning

        def handled(handler: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(handler)
            def handling(op: Any, args: Any, kwargs: Any) -> Any:
                self._note(op, (args, kwargs))
                return handler(op, args, kwargs)

            return handling

        plan = watched(propagator.propagate_op_sharding_non_cached)
        propagator.propagate_op_sharding_non_cached = plan
        propagator.propagate_op_sharding = type(propagator.propagate_op_sharding)(plan)
        handlers: Any = dispatcher._custom_op_handlers
        handlers.update({op: handled(handler) for op, handler in handlers.items()})

    def _note(self, op: Any, arguments: object) -> None:
        tensors = (x for x in pytree.tree_leaves(arguments) if isinstance(x, DTensor | DTensorSpec))
        if any(not placement.is_replicate() for x in tensors for placement in x.placements):
            self._reached.add(_name(op))


def _name(op: Any) -> str:
    return str(op.overloadpacket).removeprefix("aten.")


def _runs(op: Any) -> bool:
    """Whether it has a kernel for a CPU. Any other op is taken apart before DTensor sees it."""
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and any(
        torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys
    )


def _call(entry: _Entry, number: int, sample: Any) -> Call:
    for reason, names in _NOT_JUDGED.items():
        if entry.name in names.split():
            return _left_out(entry, number, reason)
    if torch.cuda.is_initialized() and _names_a_device(sample):  # type: ignore[no-untyped-call]
        return _left_out(entry, number, "it asks for its result on the CPU")
    if entry.in_place and not _can_run_in_place(entry, sample):
        return _left_out(entry, number, "its result does not fit in its first argument")
    try:
        arguments = bind((sample.input, *sample.args), sample.kwargs)
    except InputError as error:
        return _left_out(entry, number, error.cause)
    if not arguments.tensors:
        return _left_out(entry, number, "it takes no tensor")
    signature = Signature(
        CallName(DATABASE, entry.name, number),
        arguments.parameters(entry.function),
        grad=entry.info.supports_autograd
        and not entry.in_place
        and entry.name not in _FORWARD_ONLY,
        form=arguments.form,
    )
    found_by = {"entry": (entry.listed_in, entry.info.full_name, entry.attribute)}
    return Call(signature, entry.function, entry.function, arguments, "torch", found_by)


def _names_a_device(sample: Any) -> bool:
    given = (*sample.args, *sample.kwargs.values())
    return any(isinstance(x, str | torch.device) and str(x) == "cpu" for x in given)


def _can_run_in_place(entry: _Entry, sample: Any) -> bool:
    """The samples are written for the op that returns a new tensor."""
    first = pytree.tree_map_only(torch.Tensor, torch.clone, sample.input)
    try:
        entry.function(first, *sample.args, **sample.kwargs)
    except (RuntimeError, TypeError):
        return False
    return True


def _left_out(entry: _Entry, number: int, reason: str) -> Call:
    signature = Signature(CallName(DATABASE, entry.name, number), unsupported=reason)
    return Call(signature, entry.function, entry.function, bind((), {}), "torch")


OP_DB = _OpDatabase()
