"""BERT's embeddings and one encoder layer, split as Megatron-LM splits them."""

from sbpcheck.oracle.tensors.layout import B
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.models.builder import COLUMNS, ROWS, Model, Settings

BATCH, LENGTH, WIDTH, HEADS, INNER = 4, 10, 8, 4, 16
WORDS, TYPES, POSITIONS = 50, 2, 16
EPS = 1e-12
# Enough for a weight that f64 cannot tell from zero. More would cost the scores their last bits.
_MASKED = 64
# BERT's weights start small too. With larger ones, each layer would magnify the error bounds.
_GAIN = 0.25


def bert_layer(settings: Settings, ranks: str, inputs: str) -> Training:
    model = Model(settings, {"model": int(ranks)}, gain=_GAIN)

    def integers(name: str, below: int, dtype: str = "i64") -> int:
        return model.field(
            name, (BATCH, LENGTH), below=below, drawn=inputs == "randint", dtype=dtype
        )

    word, kind, position = (
        model.embedding(name, integers(field, rows), (rows, WIDTH), entry)
        for name, field, rows, entry in (
            ("word", "ids", WORDS, ROWS),
            ("type", "types", TYPES, B),
            ("position", "positions", POSITIONS, COLUMNS),
        )
    )
    x = model.op("add", model.op("add", word, kind), position)
    x = model.layer_norm("embedded", x, eps=EPS)
    attended = _attention(model, x, model.astype(integers("mask", 2), settings.dtype))
    x = model.layer_norm("attended", model.op("add", attended, x), eps=EPS)

    hidden = model.op("gelu", model.linear("up", x, INNER, "column"), approximate="none")
    x = model.op("add", model.linear("down", hidden, WIDTH, "row"), x)
    y = model.cast(model.layer_norm("encoded", x, eps=EPS))
    target = model.field("target", (BATCH, LENGTH, WIDTH))
    return model.training(model.op("mse", y, target, reduction="mean"), rate=0.01, evaluation=y)


def _attention(model: Model, x: int, mask: int) -> int:
    depth = WIDTH // HEADS

    def by_head(name: str, perm: tuple[int, ...]) -> int:
        y = model.op(
            "reshape", model.linear(name, x, WIDTH, "column"), shape=(-1, LENGTH, HEADS, depth)
        )
        return model.op("transpose", y, perm=perm)

    query, key = by_head("query", (0, 2, 1, 3)), by_head("key", (0, 2, 3, 1))
    scores = model.op("mul", model.op("matmul", query, key), scalar=depth**-0.5)
    penalty = model.op("mul", model.op("add", mask, scalar=-1), scalar=_MASKED)
    scores = model.op("add", scores, model.op("reshape", penalty, shape=(-1, 1, 1, LENGTH)))
    mixed = model.op("matmul", model.op("softmax", scores, axis=-1), by_head("value", (0, 2, 1, 3)))
    mixed = model.op("transpose", mixed, perm=(0, 2, 1, 3))
    return model.linear(
        "output", model.op("reshape", mixed, shape=(-1, LENGTH, WIDTH)), WIDTH, "row"
    )
