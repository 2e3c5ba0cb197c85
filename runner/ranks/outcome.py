"""From the workers' replies to either shards for the judge, or a verdict that needs no judge."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.claims import Claim, Claims, Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.mesh import name_ranks
from sbpcheck.ranks.messages import Finished, PackedTensor, Raised, Timed, unpack_type
from sbpcheck.ranks.pool import Died, Replies, Silent


def failure(replies: Replies, involved: set[int], timeout: float) -> Verdict | None:
    """The verdict, unless every worker finished. Only the `involved` ranks must act alike."""
    if not any(isinstance(reply, (Died, Raised, Silent)) for reply in replies.values()):
        return None
    by_rank = {rank: reply for ranks, reply in replies.items() for rank in ranks}
    died = {rank: reply for rank, reply in by_rank.items() if isinstance(reply, Died)}
    raised = {rank: reply for rank, reply in by_rank.items() if isinstance(reply, Raised)}
    silent = {rank for rank, reply in by_rank.items() if isinstance(reply, Silent)}
    finished = by_rank.keys() - died.keys() - raised.keys() - silent

    if died:
        first = died[min(died)]
        ranks = [rank for rank, death in died.items() if death.how == first.how]
        reason = f"{name_ranks(ranks)} {first.how}"
        return Verdict(Status.CRASH, reason, tuple(first.last_words), first.how)
    if broken := {rank: reply for rank, reply in raised.items() if reply.kind == "adapter"}:
        return _about(Status.ADAPTER_ERROR, broken, "on {ranks}, {reason}")
    others = [
        *([f"{name_ranks(silent)} did not answer"] if silent else []),
        *([f"{name_ranks(finished)} finished"] if finished else []),
    ]
    if not raised:
        reason = f"no answer from {name_ranks(silent)} in {timeout:g} s"
        return Verdict(Status.HANG, reason, tuple(others[1:]), "no answer")
    if silent or finished & involved:
        return _about(Status.DIVERGED, raised, "{ranks} raised {reason}", others)
    if any(reply.kind == "error" for reply in raised.values()):
        return _about(Status.ERROR, raised, "{ranks} raised {reason}")
    reason = raised[min(raised)].reason
    return Verdict(Status.UNSUPPORTED, reason, symptom=message_pattern(reason))


def seconds(replies: Replies) -> float | None:
    """What the slowest worker took, if all answered."""
    answers = [reply for reply in replies.values() if isinstance(reply, Finished | Raised)]
    return max(answer.seconds for answer in answers) if len(answers) == len(replies) else None


def timed(replies: Replies) -> Timed:
    """Each sample as the slowest worker's, and the bytes of them all."""
    each = [r.timed for r in replies.values() if isinstance(r, Finished) and r.timed]
    sent = [x.bytes_sent for x in each if x.bytes_sent is not None]
    return Timed(
        [max(sample) for sample in zip(*(x.seconds for x in each), strict=True)],
        [max(sample) for sample in zip(*(x.raw_seconds for x in each), strict=False)],
        max(sum(sent), 0) if len(sent) == len(each) else None,
        each[0].counted_by,
    )


def steps_done(replies: Replies) -> int:
    """How many steps ran on every rank before one of them raised. With no word of that, 1."""
    return min((r.steps_done for r in replies.values() if isinstance(r, Raised)), default=1)


def is_harmless(replies: Replies) -> bool:
    """Whether every worker raised one such error in one place, so that none is left waiting."""
    raised = [reply for reply in replies.values() if isinstance(reply, Raised) and reply.harmless]
    kinds = {(message_pattern(reply.reason), reply.location, reply.steps_done) for reply in raised}
    return len(raised) == len(replies) and len(kinds) == 1


def reached(replies: Replies) -> list[str]:
    answers = (reply for reply in replies.values() if isinstance(reply, Finished | Raised))
    return sorted({op for answer in answers for op in answer.reached})


def due_refusal(case: Case, feed: Feed, failed: Verdict, replies: Replies) -> Verdict | None:
    """The verdict of a case that did not finish, if it has no right result either."""
    declared = any(isinstance(reply, Raised) and reply.declared for reply in replies.values())
    if declared or failed.status == Status.ADAPTER_ERROR:
        return None
    raised = failed.status in (Status.ERROR, Status.UNSUPPORTED) and steps_done(replies) >= 0
    return case.due_refusal(feed, steps_done(replies) if raised else None)


def records(replies: Replies) -> list[Record]:
    """All that the workers read, once each has finished."""
    done = {ranks: reply.records for ranks, reply in replies.items() if isinstance(reply, Finished)}
    return [
        _record(dict(zip(done, views, strict=True))) for views in zip(*done.values(), strict=True)
    ]


def _record(views: Mapping[tuple[int, ...], Mapping[str, PackedTensor]]) -> Record:
    """A worker leaves out what it does not hold."""
    record: dict[str, Claims] = {}
    for ranks, view in views.items():
        for name, packed in view.items():
            record.setdefault(name, {}).update(_claims_of_worker(ranks, packed))
    return record


def _claims_of_worker(ranks: Sequence[int], packed: PackedTensor) -> Iterator[tuple[int, Claim]]:
    claimed = unpack_type(packed.type)
    for rank in ranks:
        shard = packed.shards[rank].unpack() if rank in packed.shards else None
        yield rank, Claim(claimed, shard, packed.indirect, *packed.devices.get(rank, ()))


def _about(
    status: Status, raised: Mapping[int, Raised], form: str, more: Sequence[str] = ()
) -> Verdict:
    """A verdict with one line for each different exception, errors before refusals."""
    ranks: dict[str, list[int]] = {}
    for rank in sorted(raised, key=lambda rank: (raised[rank].kind == "refusal", rank)):
        ranks.setdefault(raised[rank].reason, []).append(rank)
    headline, *rest = (form.format(ranks=name_ranks(r), reason=text) for text, r in ranks.items())
    first = raised[next(iter(ranks.values()))[0]]
    where = [f"at {first.location}"] if first.location else []
    details = (*first.more, *where, *rest[:3], *more)
    symptom = message_pattern(first.reason)
    return Verdict(status, headline, details, symptom, location=first.location, where=first.where)


def message_pattern(message: str) -> str:
    """A message without the numbers, shapes and placements that change from case to case."""
    changing = r"\w*\((?:[^()]|\([^()]*\))*\)|\[[^][]*\]|\bR\b|-?\b\d+\b"
    return re.sub(changing, "_", message)[:200]
