"""Shrinks the default config of a transformers model type to a model that runs in milliseconds.

Rules go by the names of the config's fields. A field that no rule names keeps its default.
"""

import dataclasses
import re
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

Fields = dict[str, Any]

VOCABULARY = 128
# Special tokens keep their ids below this range, and move to the ids just above it otherwise.
ORDINARY_TOKENS = range(16, 112)
HIDDEN = 64
HEADS = 8
EXPERTS = 8
# Shorter than the rows of the batch, so that windows, chunks and sparse attention take effect.
WINDOW = 4
# Activations and attention scores are then of order 1, since HIDDEN ** -0.5 is 0.125.
INITIALIZER_RANGE = 0.1

# A field takes the size of the first pattern that matches its whole name. One that is None or 0
# stays so: that turns a feature off, or lets the config derive the size.
SIZES = {
    r"(unpadded_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(backbone_)?hidden_size|n_embd|d_model|ple_embed_dim": HIDDEN,
    r"(moe|shared)_.*intermediate_size|expert_ffn_hidden_size": 32,
    r".*intermediate_size.*|ffn_hidden_size|mlp_dim|.*_ffn_dim": 96,
    r"hidden_size_per_layer_input|block_multiple_of": 16,
    # Attention.
    r"(swa_)?num_attention_heads|n_head|.*coder_attention_heads": HEADS,
    r"swa_num_key_value_heads": HEADS // 2,
    r"swa_head_dim|query_pre_attn_scalar": 16,
    r"rotary_dim|d_rel": 4,
    r"sliding_window(_size)?|attention_chunk_size|keep_window_size|rel_extent": WINDOW,
    # Latent attention, and other low-rank projections.
    r"q_lora_rank": 24,
    r"(kv|o)_lora_rank|hc_lowrank": 16,
    r"qk_rope_head_dim": 4,
    r"qk_nope_head_dim|v_head_dim|(laurel|gated_norm|loop_gate)_rank": 8,
    r"o_groups": 4,
    # The indexer of sparse attention.
    r"index(er)?_n_heads": 4,
    r"index(er)?_head_dim": 16,
    r"index_topk|indexer_budget": WINDOW,
    r"index_(block_size|topk_blocks|compression)|indexer_compress_ratio": 2,
    # Linear attention and state space layers. Mamba's inner size is 2 * HIDDEN.
    r"linear_num_key_heads": HEADS // 2,
    r"linear_num_(value_)?heads|mamba_(n|num)_heads": HEADS,
    r"linear_(key_|value_)?head_dim|mamba_d_state|ssm_state_size|mamba_dt_rank": 8,
    r"mamba_(d_head|head_dim)": 2 * HIDDEN // HEADS,
    r"mamba_d_ssm": 2 * HIDDEN,
    r"(mamba_)?chunk_size|block_size|n_groups": 4,
    # Experts.
    r"(moe_)?num_(local_)?experts|n_routed_experts": EXPERTS,
    r"zero_expert_num": 4,
    # Encoders of images and sound, which the batch does not reach.
    r"num_blocks|encoder_layers": 1,
    r"ext_pw_out_channel|depthwise_separable_out_channel": HIDDEN,
    r"(output|nemo_conv)_channels|bias_max_distance|max_source_positions": 16,
    r"adapter_(in_dim|out_dim|input_size)": HIDDEN,
    r"image_size|crop_size": 32,
}

# These are only ever lowered, since 1 has a meaning of its own.
LIMITS = {
    r"num_experts_per_tok(en)?|moe_(top)?k|top_k_experts": 2,
    r"n_group|num_expert_group": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers": 1,
}

RANDOMNESS = r".*(dropout|pdrop|jitter|layerdrop|drop_path).*"
SPECIAL_TOKEN = r".*_token_(id|index)"
LAYER_COUNT = r"num_hidden_layers|n_layer"
# Lists with an entry for each layer, which says what kind of layer it is.
LAYER_KINDS = r"(mlp_)?layer_types|indexer_types|no_rope_layers|activation_sparsity_pattern"

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
INDEXED = "indexed_attention"

