"""The checks that users have named in this process, or in the one that it was forked from."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Sequence
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from sbpcheck.backends.checking import Call, Checking
from sbpcheck.backends.frameworks import MODEL_BACKEND
from sbpcheck.backends.models import ModelCall, ModelChecking
from sbpcheck.oracle.calls.signature import DATABASE, LIBRARY, CallName
from sbpcheck.oracle.errors import InputError

C = TypeVar("C", Call, ModelCall)
UserCall: TypeAlias = Call | ModelCall
REGISTERED: dict[str, UserCall] = {}
AS_WRITTEN: dict[str, "partial[Any]"] = {}  # each checker with the arguments that it was given


def find_call(backend: Checking, called: CallName) -> Call:
    """Raises `InputError` if there is none. It imports nothing that the name names."""
    if called.suite != DATABASE:
        return _registered(backend, called.name, Call, "check")
    database = backend.database()
    if called.name not in database.names():
        raise InputError(f"{backend.framework}'s op database has no {called.name!r}; list its ids")
    samples = database.samples(called.name)
    if called.sample is None or called.sample >= len(samples):
        raise InputError(f"{called} has {len(samples)} samples; use a sample= below that")
    return samples[called.sample]


def find_model(backend: Checking, called: CallName) -> ModelCall:
    """As `find_call`."""
    if called.suite != LIBRARY:
        return _registered(backend, called.name, ModelCall, "model or checkpoint")
    if called.name not in library_of(backend).library_types():
        raise InputError(f"{LIBRARY} has no type {called.name!r} with a plan; list its ids")
    return library_of(backend).library_model(called.name)


def library_of(backend: Checking) -> ModelChecking:
    if not isinstance(backend, ModelChecking):
        raise InputError(f"the suite {LIBRARY} has torch models; give --backend {MODEL_BACKEND}")
    return backend


def _registered(backend: Checking, name: str, kind: type[C], noun: str) -> C:
    if isinstance(call := REGISTERED.get(name), kind) and call.framework == backend.framework:
        return call
    raise InputError(
        f"no {noun} of {backend.framework} is registered as {name!r}; "
        "give --import with the module that registers it"
    )


def pack(backend: Checking, call: UserCall) -> bytes:
    """For the runner's own child processes, where they cannot be forks of this one."""
    import cloudpickle  # Only this path needs it.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            own = backend.reduce_for_pickle(value)
            return super().reducer_override(value) if own is NotImplemented else own

    homes = {sys.modules.get(getattr(f, "__module__", "")) for f in call.functions}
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
    call: UserCall = pickle.loads(packed)
    REGISTERED[call.signature.call.name] = call


def _is_installed(module: ModuleType) -> bool:
    homes = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return (getattr(module, "__file__", None) or homes[0]).startswith(homes)


def _is_importable(module: ModuleType) -> bool:
    """Whether another process can import it, and would not run into this very call by that."""
    top = module.__name__.partition(".")[0]
    under_way = getattr(module.__spec__, "_initializing", False)
    return not under_way and bool(PathFinder.find_spec(top))
