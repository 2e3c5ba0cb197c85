"""The values of `setup=` that JAX has a setting for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from sbpcheck.backends.protocol import UnsupportedError

# Each turns one option away from its default. JAX's caches have the option in their keys.
OPTIONS = {"planner": "jax_use_shardy_partitioner"}


def setting(setup: str) -> tuple[str, bool]:
    """The option that a setup changes, and its new value."""
    if setup not in OPTIONS:
        raise UnsupportedError(f"the adapter has no setup={setup}")
    if not hasattr(jax.config, option := OPTIONS[setup]):
        raise UnsupportedError(f"this version of JAX has no option {option}")
    return option, not getattr(jax.config, option)


@contextmanager
def set_up(setup: str) -> Iterator[None]:
    config: Any = jax.config
    option, value = setting(setup)
    config.update(option, value)
    try:
        yield
    finally:
        config.update(option, not value)
