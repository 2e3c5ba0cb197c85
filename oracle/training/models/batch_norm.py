"""Batch norm whose statistics are shared within groups of consecutive ranks.

The mesh is groups by members. Each group has channels of its own in one global tensor, so a rank's
shard is just what it would hand to a synchronised batch norm layer.
"""

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.layout import B, Split
from sbpcheck.oracle.training.description import Buffer, Layer, Training, Uniform
from sbpcheck.oracle.training.models.builder import ROWS, Model, Settings

_HEIGHT, _WIDTH = 2, 3
_OVER = (0, 2, 3)


def grouped_batch_norm(
    settings: Settings,
    ranks: int,
    group: int,
    features: int,
    momentum: float,
    format: str,
    uneven: int,
    loss: str,
) -> Training:
    if ranks % group:
        raise InputError(f"group={group} does not divide the {ranks} ranks; use a size that does")
    groups, rows = ranks // group, 2 * group + uneven * (group - 1)
    model = Model(settings, {"replica": groups, "data": group})
    mesh, channels = model.mesh(0), groups * features
    nchw = (rows, channels, _HEIGHT, _WIDTH)
    by_channel = model.layout(ROWS, replica=Split(1))

    if format == "nchw":
        x = model.field("x", nchw, layout=by_channel)
    else:
        x = model.field(
            "x", (rows, *nchw[2:], channels), layout=model.layout(ROWS, replica=Split(3))
        )
        x = model.op("transpose", x, perm=(0, 3, 1, 2))
    # With a parameter before it, the gradient through the statistics counts.
    x = model.op("mul", x, model.parameter("gain", nchw[2:], mesh, Uniform(0.5, centre=1)))

    by_group = model.layout(B, replica=ROWS)
    affine = []
    for name, start in (("weight", Uniform(0.5, centre=1)), ("bias", Uniform(0.5))):
        shared = model.parameter(f"norm.{name}", (features,), mesh, start)
        tiled = model.op("concat", *[shared] * groups, axis=0) if groups > 1 else shared
        affine.append(model.op("cast", tiled, to=by_group))
    y = model.op("batch_norm", x, *affine)

    count = rows * _HEIGHT * _WIDTH
    centred = model.op(
        "add", x, model.op("mul", model.op("mean", x, axis=_OVER, keepdims=1), scalar=-1)
    )
    squares = model.op("sum", model.op("mul", centred, centred), axis=_OVER)
    moving = []
    for name, start, statistic, share in (
        ("mean", Uniform(0.5), model.op("sum", x, axis=_OVER), 1 / count),
        ("variance", Uniform(0.5, centre=1), squares, 1 / (count - 1)),
    ):
        moving.append(old := model.input((channels,), mesh, by_group))
        news = model.op("mul", model.op("cast", statistic, to=by_group), scalar=momentum * share)
        new = model.op("add", model.op("mul", old, scalar=1 - momentum), news)
        model.buffers.append(Buffer(f"norm.{name}", old, start, model.op("cast", new, to=by_group)))
    inferred = model.op("batch_norm", x, *affine, *moving)

    names = tuple(f"norm.{name}" for name in ("weight", "bias", "mean", "variance"))
    model.layers.append(
        Layer("batch_norm", "norm", x, (y, inferred), names, momentum=momentum, group_axis=1)
    )
    evaluation = model.op("cast", inferred, to=by_channel)
    y, target = model.op("cast", y, to=by_channel), model.field("target", nchw, layout=by_channel)
    rate = 0.1 if loss == "mean" else 0.001
    return model.training(model.op("mse", y, target, reduction=loss), rate, evaluation=evaluation)
