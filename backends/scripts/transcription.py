"""Running an adapter's own op functions so that they leave the framework's calls as source text.

The adapter's modules are executed again from their source, with a stand-in for the framework.
So a script cannot drift from the adapter, and holds only the calls that its case makes.
"""

import __future__

import ast
import builtins
import inspect
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from sbpcheck.backends.scripts.literals import nested

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@", "or": "|", "and": "&"}
_PLAIN = (bool, int, float, str, type(None))
_COMPARING = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@dataclass(frozen=True)
class Dialect:
    framework: str
    aliases: Mapping[str, str]  # by module, what the script imports it as
    is_tensor: Callable[[Any], bool]
    # The source of a value of the framework's own types, or None.
    literal: Callable[[Any], str | None]
    # Whether an attribute of a tensor is neither data nor a method, but leads to one.
    is_handle: Callable[[Any], bool] = lambda _: False


class Term:
    """A real tensor, module or function, with the source that stands for it."""

    def __init__(self, value: Any, text: str, transcript: "Transcript") -> None:
        self.value, self.text, self._transcript = value, text, transcript

    def __getattr__(self, name: str) -> Any:
        return self._transcript.part(getattr(self.value, name), f"{self.text}.{name}")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        show, (needed, by_name) = (
            self._transcript.literal,
            _without_defaults(self.value, arguments, named),
        )
        shown = [*map(show, needed), *(f"{name}={show(x)}" for name, x in by_name.items())]
        return self._transcript.make(
            f"{self.text}({', '.join(shown)})", self.value, arguments, named
        )

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        shown = ", ".join(map(self._transcript.subscript, parts)) or "()"
        return self._transcript.make(f"{self.text}[{shown}]", operator.getitem, (self, index), {})

    def __neg__(self) -> Any:
        return self._transcript.make(f"(-{self.text})", operator.neg, (self,), {})

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return True


def _operator(name: str, sign: str, reflected: bool) -> Callable[[Term, Any], Any]:
    def apply(term: Term, other: Any) -> Any:
        pair, transcript = (other, term) if reflected else (term, other), term._transcript
        text = f" {sign} ".join(map(transcript.literal, pair))
        return transcript.make(f"({text})", getattr(operator, f"__{name}__"), pair, {})

    return apply


for _name, _sign in (_BINARY | _COMPARING).items():
    setattr(Term, f"__{_name}__", _operator(_name, _sign, reflected=False))
for _name, _sign in _BINARY.items():
    setattr(Term, f"__r{_name}__", _operator(_name, _sign, reflected=True))


class Transcript:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._made: dict[str, str] = {}  # by variable, its expression
        self._count = 0

    def load(self, module: ModuleType, others: Collection[ModuleType] = ()) -> ModuleType:
        """A copy of a module that calls the framework through terms, as do its `others`."""

        def import_(name: str, *rest: Any) -> Any:
            found = builtins.__import__(name, *rest)
            if name.partition(".")[0] == self._dialect.framework:
                return self.part(found, found.__name__)
            return self.load(found, others) if found in others else found

        copy = ModuleType(module.__name__)
        vars(copy)["__builtins__"] = {**vars(builtins), "__import__": import_}
        lazy_annotations = __future__.annotations.compiler_flag
        exec(
            compile(inspect.getsource(module), module.__name__, "exec", lazy_annotations),
            vars(copy),
        )
        return copy

    def term(self, value: Any, name: str) -> Term:
        return Term(value, name, self)

    def part(self, value: Any, text: str) -> Any:
        """An attribute. Data such as a shape comes as it is, and so steers the adapter's code."""
        acts = inspect.ismodule(value) or (callable(value) and not inspect.isclass(value))
        live = acts or self._dialect.is_tensor(value) or self._dialect.is_handle(value)
        return Term(value, self._dialect.aliases.get(text, text), self) if live else value

    def make(self, text: str, call: Callable[..., Any], arguments: Any, named: Any) -> Any:
        """A call that raises is written down too: the script may be there to show just that."""
        try:
            value = call(*_real(arguments), **_real(named))
        except Exception:
            self._made[f"t{self._count + 1}"] = text  # Another try at it takes its place.
            raise
        if self._dialect.is_tensor(value):
            self._count += 1
            self._made[name := f"t{self._count}"] = text
            return Term(value, name, self)
        if isinstance(value, tuple | list) and any(map(self._dialect.is_tensor, value)):
            return Term(value, text, self)
        return self.part(value, text)

    def finish(self, on_one_device: Callable[[], object]) -> None:
        """After a call has raised: add the calls that follow it when the same op runs unsharded.

        Without them, the script would go on failing once its fault is mended.
        """
        begun, self._made, self._count = self._made, {}, 0
        try:
            on_one_device()
        except Exception:
            self._made = begun
        else:
            self._made |= begun

    def lines(self, target: str, result: Term | None) -> list[str]:
        """The statements so far, which give `target`: as `result`, or by the call that raised."""
        made, self._made, self._count = self._made, {}, 0
        last = result.text if result else next(reversed(made))
        # In torch, a method that ends in `_` writes to its tensor.
        kept = {n: text for n, text in made.items() if n != last and re.search(r"\w_\(", text)}
        statements = [*kept.values(), f"{target} = {last}"]
        for name, text in reversed(made.items()):
            used = re.compile(rf"\b{name}\b")
            if (count := sum(len(used.findall(each)) for each in statements)) == 1:
                statements = [used.sub(lambda _: text, each) for each in statements]  # noqa: B023
            elif count:
                statements.insert(0, f"{name} = {text}")
        return [ast.unparse(ast.parse(each)) for each in statements]  # with no spare brackets

    def subscript(self, part: Any) -> str:
        if not isinstance(part, slice):
            return "..." if part is ... else self.literal(part)
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":")

    def literal(self, value: Any) -> str:
        if isinstance(value, Term):
            return value.text
        if own := self._dialect.literal(value):
            return own
        if isinstance(value, np.ndarray):
            return (
                f"np.array({nested(value, 'np')})"
                if value.size
                else f"np.zeros({value.shape}, int)"
            )
        if isinstance(value, tuple | list):
            inner = ", ".join(map(self.literal, value))
            return (
                f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
            )
        return f'float("{value}")' if isinstance(value, float) and value - value else repr(value)


def _without_defaults(
    function: Any, arguments: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError):  # A built-in function may have no signature.
        return arguments, named

    def is_default(name: str, value: Any) -> bool:
        default = declared[name].default if name in declared else inspect.Parameter.empty
        return type(value) is type(default) and isinstance(value, _PLAIN) and value == default

    needed, names = list(arguments), list(declared)
    while 0 < len(needed) <= len(names) and is_default(names[len(needed) - 1], needed[-1]):
        needed.pop()
    return needed, {name: x for name, x in named.items() if not is_default(name, x)}


def _real(value: Any) -> Any:
    if isinstance(value, Term):
        return value.value
    if isinstance(value, dict):
        return {name: _real(each) for name, each in value.items()}
    return type(value)(map(_real, value)) if type(value) in (tuple, list) else value
