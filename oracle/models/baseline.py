"""What one device makes of a model: its start weights, its right results and their noise."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.noise import LIMIT, Measurement, nudged
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.oracle.limits import MAX_MODEL_ELEMENTS
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.labels import floats, narrowest
from sbpcheck.oracle.models.tasks import (
    Build,
    Built,
    Count,
    Counted,
    Nudge,
    Output,
    Seen,
    StoppedError,
    Tensors,
    Train,
    Trained,
    Worlds,
    unsupported,
)
from sbpcheck.oracle.tensors.dtypes import (
    Array,
    DType,
    from_numpy_name,
    numpy_name,
    precision,
    same,
    widen,
)

Kind: TypeAlias = Literal["loss", "buffer", "gradient", "weight"]

# The later draws move this many roundings, to meet every kink and tie that a rank could.
_NEAR_DRAWS, _FAR = 16, 3
_JUMP_ROOM = 1.5  # times the largest jump that any draw made
_TRULY_ZERO = 2.0**-10  # of what rounding leaves in its place
_USUAL_TAIL = 3.5  # standard deviations, for the worst of a few hundred elements


class Key(NamedTuple):
    """One tensor of a training run."""

    step: int
    kind: Kind
    name: str = ""
    batch: int = 0


def build(worlds: Worlds, seed: int, ranks: int) -> Built:
    """Raises `InputError` past the limit, if possible before the model is allocated."""
    counted = worlds.alone(Count(), Counted, fresh=True)
    _check_size(counted.elements, ranks, counted.steps)
    built = worlds.alone(Build(seed), Built)
    tensors = built.parameters | built.buffers
    _check_size(sum(x.size for x in tensors.values()), ranks, counted.steps)
    return built


def _check_size(elements: int, ranks: int, steps: int) -> None:
    if elements * (ranks + 4) * steps > MAX_MODEL_ELEMENTS:
        most = MAX_MODEL_ELEMENTS // ((ranks + 4) * steps)
        raise InputError(
            f"the model has {elements:,} elements, and the limit is {most:,} for {ranks} "
            f"rank{'s' * (ranks > 1)} and {steps} step{'s' * (steps > 1)}; build a smaller one"
        )


class ModelBaseline:
    """Raises `StoppedError` if the model has no one right result."""

    def __init__(self, worlds: Worlds, mesh: NamedMesh, seed: int) -> None:
        self._worlds, self.built = worlds, build(worlds, seed, mesh.size)
        given = self.built.parameters | self.built.buffers
        self.task = Train(given | _varied(self.built.parameters, seed), mesh, seed)
        own = self._finite_run()
        if own is None:  # A constant may be the only value that the model takes.
            self.task = Train(given, mesh, seed)
            own = self._flat(self._run())
        if not _is_finite(own):
            raise unsupported("the loss or a gradient is not finite on one device")
        self.own = own
        self.seen = self._watch()
        if self.seen.draws or not _equal(own, self._flat(self._run(seed=seed + 1))):
            raise randomness(self.seen.random, "the model")
        self.dtype = self.own_dtype = narrowest(
            [*map(from_numpy_name, self.seen.floats), *(x.dtype for x in own.values())]
        )
        self._spreads: dict[Key, _Spread] = {}
        self._draws, self._nudges_arithmetic = 0, True

    @cached_property
    def right(self) -> dict[Key, Array]:
        """In f64, where the code allows that."""
        try:
            wide = self._flat(self._run(wide=True))
        except StoppedError:
            return self.own
        fits = _shapes(wide) == _shapes(self.own) and _is_finite(wide)
        return wide if fits else self.own

    def narrow(self, dtype: DType) -> None:
        """From now on, the noise is that of this dtype if it is narrower."""
        if precision(dtype) < precision(self.dtype):
            self.dtype, self._spreads, self._draws = dtype, {}, 0

    def draw(self, count: int, keys: Collection[Key]) -> None:
        """Go on to this many draws. Only these tensors are measured from now on."""
        for number in range(self._draws, count):
            reach = 1 if number < _NEAR_DRAWS else _FAR
            made = self._flat(self._nudged_run(number, reach))
            for key in (key for key in keys if key in self.right):
                right = widen(self.right[key])
                got = made.get(key, np.zeros_like(right))
                if got.shape == right.shape:
                    self._spreads.setdefault(key, _Spread()).add(widen(got), right, reach == 1)
        self._draws = max(self._draws, count)

    def measure(self, key: Key) -> Measurement:
        """Flat. A gradient that one device does not make is zeros."""
        if key not in self.own:
            return Measurement(np.zeros(self.built.parameters[key.name].size), self.dtype, ())
        # With mixed precision, the weights stay in their own dtype.
        dtype = self.own[key].dtype if key.kind == "weight" else self.dtype
        whole = Measurement.of(widen(self.right[key]).ravel(), dtype, (), self.own[key].ravel())
        if not (spread := self._spreads.get(key)):
            return whole
        summary = (spread.noise.ravel(),)
        return replace(whole, deviations=summary, drawn_scale_noise=spread.scale_noise)

    def outputs(self, step: int, draw: int | None = None) -> list[list[Output]]:
        """Of the modules, for each batch."""
        run = self._run if draw is None else partial(self._nudged_run, draw, 1)
        seen = run(watch=True, trace=step).seen
        return seen.outputs if seen else []

    @cached_property
    def _cancelling(self) -> dict[str, float]:
        """The gradients that are truly zero, each with the size of the terms that cancel in it.

        Such is that of a bias before a batch norm. Each rank rounds its summand, which is about as
        large as the other gradients of that module.
        """
        made = {x.name: x for x in self.own if (x.step, x.kind) == (0, "gradient")}
        sizes = {name: _size(self.right[key]) for name, key in made.items()}
        zeros = [x for x, key in made.items() if sizes[x] < _TRULY_ZERO * _size(self.own[key])]
        return {
            name: max(
                y for x, y in sizes.items() if x.rpartition(".")[0] == name.rpartition(".")[0]
            )
            for name in zeros
        }

    def _nudged_run(self, number: int, reach: int, **changes: object) -> Trained:
        amount = reach * 2.0 ** (1 - precision(self.dtype))
        rounding = numpy_name(self.dtype) * (self.dtype != self.own_dtype)
        zeros = {name: amount * size for name, size in self._cancelling.items()}
        if self._nudges_arithmetic:
            with suppress(StoppedError):
                return self._run(nudge=Nudge(amount, 1 + number, True, rounding, zeros), **changes)
            self._nudges_arithmetic = False  # Some ops cannot be intercepted.
        return self._run(nudge=Nudge(amount, 1 + number, False, "", zeros), **changes)

    def _run(self, **changes: object) -> Trained:
        return self._worlds.alone(structs.replace(self.task, **changes), Trained)

    def _finite_run(self) -> dict[Key, Array] | None:
        try:
            made = self._flat(self._run())
        except StoppedError as error:
            if error.verdict.status != Status.ERROR:
                raise
            return None
        return made if _is_finite(made) else None

    def _watch(self) -> Seen:
        try:
            seen = self._run(watch=True).seen
        except StoppedError:  # Some code cannot run under hooks, and is judged without them.
            seen = None
        return seen or Seen([], None, False, [], [])

    def _flat(self, run: Trained) -> dict[Key, Array]:
        made = {}
        for number, step in enumerate(run.steps):
            assert step.loss is not None
            made[Key(number, "loss")] = step.loss
            for batch, buffers in enumerate(step.buffers):
                made |= {Key(number, "buffer", name, batch): x for name, x in buffers.items()}
            made |= {Key(number, "gradient", name): x for name, x in step.gradients.items()}
            made |= {Key(number, "weight", name): x for name, x in step.weights.items()}
        return made


def randomness(module: str | None, subject: str) -> StoppedError:
    source = {None: "its results change from one run to the next", "": "it draws random numbers"}
    cause = source.get(module, f"{module} draws random numbers, as dropout does")
    reason = f"{subject} is random: {cause}; set dropout to 0, or call eval() in build"
    return unsupported(reason, "random")


@dataclass
class _Spread:
    """How far the draws lie from a right value, with none of them kept."""

    count: int = 0  # of the near ones, which alone count for the root mean square
    squares: Array = field(default_factory=lambda: np.zeros(()))
    largest: Array = field(default_factory=lambda: np.zeros((), np.float32))
    scale_squares: float = 0.0

    def add(self, got: Array, right: Array, is_near: bool) -> None:
        deviation = np.asarray(np.subtract(got, right, dtype=np.float64))
        deviation[~np.isfinite(deviation)] = 0
        self.largest = np.maximum(self.largest, np.abs(deviation), dtype=np.float32)
        if is_near:
            scale_error = np.vdot(deviation, right) / np.vdot(right, np.asarray(right, np.float64))
            self.scale_squares += float(scale_error) ** 2 if np.isfinite(scale_error) else 0
            self.squares, self.count = self.squares + deviation**2, self.count + 1

    @property
    def noise(self) -> Array:
        """The more elements there are, the further out lies the worst of them."""
        tail = max(math.sqrt(2 * math.log(max(self.squares.size, 1))) / _USUAL_TAIL, 1)
        jump = self.largest * (_JUMP_ROOM / LIMIT)
        return np.asarray(np.maximum(np.sqrt(self.squares / self.count) * tail, jump))

    @property
    def scale_noise(self) -> float:
        return math.sqrt(self.scale_squares / self.count)


def _varied(parameters: Tensors, seed: int) -> Tensors:
    """Other values for the constant ones: a bias of zeros hides that each rank adds it."""
    varied = {}
    for name, x in floats(parameters).items():
        if x.size and np.all(x == x.flat[0]) and (x.size > 1 or not x.any()):
            room = abs(float(x.flat[0])) / 4 or 0.1
            varied[name] = nudged(widen(x), room, f"{name}/{seed}").astype(x.dtype)
    return varied


def _size(x: Array) -> float:
    return float(np.linalg.norm(widen(x).ravel()) / max(x.size, 1) ** 0.5)


def _is_finite(made: dict[Key, Array]) -> bool:
    return all(np.isfinite(x).all() for key, x in made.items() if key.kind in ("loss", "gradient"))


def _shapes(made: dict[Key, Array]) -> dict[Key, tuple[int, ...]]:
    return {key: x.shape for key, x in made.items()}


def _equal(a: dict[Key, Array], b: dict[Key, Array]) -> bool:
    return _shapes(a) == _shapes(b) and all(same(a[key], b[key]) for key in a)
