"""Training on real DTensor ranks, through its ops and through PyTorch's machinery."""

import pytest

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

pytest.importorskip("torch")


def test_the_scenarios_pass():
    names = [
        "mixed-parallel/parallel=mp/steps=1",
        "zero/stage=1/steps=2/via=native",
        "tied-weights/parallel=mp/steps=1/via=native",
        "pipeline/ranks=1/via=native",
        "global-norm/steps=1/via=native",
        "mlp/parallel=dp-mp/size=small/accumulate=2/clip=0.5/via=native",
    ]
    with Session("dtensor") as session:
        results = list(session.run_all([parse_id(f"train/{name}") for name in names], "eager"))
    assert [(r.status, r.reason) for r in results] == [("pass", "")] * len(names)


def test_batch_norm_of_each_ranks_own_statistics_is_caught(sbpcheck):
    """It also runs all that surrounds `SyncBatchNorm`, which itself needs GPUs."""
    alone, paired = (f"train/grouped-batch-norm/ranks=2{g}/via=native" for g in ("/group=1", ""))
    sbpcheck("run", alone, paired, "--backend", "planted_dtensor:PlainBatchNorm")
    assert sbpcheck.statuses() == {alone: "pass", paired: "wrong"}


def test_state_that_is_all_on_one_rank_is_not_split():
    with Session("planted_dtensor:OneOwner") as session:
        result = session.run(parse_id("train/zero/steps=1/via=native"), "eager")
    assert result.reason.startswith("step 1: rank 0 holds the momentum of every parameter")
