"""From the faults that a case's checks find to its verdict."""

from collections.abc import Iterator

import numpy as np

from sbpcheck.oracle.errors import PropertyError, RefusalError, UndecidableError, UnjudgeableError
from sbpcheck.oracle.judge.claims import wrong
from sbpcheck.oracle.judge.verdict import Status, Verdict


def first_fault(faults: Iterator[Verdict]) -> Verdict | None:
    """The first failure; or else a `not_run`, if some check could not tell.

    The faults are taken one by one, so each check may rely on those before it having passed.
    """
    undecided = None
    try:
        with np.errstate(all="ignore"):
            for fault in faults:
                if fault.status != Status.NOT_RUN:
                    return fault
                undecided = undecided or fault
    except RefusalError as error:
        return wrong("not refused", f"every rank accepted what must be refused: {error}")
    except PropertyError as error:
        return wrong(error.name, f"the random result fails `{error.name}`: {error}")
    except UnjudgeableError as error:
        return unjudgeable(error)
    except UndecidableError as error:
        reason = f"{error}; use a wider dtype or another seed="
        return Verdict(Status.NOT_RUN, reason, symptom="too close")
    return undecided


def unjudgeable(error: UnjudgeableError) -> Verdict:
    return Verdict(Status.UNSUPPORTED, str(error), symptom="no convention")
