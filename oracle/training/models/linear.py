"""The training scenarios made of linear layers. Once released, none of them changes."""

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.layout import B
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.models.builder import Model, Role, Settings


def _grid(parallel: str, ranks: int) -> tuple[dict[Role, int], int]:
    """The axes of a stage's mesh, and the number of the last stage."""
    kinds = parallel.split("-")
    roles: dict[str, Role] = {"replicas": "replica", "dp": "data", "mp": "model"}
    return {roles[kind]: ranks for kind in kinds if kind in roles}, int("pp" in kinds)


def mixed_parallel(settings: Settings, parallel: str, ranks: int) -> Training:
    """With three ranks along an axis, every split is uneven."""
    axes, last = _grid(parallel, ranks)
    model = Model(settings, axes)
    hidden = model.op("relu", model.linear("first", model.field("x", (8, 6)), 10, "column"))
    # A stage hands over whole rows, so the next one splits its columns anew.
    logits = (
        model.linear("second", model.cast(hidden, last), 4, "column")
        if last
        else model.linear("second", hidden, 4, "row")
    )
    return model.training(model.classify(logits, last), rate=0.1)


def pipeline(settings: Settings, size: str, ranks: int) -> Training:
    inputs, width, batch = (784, 512, 64) if size == "full" else (12, 8, 8)
    model = Model(settings, {"data": ranks})
    x = model.field("x", (batch, inputs), layout=model.layout(B))
    hidden = model.cast(model.op("relu", model.linear("first", x, width)), 1)
    hidden = model.op("relu", model.linear("second", hidden, width))
    loss = model.classify(model.linear("third", hidden, 10), 1, "sum")
    # The first stage's ranks all get the same samples, so its axis is none of data parallelism.
    return model.training(loss, rate=0.001 if size == "full" else 0.01, data_axes=())


def reshape_under_accumulation(settings: Settings) -> Training:
    model = Model(settings, {})
    x = model.field("x", (3, 8))
    for stage, name in enumerate(("first", "second")):
        x = model.op("reshape", model.cast(x, stage), shape=(-1, 2, 4))
        x = model.op("reshape", model.linear(name, x, 4), shape=(-1, 8))
    return model.training(model.classify(x, 1), rate=0.1)


def zero(
    settings: Settings, stage: int, parallel: str, ranks: int, half: int, loss: str
) -> Training:
    if half and settings.dtype != "f32":
        raise InputError("mixed precision keeps f32 weights; use dtype=f32, or half=0")
    model = Model(settings, _grid(parallel, ranks)[0], stage)
    y = model.linear("linear", model.field("x", (4, 8)), 4, "column", half=bool(half))
    y = model.cast(model.astype(y, "f32") if half else y)
    error = model.op("mse", y, model.field("target", (4, 4)), reduction=loss)
    return model.training(
        error, rate=0.1 if loss == "mean" else 0.005, loss_scale=200, evaluation=y
    )


def tied_weights(settings: Settings, parallel: str, ranks: int) -> Training:
    axes, last = _grid(parallel, ranks)
    model = Model(settings, axes)
    x = model.field("x", (8, 8))
    weight = model.weight("weight", x, 8, "column")
    hidden = model.op("relu", model.linear("first", x, 8, "column", ("weight", weight)))
    if last:
        weight = model.op("cast", weight, to=model.type_of(weight).layout, mesh=model.mesh(last))
    logits = model.linear("second", model.cast(hidden, last), 8, "column", ("weight", weight))
    return model.training(model.classify(logits, last), rate=0.1)


def _blocks(model: Model, x: int, last: int, inner: int) -> int:
    width = model.type_of(x).shape[-1]
    for stage, name in ((0, "first"), (last, "second")):
        hidden = model.linear(f"{name}.up", model.cast(x, stage), inner, "column")
        x = model.linear(f"{name}.down", model.op("gelu", hidden, approximate="tanh"), width, "row")
    return x


def mlp(settings: Settings, parallel: str, size: str) -> Training:
    width, inner = (64, 256) if size == "full" else (4, 6)
    axes, last = _grid(parallel, 2)
    model = Model(settings, axes)
    y = _blocks(model, model.layer_norm("norm", model.field("x", (4, width))), last, inner)
    # The label's one column is broadcast.
    wide = model.op("add", model.op("mul", y, scalar=-1), model.field("label", (4, 1), last))
    return model.training(model.op("mean", model.op("mul", wide, wide)), rate=0.001)


def global_norm(settings: Settings, parallel: str, zero: int) -> Training:
    """The biases of its row-split layers are replicated, and all else is split."""
    axes, last = _grid(parallel, 2)
    if zero and "data" not in axes:
        raise InputError("ZeRO splits along a data axis; use a parallel= with dp, or zero=0")
    model = Model(settings, axes, zero)
    y = _blocks(model, model.field("x", (4, 4)), last, 6)
    return model.training(model.classify(y, last), rate=0.1)


def pod(settings: Settings, replicas: int, loss: str) -> Training:
    model = Model(settings, {"data": replicas}, zero=1)
    indices = model.field("indices", (3 * replicas, 2, 1), below=128, dtype="i64")
    rows = model.embedding("embedding", indices, (128, 16), padding=-1)
    return model.training(model.op(loss, model.cast(rows, 1)), rate=0.1)
