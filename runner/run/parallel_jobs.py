"""Several sessions side by side, each in a thread, with their results as one stream."""

import queue
import threading
import time
from collections.abc import Generator, Sequence
from itertools import groupby

from sbpcheck.oracle.cases.case import Case
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult

Work = Sequence[tuple[Case, str]]

_STRIPE = 16  # Neighbours cost about the same and share the framework's caches.
_GATHER_SECONDS = 0.05


def run_side_by_side(
    sessions: Sequence[Session], work: Work
) -> Generator[list[tuple[int, CaseResult]], None, None]:
    """Results, a few at a time, each after its session's number. Closing this cancels the rest.

    Which session runs a case does not depend on timing, so neither does what ran before it.
    """
    finished: queue.SimpleQueue[tuple[int, CaseResult | BaseException | None]] = queue.SimpleQueue()

    def job(number: int) -> None:
        mine = (item for n, item in enumerate(work) if n // _STRIPE % len(sessions) == number)
        try:
            for mode, items in groupby(mine, key=lambda item: item[1]):
                for result in sessions[number].run_all((case for case, _ in items), mode):
                    if cancelled.is_set():
                        return
                    finished.put((number, result))
        except BaseException as error:
            finished.put((number, error))
        finished.put((number, None))

    cancelled = threading.Event()
    threads = [threading.Thread(target=job, args=[n], daemon=True) for n in range(len(sessions))]
    running = len(threads)
    try:
        for thread in threads:
            thread.start()
        while running:
            arrived = [finished.get()]
            time.sleep(_GATHER_SECONDS)  # A write for each case would slow the ranks down.
            arrived += [finished.get() for _ in range(finished.qsize())]
            if results := [(n, item) for n, item in arrived if isinstance(item, CaseResult)]:
                yield results
            for _, item in arrived:
                if isinstance(item, BaseException):
                    raise item
                running -= item is None
    finally:
        if running:
            cancelled.set()
            for session in sessions:
                session.cancel()
        for thread in threads:
            if thread.is_alive():
                thread.join()
