"""`--jobs`: how many sets of ranks run side by side."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.ranks.session import Session

AUTO = "auto"
_MOST_JOBS = 64
_MOST_BY_ITSELF = 8  # One process judges them all, and cannot keep up with more.
_CASES_FOR_A_JOB = 300  # Fewer take less time than importing a framework once more.
_BYTES_FOR_A_JOB, _BYTES_FOR_A_PROCESS = 2**30, 2**28
_CGROUP = Path("/sys/fs/cgroup")


def parse_jobs(text: str) -> int | None:
    """None for `auto`."""
    if (word := text.strip().lower()) == AUTO:
        return None
    with suppress(ValueError):
        if 1 <= int(word) <= _MOST_JOBS:
            return int(word)
    raise InputError(f"--jobs is {text}; use {AUTO}, or 1 to {_MOST_JOBS}")


def jobs_here(cases: Sequence[Case], session: Session) -> int:
    """Each rank takes memory on its GPU, so shared GPUs get no more than a job each."""
    per_rank, gpus = session.ranks.backend.process_per_rank, session.ranks.hardware.gpus
    jobs = automatic_jobs(cases, per_rank, usable_cores(), usable_memory())
    return min(jobs, len(gpus) or jobs)


def automatic_jobs(cases: Sequence[Case], process_per_rank: bool, cores: int, memory: int) -> int:
    """Most cases have two to four ranks, and they wait for each other for part of the time."""
    processes = max(case.world_size for case in cases) if process_per_rank else 1
    by_cores = min(cores, max(2, cores // 2)) if process_per_rank else cores
    by_memory = memory // (_BYTES_FOR_A_JOB + processes * _BYTES_FOR_A_PROCESS)
    return max(1, min(by_cores, by_memory, len(cases) // _CASES_FOR_A_JOB, _MOST_BY_ITSELF))


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """A container may see all of its host's cores, and have a quota of fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # "max" is no limit.
        quota, period = map(int, (cgroup / "cpu.max").read_text().split())
        cores = min(cores or 1, quota // period)
    return cores or 1


def usable_memory(cgroup: Path = _CGROUP) -> int:
    """In bytes."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        memory = min(memory, int((cgroup / "memory.max").read_text()))
    return memory
