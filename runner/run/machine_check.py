"""`--check-machine`: finding out in a minute what would end a run of hours."""

from itertools import product

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.session import Session
from sbpcheck.reports.text import backend_line, hardware_line

# The first that the backend supports is the check.
_COLLECTIVES = (
    ("all-reduce", "sum/{ranks}/f32:{ranks}x4:S0/axis=0/+cast/to=B"),
    ("all-reduce", "cast/{ranks}/f32:4:P/to=B"),
    ("all-gather", "cast/{ranks}/f32:{ranks}x4:S0/to=B"),
)
_CURES = {
    "cpu": "check the framework's installation, and that the ranks can reach each other",
    "cuda": (
        "run it again with NCCL_DEBUG=INFO; in a container give it --shm-size=1g or more, and if "
        "it hangs try NCCL_P2P_DISABLE=1"
    ),
}


def machine_report(session: Session, ranks: int) -> list[str]:
    """Raises `CannotRunError`, with the cure, unless that many ranks can exchange their shards.

    Loading the backend has checked its device and the driver.
    """
    for (kind, name), mode in product(_COLLECTIVES, session.modes):
        what = f"an {kind} on {ranks} rank{'s' * (ranks > 1)}"
        result = session.run(parse_id(name.format(ranks=ranks)), mode)
        if result.status != Status.UNSUPPORTED:
            break
    else:
        raise CannotRunError(
            f"the check needs a collective, but {what} is unsupported: {result.reason}"
        )
    if result.status == Status.NOT_RUN and "--max-ranks" in result.reason:
        raise CannotRunError(f"the largest case has {ranks} ranks: {result.reason}")
    if result.status != Status.PASS:
        cure = _CURES[session.backend.device]
        raise CannotRunError(f"{what} is {result.status}: {result.reason}; {cure}")
    return [
        f"{backend_line(session.backend)}: {what} is right",
        hardware_line(session.ranks.hardware),
    ]