# What no rule can do, by the `model_type` of the config or sub-config.
EXCEPTIONS: dict[str, Fields] = {
    # The default is incomplete. The released models set these.
    "cohere_compass_text": {
        "layer_types": [SLIDING, FULL],
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
            FULL: None,
        },
    },
    "deepseek_v2": {"num_experts_per_tok": 2, "first_k_dense_replace": 1},
    "dots1": {"n_routed_experts": EXPERTS, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8, "num_experts": EXPERTS, "moe_topk": 2},
    "ministral": {"head_dim": 8},
    "nemotron": {"num_key_value_heads": HEADS // 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": WINDOW,
        "indexer_compress_ratio": 2,
    },
    # The default lacks a kind of layer that the released models have.
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": [LINEAR, FULL]},
    "lfm2": {"layer_types": ["conv", FULL]},
    "lfm2_moe": {"layer_types": ["conv", FULL]},
    # The layers are laid out by periods, counts or indices.
    "dory": {
        "num_hidden_layers": 3,
        "layer_types": [SLIDING, FULL, SLIDING],
        "n_input_layers": 1,
        "n_output_layers": 1,
    },
    "flint": {"mlp_only_layers": [0]},
    "gemma3n_text": {
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, FULL] * 2,
        "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
        "num_kv_shared_layers": 2,
    },
    "inkling2_loop_text": {
        "num_hidden_layers": 3,
        "layer_types": ["hybrid_sliding", "hybrid", "hybrid_sliding"],
        "n_layers_per_attn_res_block": 1,
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 2,
    },
    "inkling2_text": {"n_layers_per_attn_res_block": 1},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 0},
    "kolibri1_1": {
        "num_hidden_layers": 3,
        "layer_types": [SLIDING, INDEXED, INDEXED],
        "mlp_only_layers": [0],
        "index_num_heads": 2,
        "index_pool_size": 8,
        "index_num_local_tokens": 2,
        "index_num_sink_tokens": 1,
    },
    "longcat_flash": {"num_layers": 1, "head_dim": 4},
    # Sizes that depend on one another in a way of their own.
    "deepseek_v4": {
        "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4},
        "index_topk": 2,
    },
    "dots3_note_text": {
        "sliding_window": WINDOW,
        "qk_nope_head_dim": 12,
        "swa_num_attention_heads": 4,
        "swa_num_key_value_heads": 4,
        "swa_q_lora_rank": 24,
        "swa_kv_lora_rank": 24,
        "swa_head_dim": 16,
        "swa_qk_nope_head_dim": 12,
        "swa_v_head_dim": 8,
    },
    "gemma4_text": {"global_head_dim": 32},
    "gemma4_unified_text": {"global_head_dim": 32},
    "mimo_v2_flash": {"head_dim": 12},
    "minicpm3": {"dim_model_base": 8},
}


def tiny_config(model_type: str) -> PreTrainedConfig:
    return tiny_arguments(model_type).build()


def tiny_arguments(model_type: str) -> "Arguments":
    return _shrink(CONFIG_MAPPING[model_type](), {})


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Those of a config. A sub-config among them is one of these too."""

    config_class: type[PreTrainedConfig]
    fields: Fields

    def build(self) -> PreTrainedConfig:
        own: Fields = {
            k: x.build() if isinstance(x, Arguments) else x for k, x in self.fields.items()
        }
        return self.config_class(**own)


def _shrink(default: PreTrainedConfig, preset: Fields) -> Arguments:
    """`preset` holds the fields that a parent config sets on this sub-config."""
    # As declared, and not as `default` holds them, so that derived fields are derived anew.
    declared = {field.name: field.default for field in dataclasses.fields(default)} | preset
    fields = _sizes(declared) | _heads(declared) | _layers(default, declared) | _tokens(declared)
    fields |= {
        name: 0.0
        for name, value in declared.items()
        if re.fullmatch(RANDOMNESS, name) and isinstance(value, float)
    }
    if "initializer_range" in declared:
        fields["initializer_range"] = INITIALIZER_RANGE
    for name, spec in default.sub_configs_defaults.items():
        if (part := getattr(default, name, None)) is not None:
            fields[name] = _shrink(part, spec.init_kwargs)
    return Arguments(type(default), preset | fields | EXCEPTIONS.get(default.model_type, {}))


def _sizes(declared: Fields) -> Fields:
    fields = {}
    for name, value in declared.items():
        if type(value) is not int or value <= 0:
            continue
        if size := _look_up(SIZES, name):
            fields[name] = size
        elif limit := _look_up(LIMITS, name):
            fields[name] = min(value, limit)
    return fields


def _look_up(table: dict[str, int], name: str) -> int | None:
    return next((size for pattern, size in table.items() if re.fullmatch(pattern, name)), None)


def _heads(declared: Fields) -> Fields:
    """Keep multi-head, grouped-query and multi-query attention what they are."""
    fields = {}
    heads, key_value_heads = map(declared.get, ("num_attention_heads", "num_key_value_heads"))
    if isinstance(key_value_heads, int) and key_value_heads > 1:
        fields["num_key_value_heads"] = HEADS if key_value_heads == heads else HEADS // 2
    if isinstance(head_dim := declared.get("head_dim"), int) and heads:
        fill_hidden_size = heads * head_dim == declared["hidden_size"]
        fields["head_dim"] = HIDDEN // HEADS if fill_hidden_size else 16
    return fields


def _layers(default: PreTrainedConfig, declared: Fields) -> Fields:
    """Keep the first layer of each kind, and at least two layers."""
    kinds = {
        name: per_layer
        for name in declared
        if re.fullmatch(LAYER_KINDS, name) and (per_layer := getattr(default, name))
    }
    kept = sorted({0} | {layers.index(kind) for layers in kinds.values() for kind in layers})
    if len(kept) == 1:
        kept.append(1)
    fields: Fields = {name: [layers[i] for i in kept] for name, layers in kinds.items()}
    return fields | {name: len(kept) for name in declared if re.fullmatch(LAYER_COUNT, name)}


def _tokens(declared: Fields) -> Fields:
    """Move the special tokens into the vocabulary. Those that share an id still do."""
    ids = {
        name: value[0] if isinstance(value, list | tuple) else value
        for name, value in declared.items()
        if re.fullmatch(SPECIAL_TOKEN, name)
    }
    moved = {n: i for n, i in ids.items() if isinstance(i, int) and i >= ORDINARY_TOKENS.start}
    order = sorted(set(moved.values()))
    return {name: ORDINARY_TOKENS.stop + order.index(old) for name, old in moved.items()}
