"""A training run over DTensor's ops as a script of torch alone."""

from sbpcheck.backends.dtensor.scripts import frame
from sbpcheck.backends.dtensor.scripts.steps import Steps
from sbpcheck.backends.dtensor.scripts.tensors import ARRAYS, placements, tolerance_arguments
from sbpcheck.backends.scripts.forms import watchdog
from sbpcheck.backends.scripts.names import needed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.source import Lines, function, paragraphs
from sbpcheck.backends.scripts.training import IGNORED, LoopWriter, forward_functions, tolerance_of
from sbpcheck.oracle.demos.descriptions import TrainingDemo
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Uniform

_HELPERS = """\
def cast(x, placements):
    return x.redistribute(placements=placements)"""
_DISTRIBUTE = (
    "return {name: distribute_tensor(x, mesh, LAYOUTS[name]) for name, x in tensors.items()}"
)


def uniform(tensor: TensorType, within: Uniform) -> str:
    dtype = f", dtype={ARRAYS.dtype(tensor.dtype)}" * (tensor.dtype.name != "float32")
    low, high = (round(within.centre + sign * within.width, 2) for sign in (-1, 1))
    return f"torch.empty({', '.join(map(str, tensor.shape))}{dtype}).uniform_({low:g}, {high:g})"


def labels(tensor: TensorType, below: int) -> str:
    return f"torch.randint({below}, {tensor.shape})"


def training_script(demo: TrainingDemo, compiler: str | None, timeout: float) -> Script:
    run, size = demo.training, demo.training.graph.world_size
    loop = LoopWriter(
        demo, "torch", placements, uniform, labels, f"{{targets}}[:{{count}}] = {IGNORED}"
    )
    steps = Steps(run.graph, {run.graph.mesh: "mesh"})
    functions = forward_functions(
        loop,
        lambda names, wanted, sharded: steps.lines(
            needed(run.graph, wanted), names, wanted, sharded
        ),
    )
    compiled = [
        f'sharded_forward = torch.compile(sharded_forward, backend="{compiler}", fullgraph=True)'
    ]
    definitions = paragraphs(
        loop.layouts(),
        functions,
        compiled * bool(compiler),
        _loss_and_grads(loop),
        [_HELPERS],
        loop.train(),
    )
    expected, actual = loop.calls()
    options = tolerance_arguments(tolerance_of(run))
    compared = loop.comparing(f"torch.testing.assert_close({{}}.full_tensor(), {{}}{options})")
    body = paragraphs(
        frame.mesh_lines("mesh", run.graph.mesh, size),
        function("distribute", ["tensors"], [_DISTRIBUTE]),
        ["torch.manual_seed(0)", *loop.data()],
        [expected, *watchdog(demo.verdict, timeout), actual, *compared],
    )
    return Script(
        frame.on_ranks(size, body, definitions),
        "training on DTensors",
        [],
        frame.mesh_words(run.graph.mesh),
        frame.setting(size),
        tensor=demo.verdict.subject.name if demo.verdict.subject else "",
        packages=["torch"],
    )


def _loss_and_grads(loop: LoopWriter) -> Lines:
    buffers = ", buffers" * bool(loop.run.buffers)
    detached = ", {name: x.detach() for name, x in buffers.items()}" * bool(buffers)
    body = [
        "params = {name: x.detach().requires_grad_() for name, x in params.items()}",
        f"loss{buffers} = forward(**params, **batch)",
        *["loss = loss * factor"] * loop.is_scaled,
        "grads = torch.autograd.grad(loss, list(params.values()))",
        f"return loss.detach(), dict(zip(params, grads, strict=True)){detached}",
    ]
    return function(
        "loss_and_grads", ["forward", "params", "batch", *["factor"] * loop.is_scaled], body
    )
