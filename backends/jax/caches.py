"""Clearing JAX's caches in time. It keeps all that it compiles, in memory and in memory maps."""

import jax

_COMPILED = "/jax/core/compile/backend_compile_duration"
_MOST_COMPILATIONS = 40  # A compiled primitive takes over 1 MB.


class Caches:
    """It counts compilations and does not read the memory, so that every run clears alike."""

    def __init__(self) -> None:
        self._compilations = 0
        jax.monitoring.register_event_duration_secs_listener(self._note)

    def _note(self, event: str, duration_secs: float, **_: str | int) -> None:
        self._compilations += event == _COMPILED

    def clear_if_full(self) -> bool:
        if is_full := self._compilations > _MOST_COMPILATIONS:
            self._compilations = 0
            jax.clear_caches()  # type: ignore[no-untyped-call, unused-ignore]
        return is_full
