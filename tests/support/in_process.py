"""A case on `sim`, or on a variant of it, judged without starting any process."""

from dataclasses import replace

from sbpcheck.backends import Sim, World
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks import outcome
from sbpcheck.ranks.pool import job_for
from sbpcheck.ranks.worker import Execution


def verdict(case, backend=None, values=None):
    case, backend = parse_id(case) if isinstance(case, str) else case, backend or Sim()
    ranks = tuple(range(case.world_size))
    backend.world = World(len(ranks), ranks, "cpu", "eager", None)
    feed = replace(make_feed(case, backend.split_rule, values), conventions=backend.conventions)
    job = job_for(case.id, feed, ranks)
    replies = {ranks: Execution(backend, dict(backend.ops()), job).reply()}
    if failure := outcome.failure(replies, case.involved, timeout=0):
        return outcome.due_refusal(case, feed, failure, replies) or failure
    return case.judge(feed, outcome.records(replies))
