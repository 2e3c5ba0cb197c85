"""The four functions that `check_model` takes, for any causal language model of transformers."""

import tempfile
from typing import Any
from unittest import mock

import torch
import transformers.models.mixtral.modeling_mixtral  # noqa: F401 - once, what every model imports
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM
from transformers.distributed.configuration_utils import DistributedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from sbpcheck.backends.dtensor.transformers_suite.configs import EXPERTS, tiny_config


def model_types() -> list[str]:
    """Every causal language model type that ships a tensor parallel plan."""
    return sorted(filter(_ships_plan, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))


def _ships_plan(model_type: str) -> bool:
    config_class = CONFIG_MAPPING[model_type]
    if config_class.base_model_tp_plan:
        return True
    text = config_class.sub_configs_defaults.get("text_config")
    if text is None:
        return False
    # Where any text model may go, the default one decides.
    text_class = (
        CONFIG_MAPPING[text.model_type] if text.config_class is AutoConfig else text.config_class
    )
    return bool(text_class.base_model_tp_plan)


def build(model_type: str) -> nn.Module:
    """A tiny f32 model of this type, with random weights."""
    model: nn.Module = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call, unused-ignore]
        tiny_config(model_type), dtype=torch.float32
    )
    for name, table in model.named_buffers():
        # Hash routing: the experts of each token come from a checkpoint, and are all 0 without one.
        if name.endswith(".tid2eid"):
            table.copy_(torch.arange(table.numel()).view_as(table) % EXPERTS)
    return model


def parallelize(module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
    """Save the model, and load it under its own plan with `from_pretrained`."""
    model: Any = module
    with tempfile.TemporaryDirectory() as folder:
        # Only rank 0 would write. With a folder for each rank, none waits for another.
        with mock.patch.object(model, "should_save_on_this_rank", return_value=True):
            model.save_pretrained(folder)
        parallel: nn.Module = type(model).from_pretrained(
            folder,
            # Some types share another type's model class, which would read the config as its own.
            config=type(model.config).from_pretrained(folder),
            distributed_config=DistributedConfig(tp_size=device_mesh.size()),
            dtype=model.dtype,
            attn_implementation=model.config._attn_implementation,
            experts_implementation=model.config._experts_implementation,
        )
    _copy_unsaved_buffers(module, parallel)
    return parallel.train(module.training)


def _copy_unsaved_buffers(source: nn.Module, target: nn.Module) -> None:
    """A checkpoint leaves out the buffers that the config determines, such as RoPE's."""
    saved = source.state_dict()
    for name, buffer in source.named_buffers():
        if name not in saved:
            owner, _, attribute = name.rpartition(".")
            device = target.get_buffer(name).device
            setattr(target.get_submodule(owner), attribute, buffer.to(device, copy=True))


def batch() -> dict[str, Tensor]:
    """Ordinary tokens from every quarter of the vocabulary. One occurs twice in each row."""
    rows = [[17, 93, 42, 108, 64, 42, 29, 75], [101, 36, 63, 20, 87, 55, 101, 70]]
    return {"input_ids": torch.tensor(rows)}


def loss(module: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """The model's own loss for predicting each next token."""
    model: Any = module
    if model.dtype == torch.float64:
        model.set_experts_implementation("eager")  # The default, `grouped_mm`, has no f64 kernel.
    value: Tensor = model(**batch, labels=batch["input_ids"], use_cache=False).loss
    return value
