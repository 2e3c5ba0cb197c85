"""`sbpcheck.register`."""

import inspect
from collections.abc import Callable
from typing import Any

from sbpcheck.api.calls import make_call
from sbpcheck.api.functions import check
from sbpcheck.backends.user_calls import REGISTERED
from sbpcheck.oracle import InputError


def register(name: str, checker: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """Name a check, so that `sbpcheck run --import MODULE` runs it as the cases `user/NAME/...`.

    `checker` is `sbpcheck.check`, and the rest is what it takes. Nothing runs now. The run's own
    `--device` and `--timeout` hold for it.
    """
    if checker is not check:
        raise InputError("the second argument of register must be sbpcheck.check itself")
    if options.setdefault("name", name) != name:
        raise InputError(f"name is both {name!r} and {options['name']!r}; drop name=")
    bound = inspect.signature(check).bind(*args, **options)
    bound.apply_defaults()
    *_, call = make_call(*map(bound.arguments.get, inspect.signature(make_call).parameters))  # type: ignore[arg-type]
    if name in REGISTERED:
        raise InputError(f"name {name!r} is registered twice; give each check a name of its own")
    REGISTERED[name] = call
