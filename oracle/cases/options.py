"""The options of scenarios: the `NAME=VALUE` parts of their ids."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.arguments import parse_integer, parse_number


@dataclass(frozen=True)
class Option:
    default: str
    # From the text, the value. Its error says what to use, and the id's parser adds the name.
    parse: Callable[[str], Any]
    legal: str  # in words
    simple: tuple[str, ...] = ()  # for shrinking: some values, the simplest first
    show: Callable[[Any], str] = str

    def simpler(self, text: str) -> Iterator[str]:
        yield from self.simple[: self.simple.index(text)] if text in self.simple else self.simple


def one_of(default: str, *choices: str) -> Option:
    """The choices go from the simplest to the least simple."""

    def parse(text: str) -> str:
        if text not in choices:
            raise InputError("it is unknown")
        return text

    return Option(default, parse, " or ".join(choices), choices)


def whole(default: int, low: int, high: int) -> Option:
    simple = tuple(str(n) for n in range(low, min(low + 3, high + 1)))
    return Option(str(default), _within(parse_integer, low, high), f"{low} to {high}", simple)


def number(default: float, low: float, high: float) -> Option:
    parse = _within(parse_number, low, high)
    return Option(str(default), parse, f"{low:g} to {high:g}", (str(low),))


def _within(parse: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if not low <= (value := parse(text)) <= high:
            raise InputError("it is out of range")
        return value

    return checked
