"""Runs programs that show a framework's faults without sbpcheck, each in fresh processes."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import NamedTuple

AFTER_AN_ERROR = 3  # seconds that the other ranks still get


class Fault(NamedTuple):
    program: Callable
    case: str  # of the suite, which fails for this cause
    got: str  # a piece of the faulty answer, so that a mistake in the program does not pass for it
    right: str  # the whole right answer, as `shown` writes it; or "refused"
    processes: int
    mode: str  # in which the case fails, if not in the backend's first
    seconds: float  # to wait for an answer


class Faults(dict):
    """By name. `@faults.add(...)` registers a program."""

    def add(self, case, *, got, right, processes=1, mode="", seconds=60):
        def register(program):
            fault = Fault(program, case, got, right, processes, mode, seconds)
            self[program.__name__.replace("_", "-")] = fault
            return program

        return register

    def main(self, join=lambda rank, size, folder: None):
        """Run the programs that the command line names, or all. Each rank first calls `join`."""
        for name in sys.argv[1:] or self:
            fault = self[name]

            def rank_main(rank, folder, fault=fault):
                join(rank, fault.processes, folder)
                return shown(outcome(fault.program))

            answers = [
                a or "no answer" for a in on_ranks(rank_main, fault.processes, fault.seconds)
            ]
            got = " | ".join(dict.fromkeys(answers))
            refused = fault.right == "refused" and all(map(is_error, answers))
            right = refused or got == fault.right
            word = "absent" if right else "shows" if fault.got in got else "differs"
            print(f"{name} {word}\n  got   {got}\n  right {fault.right}", flush=True)


def outcome(program):
    try:
        return program()
    except Exception as error:
        return f"raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def shown(result):
    """An array as `float32[2, 2] 1 0 2 3`, with its first 16 elements."""
    if not hasattr(result, "dtype"):
        return str(result)
    values = [f"{float(value) + 0:.4g}" for value in result.flatten().tolist()[:16]]
    return " ".join([f"{str(result.dtype).rpartition('.')[2]}{list(result.shape)}", *values])


def is_error(answer):
    return answer.startswith("raised ")


def on_ranks(rank_main, size, seconds):
    """What `rank_main(rank, folder)` returns in each of `size` forks; None if it is still at it."""

    def answer(rank, folder, pipe):
        pipe.send(rank_main(rank, folder))
        time.sleep(seconds)  # A rank that left would turn the others' wait into an error.

    fork = multiprocessing.get_context("fork")
    got, pipes, ranks, patience = [None] * size, {}, [], seconds
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(size):
            ours, theirs = fork.Pipe(duplex=False)
            ranks.append(fork.Process(target=answer, args=(rank, folder, theirs)))
            ranks[-1].start()
            theirs.close()
            pipes[ours] = rank
        while pipes and (ready := wait(pipes, patience)):
            for pipe in ready:
                rank = pipes.pop(pipe)
                try:
                    got[rank] = pipe.recv()
                except EOFError:
                    ranks[rank].join()
                    code = ranks[rank].exitcode
                    got[rank] = f"died of signal {-code}" if code < 0 else f"died with code {code}"
                if got[rank].startswith(("raised ", "died ")):
                    patience = AFTER_AN_ERROR
        for process in ranks:
            process.kill()
            process.join()
    return got
