"""Right models and checkpoints pass, and faulty ones are wrong at the right place.

A few run here, each in one dtype. `tox -e models` runs all in both, and the right ones on 10 seeds.
"""

import importlib
import os
import subprocess
import sys

import pytest
from folders import DOCS, FRAMEWORK_FAULTS

import sbpcheck

torch = pytest.importorskip("torch")

MODULES = [
    *("own_models", "own_checkpoints"),
    *("blind_models", "blind_faulty_models", "blind_checkpoints"),
]
THOROUGH = bool(os.environ.get("THOROUGH_TESTS"))
DTYPES = ["float32", "bfloat16"]
# What the reason must say. These run in every test run.
WORDS = {
    "hybrid_fsdp1_with_one_shard": "each rank holds a summand that was never reduced over dp",
    "plain_parameter_meets_a_local_output": "a summand that was never reduced over tp",
    "ddp_over_tensor_parallel": "rows 2-3 of weight never reached the checkpoint",
    "shares_of_a_bias_each_take_a_whole_step": "the update is 2 times too large",
    "shards_are_gathered_in_reverse": "first, rows or columns are in the wrong place",
    "one_rank_detaches_a_replica": "on rank 1: there is none",
    "two_biases_are_swapped": "in the wrong place, with the values of down.bias",
    "a_key_is_left_out": "stale",
    "optimizer_is_not_saved": "exp_avg for first.weight on rank 0: lost",
}
QUICK = {
    "fsdp1_with_padded_flat_parameters",
    "stages_keep_modules_that_they_do_not_run",
    "compressed_gradients",
    "ddp_with_synchronized_batch_norm",
    "megatron_files_resharded_by_hand",
}


def builders(kind, quick, seeds):
    for module in map(importlib.import_module, MODULES):
        for number, (name, builder) in enumerate(getattr(module, kind, {}).items()):
            dtypes = DTYPES if THOROUGH else [DTYPES[number % 2]] * (name in quick)
            # A checkpoint's values are labels, whatever the seed.
            own = seeds if THOROUGH and "models" in module.__name__ else 1
            for dtype, seed in ((dtype, seed) for dtype in dtypes for seed in range(own)):
                yield pytest.param(builder, dtype, seed, id=f"{name}-{dtype}-{seed}")


def result_of(arguments, seed):
    def build():
        torch.manual_seed(seed)
        return arguments["build"]()

    checker = sbpcheck.check_checkpoint if "src" in arguments else sbpcheck.check_model
    (result,) = checker(**arguments | {"build": build}, raise_exception=False).results
    return result


@pytest.mark.parametrize(("builder", "dtype", "seed"), list(builders("RIGHT", QUICK, 10)))
def test_a_right_one_passes(builder, dtype, seed):
    torch.manual_seed(seed)
    result = result_of(builder(getattr(torch, dtype)), seed)
    assert result.status == "pass", (result.reason, result.details)


@pytest.mark.parametrize(("builder", "dtype", "seed"), list(builders("FAULTY", WORDS, 1)))
def test_a_faulty_one_is_wrong_at_its_place(builder, dtype, seed):
    torch.manual_seed(seed)
    arguments, places = builder(getattr(torch, dtype))
    result = result_of(arguments, seed)
    assert (result.status, result.where in places) == ("wrong", True), (result.where, result.reason)
    assert WORDS.get(builder.__name__, "") in result.reason


@pytest.mark.skipif(not THOROUGH, reason="tox -e models runs it")
def test_torchs_own_faults_are_there_without_sbpcheck():
    script = FRAMEWORK_FAULTS / "model_faults.py"
    lines = subprocess.check_output([sys.executable, script], text=True, timeout=600).splitlines()
    verdicts = dict(line.split() for line in lines if not line.startswith(" "))
    assert list(verdicts.values()) == ["shows"] * 5, lines
    assert all(f"| `{cause}` |" in (DOCS / "faults.md").read_text() for cause in verdicts)


def test_a_pipeline_on_a_shared_gpu_is_unsupported():
    """CPU tensors stand in for those on the GPU."""
    arguments = importlib.import_module("own_models").staged(torch.float32)

    def step(parallel, batch):
        from sbpcheck.backends.dtensor.shared_gpus import refuse_to_send

        kernels = refuse_to_send("CPU")
        try:
            return arguments["step"](parallel, batch)
        finally:
            kernels._destroy()

    result = result_of(arguments | {"step": step}, 0)
    assert (result.status, "needs NCCL" in result.reason) == ("unsupported", True), result.reason
