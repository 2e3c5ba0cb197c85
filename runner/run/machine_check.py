"""`--check-machine`: finding out in a minute what would end a run of hours."""

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.session import Session
from sbpcheck.reports.text import backend_line, hardware_line

_CURES = {
    "cpu": "check the framework's installation, and that the ranks can reach each other",
    "cuda": (
        "run it again with NCCL_DEBUG=INFO; in a container give it --shm-size=1g or more, and if "
        "it hangs try NCCL_P2P_DISABLE=1"
    ),
}


def machine_report(session: Session, ranks: int) -> list[str]:
    """Raises `CannotRunError`, with the cure, unless that many ranks can add up their shards.

    Loading the backend has checked its device and the driver.
    """
    case = parse_id(f"sum/{ranks}/f32:{ranks}x4:S0/axis=0/+cast/to=B")
    for mode in session.modes:
        if (result := session.run(case, mode)).status != Status.UNSUPPORTED:
            break
    what = f"an all-reduce on {ranks} rank{'s' * (ranks > 1)}"
    if result.status == Status.NOT_RUN and "--max-ranks" in result.reason:
        raise CannotRunError(f"the largest case has {ranks} ranks: {result.reason}")
    if result.status != Status.PASS:
        cure = _CURES[session.backend.device]
        raise CannotRunError(f"{what} is {result.status}: {result.reason}; {cure}")
    return [
        f"{backend_line(session.backend)}: {what} is right",
        hardware_line(session.ranks.hardware),
    ]
