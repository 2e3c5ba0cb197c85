"""`sbpcheck.register` and `sbpcheck.registered`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from sbpcheck.api.calls import make_call
from sbpcheck.api.functions import check
from sbpcheck.api.model_calls import make_checkpoint_call, make_model_call
from sbpcheck.api.models import check_checkpoint, check_model
from sbpcheck.api.report import Report
from sbpcheck.backends.user_calls import AS_WRITTEN, REGISTERED
from sbpcheck.oracle import InputError

# Each takes those arguments of its checker that it names.
_MAKERS: dict[Callable[..., Any], Callable[..., Any]] = {
    check: make_call,
    check_model: make_model_call,
    check_checkpoint: make_checkpoint_call,
}


def register(name: str, checker: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """Name a check, so that `sbpcheck run --import MODULE` runs it as the cases `user/NAME/...`.

    `checker` is `sbpcheck.check`, `check_model` or `check_checkpoint`, and the rest is what it
    takes. Nothing runs now. The run's own `--device` and `--timeout` hold for it.
    """
    if not any(checker is each for each in _MAKERS):
        raise InputError(
            "the second argument of register must be sbpcheck.check itself, or check_model or "
            "check_checkpoint"
        )
    if options.setdefault("name", name) != name:
        raise InputError(f"name is both {name!r} and {options['name']!r}; drop name=")
    bound, make = inspect.signature(checker).bind(*args, **options), _MAKERS[checker]
    bound.apply_defaults()
    made = make(*map(bound.arguments.get, inspect.signature(make).parameters))
    if name in REGISTERED:
        raise InputError(f"name {name!r} is registered twice; give each check a name of its own")
    REGISTERED[name] = made[-1] if checker is check else made
    AS_WRITTEN[name] = partial(checker, *args, **options)


def registered(name: str) -> "partial[Report]":
    """The check of that name, as its checker with the arguments that `register` was given."""
    if name not in AS_WRITTEN:
        raise InputError(f"no check is registered as {name!r}; import the module that registers it")
    return AS_WRITTEN[name]
