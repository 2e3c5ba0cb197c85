"""Running a case's steps as one graph of `torch.compile`.

The steps are written down first, so that Dynamo traces the framework's calls and not the runner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo

from sbpcheck.backends.protocol import UnsupportedError

# By mode.
COMPILERS = {"compile": "aot_eager", "compile-inductor": "inductor"}


@dataclass(frozen=True)
class Pending:
    """The result of a step that has not run yet."""

    number: int


class Recording:
    def __init__(self) -> None:
        self._tensors: list[torch.Tensor] = []
        # A call's operands count steps from 0 up, and tensors from -1 down.
        self._calls: list[tuple[Callable[..., Any], tuple[int, ...], dict[str, Any]]] = []

    def write(self, call: Callable[..., Any], *operands: Any, **arguments: Any) -> Pending:
        self._calls.append((call, tuple(map(self._number, operands)), arguments))
        return Pending(len(self._calls) - 1)

    def compiled(self, outputs: Sequence[Pending], compiler: str) -> Callable[[], list[Any]]:
        """A call that compiles the first time. It raises unless a graph makes the outputs."""
        calls, wanted, graphs_run = self._calls, [output.number for output in outputs], set[int]()

        def steps(*tensors: torch.Tensor) -> list[Any]:
            made: list[Any] = []
            for call, operands, arguments in calls:
                made.append(
                    call(*[made[n] if n >= 0 else tensors[~n] for n in operands], **arguments)
                )
            return [made[n] for n in wanted]

        def witness(graph: Any, examples: Any) -> Callable[..., Any]:
            compiled = torch._dynamo.lookup_backend(compiler)(graph, examples)

            def run_graph(*tensors: Any) -> Any:
                graphs_run.add(id(graph))
                return compiled(*tensors)

            return run_graph

        torch._dynamo.reset()  # Or after 8 cases it would give up compiling `steps`.
        function = torch.compile(steps, backend=witness, fullgraph=True)

        def call() -> list[Any]:
            results = function(*self._tensors)
            if not graphs_run:
                raise UnsupportedError(
                    "torch.compile ran no graph, so this would only test eager mode"
                )
            return results

        return call

    def _number(self, operand: Any) -> int:
        if isinstance(operand, Pending):
            return operand.number
        if not any(operand is tensor for tensor in self._tensors):
            self._tensors.append(operand)
        return ~[operand is tensor for tensor in self._tensors].index(True)
