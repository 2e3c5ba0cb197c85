"""The checks that users have named in this process, or in the one that it was forked from."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from sbpcheck.backends.checking import Call, Checking
from sbpcheck.oracle.calls.signature import DATABASE, CallName
from sbpcheck.oracle.errors import InputError

REGISTERED: dict[str, Call] = {}


def find_call(backend: Checking, called: CallName) -> Call:
    """Raises `InputError` if there is none. It imports nothing that the name names."""
    if called.suite != DATABASE:
        if (call := REGISTERED.get(called.name)) and call.framework == backend.framework:
            return call
        raise InputError(
            f"no check of {backend.framework} is registered as {called.name!r}; "
            "give --import with the module that registers it"
        )
    database = backend.database()
    if called.name not in database.names():
        raise InputError(f"{backend.framework}'s op database has no {called.name!r}; list its ids")
    samples = database.samples(called.name)
    if called.sample is None or called.sample >= len(samples):
        raise InputError(f"{called} has {len(samples)} samples; use a sample= below that")
    return samples[called.sample]


def pack(backend: Checking, call: Call) -> bytes:
    """For the runner's own child processes, where they cannot be forks of this one."""
    import cloudpickle  # Only this path needs it.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            own = backend.reduce_for_pickle(value)
            return super().reducer_override(value) if own is NotImplemented else own

    homes = {sys.modules.get(getattr(f, "__module__", "")) for f in (call.function, call.reference)}
    own = [module for module in homes if module and not _is_installed(module)]
    by_value = [x for x in own if not (backend.must_import(x) and _is_importable(x))]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(packed := io.BytesIO()).dump(call)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"fn cannot be sent to the ranks ({error}); make that object inside fn"
        ) from None
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()


def unpack(packed: bytes, path: Sequence[str]) -> None:
    """`path` is the caller's `sys.path`."""
    sys.path[:] = path
    call: Call = pickle.loads(packed)
    REGISTERED[call.signature.call.name] = call


def _is_installed(module: ModuleType) -> bool:
    homes = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return (getattr(module, "__file__", None) or homes[0]).startswith(homes)


def _is_importable(module: ModuleType) -> bool:
    """Whether another process can import it, and would not run into this very call by that."""
    top = module.__name__.partition(".")[0]
    under_way = getattr(module.__spec__, "_initializing", False)
    return not under_way and bool(PathFinder.find_spec(top))
