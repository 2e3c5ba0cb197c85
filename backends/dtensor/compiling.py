"""Running a case's steps under `torch.compile`.

The steps are written down first, so that Dynamo traces the framework's calls and not the runner.
An op that a subclass wrote needs real tensors, so a case that has one is compiled step by step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo

from sbpcheck.backends.dtensor.refusals import Call, noting
from sbpcheck.backends.protocol import UnsupportedError

# By mode.
COMPILERS = {"compile": "aot_eager", "compile-inductor": "inductor"}
# Steps share their functions, and by default Dynamo gives up on a function after 8 variants.
_MANY_VARIANTS = {"recompile_limit": 10_000, "accumulated_recompile_limit": 10_000}


class Compiler:
    """One of torch's, for one case, with a note of whether a graph has run."""

    def __init__(self, name: str) -> None:
        torch._dynamo.reset()  # Or after 8 cases it would give up compiling.
        self._graph_ran = False

        def witness(graph: Any, examples: Any) -> Callable[..., Any]:
            compiled = torch._dynamo.lookup_backend(name)(graph, examples)

            def run_graph(*tensors: Any) -> Any:
                self._graph_ran = True
                return compiled(*tensors)

            return run_graph

        self._backend = witness

    def compiled(self, function: Callable[..., Any], fullgraph: bool) -> Callable[..., Any]:
        return torch.compile(function, backend=self._backend, fullgraph=fullgraph, dynamic=False)

    def run(self, steps: Callable[[], list[Any]]) -> list[Any]:
        """It raises unless they use a graph."""
        with torch._dynamo.config.patch(_MANY_VARIANTS):
            results = steps()
        if not self._graph_ran:
            raise UnsupportedError("torch.compile ran no graph, so this would only test eager mode")
        return results


class NeedsTensorsError(Exception):
    """A step cannot be written down, because its op looks at its operands."""


@dataclass(frozen=True)
class Pending:
    """The result of a step that has not run yet. Only the adapter's own ops are given one."""

    number: int


class Recording:
    def __init__(self) -> None:
        self.asked = Call()  # what the user asked of the step that is being written down
        self._tensors: list[torch.Tensor] = []
        # A call's operands count steps from 0 up, and tensors from -1 down.
        self._calls: list[tuple[Callable[..., Any], tuple[int, ...], dict[str, Any]]] = []
        self._asked: list[Call] = []

    def write(self, call: Callable[..., Any], *operands: Any, **arguments: Any) -> Pending:
        self._calls.append((call, tuple(map(self._number, operands)), arguments))
        self._asked.append(self.asked)
        return Pending(len(self._calls) - 1)

    def compiled(self, outputs: Sequence[Pending], compiler: Compiler) -> Callable[[], list[Any]]:
        """A call that compiles the steps into one graph the first time."""
        calls, wanted = self._calls, [output.number for output in outputs]
        # After the last step come the compiler's own passes, for which the user asked nothing.
        asked, tracing = [*self._asked, Call()], len(calls)

        def reach(step: int) -> int:
            nonlocal tracing
            tracing = step
            return step

        # So it runs while Dynamo traces, and only then.
        torch.compiler.assume_constant_result(reach)  # type: ignore[no-untyped-call, unused-ignore]

        def steps(*tensors: torch.Tensor) -> list[Any]:
            made: list[Any] = []
            for call, operands, arguments in calls:
                reach(len(made))
                made.append(
                    call(*[made[n] if n >= 0 else tensors[~n] for n in operands], **arguments)
                )
            reach(len(made))
            return [made[n] for n in wanted]

        function = compiler.compiled(steps, fullgraph=True)

        def call() -> list[Any]:
            with noting(lambda: asked[tracing]):
                return compiler.run(lambda: function(*self._tensors))

        return call

    def _number(self, operand: Any) -> int:
        if isinstance(operand, Pending):
            return operand.number
        if not any(operand is tensor for tensor in self._tensors):
            self._tensors.append(operand)
        return ~[operand is tensor for tensor in self._tensors].index(True)
