"""From the faults that a case's checks find to its verdict."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from sbpcheck.oracle.errors import PropertyError, RefusalError, UndecidableError, UnjudgeableError
from sbpcheck.oracle.judge.claims import wrong
from sbpcheck.oracle.judge.verdict import Basis, Status, Verdict, is_failure

_BASES: tuple[Basis, ...] = get_args(Basis)


def verdict_of(checks: Iterator[Verdict]) -> Verdict:
    """The first failure; or else a `not_run`, if some check could not tell; or else a pass.

    The checks are taken one by one, so each may rely on those before it having passed. One that
    passes need yield nothing, unless its basis is weaker than `exact`.
    """
    undecided, weakest = None, 0
    try:
        with np.errstate(all="ignore"):
            for check in checks:
                if is_failure(check.status) or check.status == Status.UNSUPPORTED:
                    return check
                undecided = undecided or (check if check.status == Status.NOT_RUN else None)
                weakest = max(weakest, _BASES.index(check.basis or "exact"))
    except RefusalError as error:
        return wrong("not refused", f"every rank accepted what must be refused: {error}")
    except PropertyError as error:
        return wrong(error.name, f"the random result fails `{error.name}`: {error}")
    except UnjudgeableError as error:
        return unjudgeable(error)
    except UndecidableError as error:
        reason = f"{error}; use a wider dtype or another seed="
        return Verdict(Status.NOT_RUN, reason, symptom="too close")
    return undecided or Verdict(Status.PASS, basis=_BASES[weakest])


def unjudgeable(error: UnjudgeableError) -> Verdict:
    return Verdict(Status.UNSUPPORTED, str(error), symptom="no convention")
