"""A training run over JAX's ops as a script of JAX alone."""

from sbpcheck.backends.jax.scripts.arrays import ARRAYS, sharding
from sbpcheck.backends.jax.scripts.frame import Frame, mesh_words, setting
from sbpcheck.backends.jax.scripts.steps import STAGE, Steps
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripts.forms import watchdog
from sbpcheck.backends.scripts.names import needed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.source import Lines, function, paragraphs
from sbpcheck.backends.scripts.training import IGNORED, LoopWriter, forward_functions, tolerance_of
from sbpcheck.oracle.demos.descriptions import TrainingDemo
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Uniform

_DISTRIBUTE = "return {name: jax.device_put(x, LAYOUTS[name]) for name, x in arrays.items()}"


def training_script(demo: TrainingDemo, frame: Frame, timeout: float) -> Script:
    run, graph = demo.training, demo.training.graph
    if run.native:
        raise UnsupportedError("the adapter has no training machinery; use via=ops")
    ignoring = f"{{targets}} = {{targets}}.at[:{{count}}].set({IGNORED})"
    loop = LoopWriter(demo, "jnp", lambda x: sharding(frame, x), _uniform, _labels, ignoring)
    steps = Steps(graph, frame, differentiates=True)
    functions = forward_functions(
        loop,
        lambda names, wanted, sharded: steps.lines(needed(graph, wanted), names, wanted, sharded),
    )
    has_one_mesh = len(frame.names) == 1
    definitions = paragraphs(
        [
            *loop.layouts(),
            f"cast = jax.{'reshard' if frame.meshes.explicit and has_one_mesh else 'device_put'}",
        ],
        [STAGE] * steps.needs_stages,
        functions,
        _loss_and_grads(loop, frame.jits, not has_one_mesh),
        loop.train(),
        function("distribute", ["arrays"], [_DISTRIBUTE]),
    )
    (expected, actual), (relative, absolute) = loop.calls(), tolerance_of(run)
    options = f"rtol={relative:g}, atol={absolute:g}"
    compared = loop.comparing(
        f"np.testing.assert_allclose(np.float64({{}}), np.float64({{}}), {options})"
    )
    sharded = frame.within(graph.mesh, [actual]) if has_one_mesh else [actual]
    body = paragraphs(
        ["random = np.random.RandomState(0)", *loop.data()],
        [expected, *watchdog(demo.verdict, timeout), *sharded, *compared],
    )
    return Script(
        frame.code(
            definitions, body, demo.verdict, x64=any(x.dtype.itemsize == 8 for x in graph.types)
        ),
        "training on sharded arrays",
        [],
        mesh_words(graph.mesh),
        setting(graph.world_size),
        frame.mode,
        demo.verdict.subject.name if demo.verdict.subject else "",
        ["jax", "jaxlib"],
    )


def _uniform(tensor: TensorType, within: Uniform) -> str:
    low, high = (round(within.centre + sign * within.width, 2) for sign in (-1, 1))
    numbers = f"random.uniform({low:g}, {high:g}, {tensor.shape})"
    return f"jnp.array({numbers}, {ARRAYS.dtype(tensor.dtype)})"


def _labels(tensor: TensorType, below: int) -> str:
    return f"jnp.array(random.randint({below}, size={tensor.shape}))"


def _loss_and_grads(loop: LoopWriter, jits: bool, has_stages: bool) -> Lines:
    factor, has_buffers = " * factor" * loop.is_scaled, bool(loop.run.buffers)
    scaled = f"lambda params: forward(**params, **batch){factor}"
    if has_buffers:
        inner = ["loss, buffers = forward(**params, **batch)", f"return loss{factor}, buffers"]
        made = "(loss, buffers), grads = jax.value_and_grad(scaled, has_aux=True)(params)"
        body = [*function("scaled", ["params"], inner), "", made, "return loss, grads, buffers"]
    elif has_stages:  # With no mesh set, `value_and_grad` would make its 1 on one device.
        one = "jax.device_put(np.ones((), loss.dtype), loss.sharding)"
        body = [f"loss, pullback = jax.vjp({scaled}, params)", f"return loss, *pullback({one})"]
    else:
        body = [f"return jax.value_and_grad({scaled})(params)"]
    parameters = ["forward", "params", "batch", *["factor"] * loop.is_scaled]
    static = "(0, 3)" if loop.is_scaled else "0"
    jitted = [f"loss_and_grads = jax.jit(loss_and_grads, static_argnums={static})"] * jits
    return paragraphs(function("loss_and_grads", parameters, body), jitted)
