"""Training runs on `sim`: they pass, their bounds can tell, and planted faults are caught."""

import numpy as np
import pytest
from faulty import Chunked
from in_process import verdict
from planted_training import FAULTS

from sbpcheck.backends import Backend, Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases import scenarios
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.training.judging import Run
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

SCENARIOS = [x.name for x in (*scenarios.training.SCENARIOS, *scenarios.loader.SCENARIOS)]
STANDARD = listed(Level.STANDARD, ["train", "data"])
BY_OPS = [name for name in STANDARD if name.startswith("train") and "native" not in name]


def test_every_scenario_is_listed_and_at_the_full_level_as_it_is_given():
    assert {"/".join(name.split("/")[:2]) for name in STANDARD} == set(SCENARIOS)
    full = listed(Level.FULL, ["train", "data"])
    assert {*SCENARIOS, "train/pipeline/size=full"} <= set(full)
    assert [parse_id(name).id for name in full] == full


def test_the_pod_of_128():
    case = parse_id("train/pod")
    assert (case.world_size, case.training.steps, case.training.accumulate) == (128, 10, 4)
    assert verdict("train/pod/steps=1").status == "pass"


@pytest.mark.parametrize("name", [n for n in BY_OPS if "ranks=3" in n or "uneven" in n])
def test_another_split_rule_passes_too(name):
    assert verdict(name, Chunked()).status == "pass"


@pytest.mark.parametrize("name", [name for name in BY_OPS if "dtype=" not in name])
def test_in_its_default_dtype_the_bounds_are_far_below_the_gradients(name):
    case = parse_id(name + "/inputs=fed" * ("bert" in name))
    run = Run(case.training, make_feed(case, "balanced"), case.counts)
    with np.errstate(all="ignore"):
        _, gradients = run.loop.accumulate(run.microbatches[: case.training.accumulate])
    # The softmax takes no notice of the keys' bias, so that gradient is zero.
    gradients.pop("key.bias", None)
    for parameter, x in gradients.items():
        assert x.error.sum() < 0.1 * np.abs(x.value).sum(), parameter


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_at_its_step_tensor_and_rank(fault):
    backend, name, reason = FAULTS[fault]
    assert name in STANDARD
    assert verdict(name).status == "pass"
    found = verdict(name, backend())
    assert found.status == "wrong"
    assert found.reason.startswith(reason)


@pytest.mark.parametrize(
    ("fault", "hint"),
    [
        ("LossScaleKept", "it is 200 times what is right"),
        ("SameSamplesTwice", "ranks 0 and 1 were given the same samples"),
    ],
)
def test_a_failure_says_what_it_looks_like(fault, hint):
    backend, name, _ = FAULTS[fault]
    assert hint in verdict(name, backend()).details


def test_equal_counts_hide_averaged_means():
    backend, name, _ = FAULTS["MicrobatchMeansAveraged"]
    assert verdict(name.removesuffix("/data=ignored"), backend()).status == "pass"


@pytest.mark.parametrize("options", ["length=11/split=8,1,1/index=2", "length=13/split=1,9"])
def test_equal_samples_need_not_look_shuffled(options):
    assert verdict(f"data/gpt-loader/{options}/shuffle=1").status == "pass"


class OpsAlone(Sim):
    """As an adapter that knows nothing of training."""

    detach, trainer, token_batches = Backend.detach, Backend.trainer, Backend.token_batches


def test_any_backend_with_the_ops_trains():
    assert verdict("train/mlp/size=small", OpsAlone()).status == "pass"
    for name in ("train/tied-weights/via=native", "data/gpt-loader"):
        assert verdict(name, OpsAlone()).status == "unsupported"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("features=0", "no features=0; use 1 to 16"),
        ("momentum=1.5", "no momentum=1.5; use 0 to 1"),
        ("momentum=-0.1", "no momentum=-0.1; use 0 to 1"),
        ("group=0", "no group=0; use 1 to 8"),
        ("group=-2", "no group=-2; use 1 to 8"),
        ("group=3", "group=3 does not divide the 4 ranks"),
        ("format=ncdhw", "no format=ncdhw; use nchw or nhwc"),
        ("groups=2", "no option groups=; use ranks=, group="),
        ("steps=1/steps=2", "steps= is given twice"),
    ],
)
def test_what_batch_norm_refuses(options, words):
    with pytest.raises(InputError, match=words):
        parse_id(f"train/grouped-batch-norm/{options}")


def test_an_id_is_canonical_in_any_spelling():
    name = "TRAIN/Zero/seed=2/via=Native/ stage=02/clip=0.50/ranks=2"
    assert parse_id(name).id == "train/zero/stage=2/clip=0.5/via=native/seed=2"


def test_a_failure_shrinks_by_its_options_and_is_explained(sbpcheck):
    name, backend = "train/zero/stage=3/accumulate=2", "planted_training:LossScaleKept"
    done = sbpcheck("shrink", name, "--backend", backend)
    smallest = done.stdout.splitlines()[-1]
    assert smallest == "train/zero/ranks=1/half=0/steps=1/optimizer=sgd", done.stdout + done.stderr
    assert "the loss is scaled by 200" in sbpcheck("explain", smallest).stdout
    done = sbpcheck("run", name, "data/gpt-loader", "--backend", backend)
    assert done.returncode == 1
    assert sbpcheck.statuses() == {name: "wrong", "data/gpt-loader": "pass"}
    assert "data=nan needs" in sbpcheck("run", "train/zero/data=nan").stderr
