"""What goes into a step of training, and what is read after it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from sbpcheck.oracle.training.description import Training

V = TypeVar("V")

LOSS, NORM, EVALUATION = "the loss", "the global norm", "the evaluation"


def part_name(part: str, parameter: str) -> str:
    """Of its gradient, or of a piece of its optimizer state."""
    return f"the {part} of {parameter}"


def draw_name(name: str, microbatch: int) -> str:
    return f"the {name} drawn for microbatch {microbatch + 1}"


@dataclass(frozen=True)
class Microbatch(Generic[V]):
    fields: Mapping[int, V]  # by their numbers
    count: int  # how many terms its loss has, over all ranks


@dataclass
class Progress(Generic[V]):
    """After a step, by name. A rank may leave out what it does not hold."""

    loss: V | None = None
    # Accumulated and without the loss scale, but not yet clipped. Machinery may hide them.
    gradients: dict[str, V] = field(default_factory=dict)
    norm: V | None = None
    state: dict[str, list[V]] = field(default_factory=dict)
    variables: dict[str, V] = field(default_factory=dict)

    def named(self, training: Training) -> Iterator[tuple[str, V]]:
        yield from ((n, x) for n, x in ((LOSS, self.loss), (NORM, self.norm)) if x is not None)
        yield from ((part_name("gradient", name), x) for name, x in self.gradients.items())
        for name, state in self.state.items():
            parts = zip(training.optimizer.state, state, strict=True)
            yield from ((part_name(part, name), x) for part, x in parts)
        yield from self.variables.items()


class Trainer(Protocol[V]):
    """The loop over a backend's ops, or a framework's own machinery."""

    def step(self, microbatches: Sequence[Microbatch[V]]) -> Progress[V]: ...

    def evaluate(self, microbatch: Microbatch[V]) -> V | None: ...


def unpack_feed(
    training: Training, fed: Sequence[V], counts: Sequence[int]
) -> tuple[dict[str, V], V, list[Microbatch[V]]]:
    """The variables, the loss's cotangent and the microbatches. `fed` follows `fed_types`."""
    rest = iter(fed)
    variables, one = {variable.name: next(rest) for variable in training.variables}, next(rest)
    fields = [field.number for field in training.fed_fields]
    return variables, one, [Microbatch({n: next(rest) for n in fields}, count) for count in counts]
