"""A model of the suite `transformers` as a script of torch and transformers alone."""

from collections.abc import Iterator

import transformers

from sbpcheck.backends.dtensor.scripts import frame
from sbpcheck.backends.dtensor.transformers_suite import models
from sbpcheck.backends.dtensor.transformers_suite.configs import Arguments, tiny_arguments
from sbpcheck.backends.scripts.forms import watchdog
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.source import Lines, block, paragraphs
from sbpcheck.oracle.demos.descriptions import CheckDemo
from sbpcheck.oracle.judge.verdict import Status

_IMPORTS = [
    "from transformers import AutoModelForCausalLM",
    "from transformers.distributed import DistributedConfig",
]
_TOLERANCE = "rtol=1e-3, atol=1e-4"


def library_scripts(demo: CheckDemo, timeout: float) -> Iterator[Script]:
    """The second moves the weights, as those that start as zeros or ones can hide a fault."""
    (size,), verdict, imports = demo.narrowed["mesh"].values(), demo.verdict, list(_IMPORTS)
    config = _source(tiny_arguments(demo.called.name), imports)
    is_gradient = verdict.symptom.startswith("gradient")
    for moves in (False, True):
        moved = block(
            "for param in model.parameters()", ["param.data += 0.1 * torch.randn_like(param)"]
        )
        start = [
            f'os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="{size}")',
            "torch.manual_seed(0)",
            f"config = {config}",
            "model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)",
            *moved * moves,
            'model.save_pretrained(f"{folder}/model")',
            "dist.barrier()",
        ]
        plan = f"distributed_config=DistributedConfig(tp_size={size})"
        loading = f'f"{{folder}}/model", config=copy.deepcopy(model.config), {plan}'
        forward = [
            *watchdog(verdict, timeout),
            f"parallel = type(model).from_pretrained({loading})",
            "parallel.train()",
            f"tokens = torch.tensor({models.batch()['input_ids'].tolist()})",
            "expected = model(input_ids=tokens, labels=tokens, use_cache=False).loss",
            "actual = parallel(input_ids=tokens, labels=tokens, use_cache=False).loss",
        ]
        body = paragraphs(start, forward, _compared(demo, is_gradient))
        yield Script(
            frame.on_ranks(size, body, [], imports),
            f"{demo.called.name} under its tensor parallel plan",
            [],
            f"{size} ranks",
            f"transformers {transformers.__version__}, {frame.setting(size)}",
            packages=["transformers", "torch"],
        )


def _compared(demo: CheckDemo, is_gradient: bool) -> Lines:
    if not is_gradient:
        backward = ["actual.backward()"] * (demo.verdict.status != Status.WRONG)
        return [f"torch.testing.assert_close(actual, expected, {_TOLERANCE})", *backward]
    return [
        "expected.backward()",
        "actual.backward()",
        f"name = {demo.verdict.where!r}",
        "grad = parallel.get_parameter(name).grad",
        "grad = grad.full_tensor() if isinstance(grad, DTensor) else grad",
        "torch.testing.assert_close(grad, model.get_parameter(name).grad, rtol=1e-2, atol=1e-6)",
    ]


def _source(config: Arguments, imports: list[str]) -> str:
    kind = config.config_class
    is_public = getattr(transformers, kind.__name__, None) is kind
    imports.append(
        f"from {'transformers' if is_public else kind.__module__} import {kind.__name__}"
    )
    fields = (
        f"{name}={_source(x, imports) if isinstance(x, Arguments) else repr(x)}"
        for name, x in config.fields.items()
    )
    return f"{kind.__name__}({', '.join(fields)})"
