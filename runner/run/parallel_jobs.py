"""Several sessions side by side, each in a thread, with their results as one stream."""

import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import groupby, islice

from sbpcheck.oracle.cases.case import Case
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult
from sbpcheck.run.order import Work
from sbpcheck.run.stopping import EarlyStop

_SHORTEST_PIECE = 16
_MOST_PIECES_OF_A_JOB = 32  # besides those that other ranks make necessary
_GATHER_SECONDS = 0.05
_GRACE_SECONDS = 2.0  # for the cases in progress, when a run is cut short


def pieces_of(work: Work, jobs: int) -> Iterator[tuple[list[Case], str]]:
    """Each needs one set of ranks. For several jobs they get shorter, so that all end together."""
    left, shortest = len(work), max(_SHORTEST_PIECE, len(work) // (jobs * _MOST_PIECES_OF_A_JOB))
    for (mode, _), items in groupby(work, key=lambda item: (item[1], item[0].world_size)):
        cases = (case for case, _ in items)
        while piece := list(islice(cases, max(shortest, left // (2 * jobs)) if jobs > 1 else None)):
            left -= len(piece)
            yield piece, mode


def run_side_by_side(
    sessions: Sequence[Session], work: Work, mark: Callable[[CaseResult], None], stop: EarlyStop
) -> Generator[list[tuple[int, CaseResult]], None, None]:
    """Results, a few at a time, each after its piece's number. Closing this cancels the rest.

    A job that is free takes the next piece, on fresh ranks. So timing decides which job runs a
    case, but not what its ranks have run before.
    """
    pieces, noting = deque(enumerate(pieces_of(work, len(sessions)))), threading.Lock()
    finished: queue.SimpleQueue[tuple[int, CaseResult] | BaseException] = queue.SimpleQueue()
    loaded: set[Session] = set()
    ended: set[Session] = set()

    def run_pieces(session: Session) -> None:
        while True:
            with noting:
                if not pieces or stop.reached:
                    return None
                number, (cases, mode) = pieces.popleft()
            session.ranks.stop()
            for result in session.run_all(cases, mode):
                if session.ranks.cancelled:
                    return None
                with noting:
                    mark(result)
                    stop.note(result)
                finished.put((number, result))
                if stop.reached:
                    return session.ranks.stop()

    def job(session: Session) -> None:
        try:
            session.wait_until_loaded()
            loaded.add(session)
            run_pieces(session)
        except BaseException as error:
            if not session.ranks.cancelled:
                finished.put(error)
        ended.add(session)

    def is_over() -> bool:
        """A job that is still loading its framework is not waited for."""
        return (stop.reached or not pieces) and loaded <= ended

    threads = [threading.Thread(target=job, args=[each], daemon=True) for each in sessions]
    try:
        for thread in threads:
            thread.start()
        deadline, is_last = math.inf, False
        while not is_last:
            time.sleep(_GATHER_SECONDS)  # A write for each case would slow the ranks down.
            if stop.reached:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            is_last = is_over() or time.monotonic() > deadline
            arrived = [finished.get() for _ in range(finished.qsize())]
            if results := [item for item in arrived if isinstance(item, tuple)]:
                yield results
            for error in (item for item in arrived if isinstance(item, BaseException)):
                raise error
    finally:
        for session in set(sessions) - ended:
            session.cancel()
        for thread in threads:
            with contextlib.suppress(RuntimeError):  # It was interrupted before it started.
                thread.join()
