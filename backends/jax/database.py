"""JAX's own op database: the test harnesses of its primitives."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

from sbpcheck.backends.checking import Call, Database
from sbpcheck.backends.jax.binding import bind
from sbpcheck.backends.jax.one_device import with_x64
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.calls.signature import DATABASE, CallName, Signature
from sbpcheck.oracle.errors import InputError

# Most harnesses differ only in their dtype. The first of these that a form has stands for it.
_DTYPES = ("float32", "int32", "uint32", "bool")
_SIZES = re.compile(r"b?float\d+\w*?(?=_|$)|u?int\d+|complex\d+|bool|[\d_]+")
_MOST_ELEMENTS = 2**18
_NO_IDENTITY = "its initial value is no identity, and XLA may add that any number of times"


class _Harnesses(Database):
    def __init__(self) -> None:
        self._groups = defaultdict(list)
        for harness in sorted(test_harnesses.all_harnesses, key=lambda harness: harness.name):
            if harness.filter("cpu"):  # on any device, so that each sample keeps its number
                self._groups[harness.group_name].append(harness)
        self._samples = lru_cache(maxsize=8)(self._make_samples)

    def names(self) -> list[str]:
        return sorted(self._groups)

    def samples(self, name: str) -> Sequence[Call]:
        return self._samples(name)

    def _make_samples(self, name: str) -> list[Call]:
        return [
            _call(CallName(DATABASE, name, n), x) for n, x in enumerate(chosen(self._groups[name]))
        ]


def chosen(harnesses: Sequence[Any]) -> list[Any]:
    by_form = defaultdict(list)
    for harness in harnesses:
        by_form[_form(harness)].append(harness)
    best = {form: min(map(_rank, alike)) for form, alike in by_form.items()}
    return [harness for harness in harnesses if _rank(harness) == best[_form(harness)]]


def _form(harness: Any) -> str:
    return _SIZES.sub("", harness.name)


def _rank(harness: Any) -> int:
    name = np.dtype(harness.dtype).name if harness.dtype is not None else ""
    return _DTYPES.index(name) if name in _DTYPES else len(_DTYPES)


def _call(called: CallName, harness: Any) -> Call:
    reason, arguments = "it takes no array", bind((), {})
    try:
        with with_x64(False):
            given = harness.dyn_args_maker(np.random.RandomState(0))
            given = jax.tree.map(_in_32_bits, given)
        arguments = bind(given, {}, (jax.Array, np.ndarray, np.generic))
    except InputError as error:
        reason = error.cause
    if sum(x.size for x in arguments.examples) > _MOST_ELEMENTS:
        reason, arguments = f"it has more than {_MOST_ELEMENTS:,} elements", bind((), {})
    if jax.default_backend() != "cpu" and not harness.filter(jax.default_backend()):
        reason, arguments = "JAX does not have it on GPUs", bind((), {})
    if harness.group_name == "reduce" and "add_scalar" in harness.name:
        reason, arguments = _NO_IDENTITY, bind((), {})
    signature = Signature(
        called,
        arguments.parameters(harness.dyn_fun),
        form=f"harness={_form(harness)}",
        unsupported="" if arguments.tensors else reason,
    )
    function = _add_any(harness.dyn_fun) if harness.group_name == "add_any" else harness.dyn_fun
    return Call(signature, function, harness.dyn_fun, arguments, "jax", {"harness": harness.name})


def _add_any(add: Callable[..., Any]) -> Callable[..., Any]:
    """This private op refuses by a bare assertion, which elsewhere is a sign of a fault."""

    def checked(x: Any, y: Any) -> Any:
        if jax.typeof(x) != jax.typeof(y):
            raise UnsupportedError("add_any takes operands of the same sharding")
        return add(x, y)

    return checked


def _in_32_bits(x: Any) -> Any:
    is_array = isinstance(x, np.ndarray | np.generic)
    return x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) if is_array else x


HARNESSES = _Harnesses()
