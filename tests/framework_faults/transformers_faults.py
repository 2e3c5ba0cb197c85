"""One small program of torch and transformers alone for each cause in the suite `transformers`.

    python tests/framework_faults/transformers_faults.py [CAUSE | MODEL_TYPE ...]

A program runs for each model type of its cause: once on one device, which gives the right answer,
and once on 2 gloo ranks. There, `load(model)` saves the model and loads it under its own tensor
parallel plan. The exit status is 1 if a fault shows. Written for transformers 5.27.1.
"""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import alone
import torch
import torch._dynamo  # once, and not once a rank
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.distributed import DistributedConfig

RANKS = 2
SECONDS = 120  # to wait for an answer
TOKENS = torch.tensor([[3, 14, 15, 9, 26, 5, 31, 8]])
SIZES = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "head_dim": 8,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


class Fault(NamedTuple):
    program: Callable
    model_types: tuple[str, ...]
    error: str  # a piece of what the ranks raise; empty if they return wrong numbers


FAULTS = {}
OFF_BY_DEFAULT = {}  # They need an option that the suite leaves at its default.


def fault(*model_types, error="", table=FAULTS):
    def register(program):
        table[program.__name__.replace("_", "-")] = Fault(program, model_types, error)
        return program

    return register


def tiny(model_type, **fields):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **SIZES | fields)
    if hasattr(config, "text_config"):
        config = AutoConfig.for_model(model_type, text_config=SIZES | fields)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def loss(model):
    return model(input_ids=TOKENS, labels=TOKENS, use_cache=False).loss


# Wrong results.


@fault("apertus", "apertus1p5_text")
def activation_gradient_not_reduced(model_type, load):
    """xIELU's parameters see only this rank's features, and the plan has no rule for them."""
    model = load(tiny(model_type, num_key_value_heads=2))
    loss(model).backward()
    activation = model.model.layers[0].mlp.act_fn
    return torch.cat([activation.alpha_p.grad, activation.alpha_n.grad])


@fault("gemma3n_text")
def sparsity_cutoff_is_local(model_type, load):
    """The MLP takes the mean and deviation of its gate over this rank's features alone."""
    model = tiny(
        model_type,
        num_key_value_heads=2,
        activation_sparsity_pattern=[0.95],
        num_kv_shared_layers=0,
        vocab_size_per_layer_input=32,
    )
    return load(model).model.layers[0].mlp(torch.ones(1, 32))[0, :4]


@fault("hrm_text")
def fused_weight_sharded_before_chunk(model_type, load):
    """A checkpoint holds gate and up as one matrix, which is sharded first and then cut in two."""
    model = tiny(model_type, intermediate_size=4)
    mlp = model.model.L_module.layers[0].mlp
    with torch.no_grad():
        mlp.gate_proj.weight[:, 0] = torch.tensor([1, 2, 3, 4])
        mlp.up_proj.weight[:, 0] = torch.tensor([5, 6, 7, 8])
    weight = load(model).model.L_module.layers[0].mlp.gate_proj.weight
    return (weight.full_tensor() if isinstance(weight, DTensor) else weight)[:, 0]


@fault("glm4_moe", table=OFF_BY_DEFAULT)
def qk_norm_gradient_not_reduced(model_type, load):
    """The norms of q and k see only this rank's heads, and the plan has no rule for them."""
    model = load(tiny(model_type, num_key_value_heads=2, use_qk_norm=True))
    loss(model).backward()
    return model.model.layers[0].self_attn.q_norm.weight.grad[:4]


# Errors.


@fault("param2moe", "sarvam_moe", error="automatic conversion of the weights")
def fused_weight_sharded_before_split(model_type, load):
    """A checkpoint holds q, k and v as one matrix, whose shard is split by their whole sizes."""
    return loss(load(tiny(model_type, num_key_value_heads=2)))


@fault("doge", error="must match the size of tensor")
def dynamic_mask_has_all_heads(model_type, load):
    """`dt_proj` is rowwise, so the mask made from it has every head, and a rank has only half."""
    return loss(load(tiny(model_type, num_key_value_heads=2)))


@fault("llama4", "llama4_text", error="is a view and is being modified inplace")
def rowwise_output_changed_in_place(model_type, load):
    """The routed experts' output is added in place to the shared expert's, which is a view."""
    return loss(load(tiny(model_type, num_key_value_heads=2, num_local_experts=2)))


def load_in_parallel(model, folder):
    model.save_pretrained(folder)  # Rank 0 writes.
    dist.barrier()
    config = DistributedConfig(tp_size=RANKS)
    return AutoModelForCausalLM.from_pretrained(folder, distributed_config=config).train()


def answers(program):
    """The answer on one device, and the answer on each rank."""

    def one_device(rank, folder):
        return alone.shown(alone.outcome(partial(program, lambda model: model)))

    def rank_main(rank, folder):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
        load = partial(load_in_parallel, folder=f"{folder}/model")
        return alone.shown(alone.outcome(partial(program, load)))

    results = alone.on_ranks(one_device, 1, SECONDS) + alone.on_ranks(rank_main, RANKS, SECONDS)
    right, *got = [result or "no answer" for result in results]
    return right, got


def numbers(answer):
    """The elements of a tensor that `alone.shown` wrote; None for any other answer."""
    if not answer.startswith("float32["):
        return None
    return torch.tensor([float(word) for word in answer.partition("]")[2].split()])


def verdict(fault, right, got):
    """`shows`, `absent`, or `differs` for a failure that is not this fault."""
    expected, actual = numbers(right), [numbers(answer) for answer in got]
    if expected is None:
        return "differs"
    if any(values is None for values in actual):
        return "shows" if fault.error and all(fault.error in text for text in got) else "differs"
    if all(torch.allclose(values, expected, rtol=1e-2) for values in actual):
        return "absent"
    return "differs" if fault.error else "shows"


def main(names):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    faults = FAULTS | OFF_BY_DEFAULT
    runs = [(name, model_type) for name in faults for model_type in faults[name].model_types]
    if unknown := set(names).difference(*runs):
        print(f"No such cause or model type: {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    shows = False
    for name, model_type in runs:
        if not names or name in names or model_type in names:
            right, got = answers(partial(faults[name].program, model_type))
            word = verdict(faults[name], right, got)
            shows |= word == "shows"
            got = " | ".join(dict.fromkeys(got))
            print(f"{name} {model_type} {word}\n  got   {got}\n  right {right}", flush=True)
    return int(shows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
