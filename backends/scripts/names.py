"""The variables of a program's script."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Graph, Step

# What a name starts with, in a function and in the lines for one device and for the mesh.
INSIDE, EXPECTED, ACTUAL = "", "expected", "actual"
_ROLES = {
    "gradient": "the gradient of {}",
    "update": "{} after a step",
    "argument": "its argument {}",
}


def distributed(name: str) -> str:
    return f"dist_{name}"


def distinct(wishes: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Each as it wishes, or else with the first number that is free."""
    made, used = [], set(taken)
    for wish in wishes:
        choices = (f"{wish}{n if n > 1 else ''}" for n in count(1))
        made.append(next(name for name in choices if name not in used))
        used.add(made[-1])
    return made


def needed(graph: Graph, wanted: Iterable[int]) -> list[tuple[int, Step]]:
    """The steps that lead to these values, with their numbers."""
    found, steps = set(wanted), []
    for number, value in reversed(list(enumerate(graph.values))):
        if number in found and isinstance(value, Step):
            found.update(value.operands)
            steps.append((number, value))
    return steps[::-1]


@dataclass(frozen=True)
class Names:
    graph: Graph
    cotangent_name: str
    side: str = INSIDE

    @cached_property
    def given(self) -> list[int]:
        """The values that are made before the program runs: its inputs, and random ones."""
        sources = (n for n, x in enumerate(self.graph.values) if x in self.graph.sources)
        return sorted([*self.graph.inputs, *sources])

    @cached_property
    def results(self) -> list[int]:
        return [n for n in self.graph.outputs if n not in self.given]

    @cached_property
    def plain(self) -> dict[int, str]:
        """An input is named after the first operand that it is."""
        wishes: dict[int, str] = {}
        for step in self.graph.steps:
            own = OPS[step.op].operands
            for position, n in enumerate(step.operands):
                wishes.setdefault(n, own[min(position, len(own) - 1)])
        made = [n for n in range(len(self.graph.values)) if n not in self.given]
        names = distinct([*(wishes.get(n, "x") for n in self.given), *("out" for _ in made)])
        return dict(zip([*self.given, *made], names, strict=True))

    @cached_property
    def values(self) -> dict[int, str]:
        names = {n: self._own(name) for n, name in self.plain.items()}
        if self.side:
            names |= dict(zip(self.results, distinct([self.side] * len(self.results)), strict=True))
        return names

    @property
    def cotangent(self) -> str:
        return self._own(self.cotangent_name)

    @property
    def fed(self) -> list[str]:
        """For each of `Graph.fed_types`."""
        inputs = [self.values[n] for n in self.graph.inputs]
        return inputs + [self.cotangent] * bool(self.graph.grad)

    @property
    def arguments(self) -> list[str]:
        return [self.values[n] for n in self.given] + [self.cotangent] * bool(self.graph.grad)

    @property
    def gradients(self) -> list[str]:
        return [self._made_from(n, "grad") for n in self.graph.differentiated]

    @property
    def returned(self) -> list[str]:
        return [*(self.values[n] for n in self.results), *self.gradients]

    def of(self, answer: Answer) -> str:
        """The source of that tensor."""
        if answer.role == "result":
            return self.values[self.graph.outputs[answer.number]]
        if answer.role == "argument":
            return self.fed[answer.number]
        number = self.graph.inputs[answer.number]
        return self._made_from(number, "grad" if answer.role == "gradient" else "update")

    def updates(self, answers: Sequence[Answer]) -> list[str]:
        """The lines of the step of SGD, for those inputs that are compared after it."""
        numbers = (self.graph.inputs[x.number] for x in answers if x.role == "update")
        return [
            f"{self._made_from(n, 'update')} = "
            f"{self.values[n]} + {self._made_from(n, 'grad')} * {-self.graph.sgd}"
            for n in numbers
        ]

    def _own(self, name: str) -> str:
        return distributed(name) if self.side == ACTUAL else name

    def _made_from(self, number: int, what: str) -> str:
        several = len(self.graph.differentiated) > 1 or not self.side
        return "_".join(filter(None, [self.side, self.plain[number] * several, what]))


def describe(answer: Answer, inputs: Sequence[str]) -> str:
    """As in "the gradient of x"."""
    return _ROLES[answer.role].format(inputs[answer.number]) if answer.role in _ROLES else ""
