"""Writing a model down once, with the layouts that its kinds of parallelism give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.programs.graph import Graph, Input, Step, Value, add_step
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType
from sbpcheck.oracle.training.description import Buffer, Field, Layer, Parameter, Training, Uniform
from sbpcheck.oracle.training.optimizers import Adam, Optimizer, Sgd

# `replica` is a data axis that ZeRO leaves alone.
Role = Literal["replica", "data", "model"]
Cut = Literal["column", "row", ""]

ROWS, COLUMNS = Split(0), Split(1)
_CUTS: dict[Cut, Entry] = {"column": ROWS, "row": COLUMNS, "": B}


@dataclass(frozen=True)
class Settings:
    """The options that every training scenario has."""

    steps: int
    accumulate: int
    optimizer: str
    clip: float
    dtype: str
    via: str


class Model:
    """Every stage has a mesh of one shape, whose axes have the same roles."""

    def __init__(
        self, settings: Settings, axes: dict[Role, int], zero: int = 0, gain: float = 1
    ) -> None:
        """`gain` is by how much a linear layer changes the size of its input."""
        self.settings, self.zero, self.gain = settings, zero, gain
        self.roles: list[Role] = [*axes] or ["model"]
        self.shape = tuple(axes.values()) or (1,)
        self.values: list[Value] = []
        self.parameters: list[Parameter] = []
        self.fields: list[Field] = []
        self.buffers: list[Buffer] = []
        self.layers: list[Layer] = []

    def mesh(self, stage: int) -> Mesh:
        size = math.prod(self.shape)
        return Mesh(self.shape, tuple(range(stage * size, (stage + 1) * size)))

    def layout(self, data: Entry = B, model: Entry = B, replica: Entry | None = None) -> Layout:
        entries = {"replica": replica or data, "data": data, "model": model}
        return Layout(entries[role] for role in self.roles)

    def type_of(self, number: int) -> TensorType:
        return self.values[number].type

    def input(self, shape: Shape, mesh: Mesh, layout: Layout, dtype: str = "") -> int:
        tensor = TensorType(parse_dtype(dtype or self.settings.dtype), shape, mesh, None)
        self.values.append(Input(tensor.laid_out(layout)))
        return len(self.values) - 1

    def field(
        self, name: str, shape: Shape, stage: int = 0, layout: Layout | None = None, **how: Any
    ) -> int:
        """By default it is split by rows along the data axes."""
        dtype = how.pop("dtype", "")
        number = self.input(shape, self.mesh(stage), layout or self.layout(ROWS), dtype)
        self.fields.append(Field(name, number, **how))
        return number

    def parameter(
        self, name: str, shape: Shape, mesh: Mesh, start: Uniform, model: Entry = B
    ) -> int:
        """Its value as the program uses it: under ZeRO's stage 3, after it is gathered."""
        whole = self.layout(B, model)
        free = [dim for dim in range(len(shape)) if Split(dim) != model]
        split = self.layout(Split((*free, 0)[0]), model, replica=B)
        own, gradient, state = (split if self.zero >= stage else whole for stage in (3, 2, 1))
        number = self.input(shape, mesh, own)
        self.parameters.append(Parameter(name, number, start, gradient, state))
        return number if own == whole else self.op("cast", number, to=whole)

    def op(self, name: str, *operands: int, **arguments: Any) -> int:
        add_step(self.values, name, operands, arguments)
        return len(self.values) - 1

    def cast(self, x: int, stage: int | None = None) -> int:
        """To a split batch that the model axis replicates, on its own stage or on another."""
        mesh = self.type_of(x).mesh if stage is None else self.mesh(stage)
        if self.type_of(x).layout == self.layout(ROWS) and mesh == self.type_of(x).mesh:
            return x
        return self.op("cast", x, to=self.layout(ROWS), mesh=mesh)

    def weight(self, name: str, x: int, outputs: int, cut: Cut) -> int:
        """That of a linear layer on x: outputs by inputs."""
        inputs, entry = self.type_of(x).shape[-1], _CUTS[cut]
        start = Uniform(self.gain * math.sqrt(3 / inputs))
        return self.parameter(name, (outputs, inputs), self.type_of(x).mesh, start, entry)

    def linear(
        self,
        name: str,
        x: int,
        outputs: int,
        cut: Cut = "",
        tied: tuple[str, int] | None = None,
        half: bool = False,
    ) -> int:
        """x times a weight, plus a bias. `tied` is the name and value of a weight to share."""
        named, weight = tied or (f"{name}.weight", self.weight(f"{name}.weight", x, outputs, cut))
        mesh, entry = self.type_of(x).mesh, ROWS if cut == "column" else B
        bias = self.parameter(f"{name}.bias", (outputs,), mesh, Uniform(0.5), entry)
        a, weight, bias = (self.astype(n, "f16") if half else n for n in (x, weight, bias))
        y = self.op("matmul", a, self.op("transpose", weight))
        y = self.op("bias_add", self.cast(y) if cut == "row" and self.split_model else y, bias)
        self.layers.append(Layer("linear", name, x, (y,), (named, f"{name}.bias")))
        return y

    def embedding(
        self, name: str, indices: int, shape: Shape, entry: Entry = B, padding: int | None = None
    ) -> int:
        table = self.parameter(
            f"{name}.weight", shape, self.type_of(indices).mesh, Uniform(), entry
        )
        padded = {} if padding is None else {"padding": padding}
        y = self.cast(self.op("embedding", table, indices, **padded))
        self.layers.append(Layer("embedding", name, indices, (y,), (f"{name}.weight",), padding))
        return y

    def layer_norm(self, name: str, x: int, **arguments: Any) -> int:
        line, mesh = self.type_of(x).shape[-1:], self.type_of(x).mesh
        weight = self.parameter(f"{name}.weight", line, mesh, Uniform(0.5, centre=1))
        bias = self.parameter(f"{name}.bias", line, mesh, Uniform(0.5))
        return self.op("layer_norm", x, weight, bias, **arguments)

    def astype(self, x: int, dtype: str) -> int:
        return self.op("astype", x, dtype=parse_dtype(dtype))

    @property
    def split_model(self) -> bool:
        return "model" in self.roles and math.prod(self.shape) > 1

    def classify(self, logits: int, stage: int, reduction: str = "mean") -> int:
        rows, classes = self.type_of(logits).shape
        logits = self.cast(logits)
        labels = self.field("labels", (rows,), stage, below=classes, dtype="i64")
        return self.op("cross_entropy", logits, labels, reduction=reduction)

    def training(
        self, loss: int, rate: float, data_axes: Sequence[int] | None = None, **more: Any
    ) -> Training:
        """`more` are fields of `Training`."""
        settings, last = self.settings, self.values[loss]
        assert isinstance(last, Step)
        if settings.clip and settings.clip < 1e-3:
            raise InputError(f"clip={settings.clip} is too small; use 0.001 or more, or 0 for none")
        own_axes = [axis for axis, role in enumerate(self.roles) if role != "model"]
        training = Training(
            Graph(tuple(self.values)),
            tuple(self.parameters),
            tuple(self.fields),
            loss,
            _optimizer(settings.optimizer, rate),
            settings.steps,
            settings.accumulate,
            mean=last.keywords.get("reduction", last.op) == "mean",
            targets=last.operands[1] if last.op == "cross_entropy" else None,
            buffers=tuple(self.buffers),
            clip=settings.clip,
            native=settings.via == "native",
            layers=tuple(self.layers),
            data_axes=tuple(own_axes if data_axes is None else data_axes),
            zero=self.zero,
        )
        return replace(training, **more)


def _optimizer(name: str, rate: float) -> Optimizer:
    return Adam(rate) if name == "adam" else Sgd(rate, 0.9 if name == "momentum" else 0)
