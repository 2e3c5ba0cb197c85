"""Timing a program inside its ranks."""

import gc
import time
from collections.abc import Callable, Sequence
from typing import Any

from sbpcheck.backends import Backend, Program
from sbpcheck.ranks.messages import Timed, Timing

Timer = Callable[[Backend[Any], Program[Any], Sequence[Any]], tuple[list[Any], Timed]]


def time_program(
    timing: Timing,
    meet: Callable[[], None],
    backend: Backend[Any],
    program: Program[Any],
    inputs: Sequence[Any],
) -> tuple[list[Any], Timed]:
    """The outputs of the last call, and what the calls took. `meet` waits for every worker."""
    again, outputs = backend.repeatable(program, inputs), list[Any]()

    def call() -> None:
        outputs[:] = again()
        backend.synchronize(outputs)

    raw = backend.raw_collective(inputs[0], *timing.raw) if timing.raw else None
    calls = [call, raw] if raw else [call]
    for _ in range(max(timing.warmups, 1)):
        for each in calls:
            each()
    # In turns, so that a slow spell of the machine falls on both.
    samples = [[_sample(each, timing.calls, meet) for each in calls] for _ in range(timing.samples)]
    timed = Timed([turn[0] for turn in samples], [turn[1] for turn in samples if raw])

    meet()
    if first := backend.bytes_sent():
        meet()  # A count may take in the barrier's own bytes, so this one shows how many they are.
        before, _ = backend.bytes_sent() or first
        call()
        meet()  # A send may outlast the call that began it.
        after, timed.counted_by = backend.bytes_sent() or first
        # Ranks differ in what they write at a barrier, so only the sum over all of them is right.
        timed.bytes_sent = after - before - (before - first[0])
    return outputs, timed


def _sample(call: Callable[[], object], calls: int, meet: Callable[[], None]) -> float:
    """The seconds for one call, from several in a row."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        meet()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - began
        meet()
    finally:
        if collecting:
            gc.enable()
    return seconds / calls
