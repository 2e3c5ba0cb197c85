"""What an adapter adds so that its cases get standalone scripts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from msgspec import Struct

from sbpcheck.backends.scripts.literals import Arrays
from sbpcheck.oracle.demos.descriptions import Demo, NoScriptError, ProgramDemo, TrainingDemo
from sbpcheck.oracle.tensors.tensor import TensorType

# An adapter may override these, and its cases still make the same calls.
_NO_CALLS = frozenset(["ops", "version", "gpus", "refusal", "spoils_ranks", "__init__"])
_OPS_OF_THE_LOOP = ["cast", "add", "mul", "div", "sqrt", "sum", "clamp"]


class Operand(Struct):
    """An input, in the framework's own terms."""

    name: str
    type: str  # as in "float32[4, 2]"
    layout: str  # as in "Shard(0)"
    is_replicated: bool


class Script(Struct):
    code: str  # It need not be formatted, and may import more than it uses.
    call: str  # what it calls, as in "torch.gather"
    operands: list[Operand]
    mesh: str  # as in "a mesh of shape (2, 2)"
    setting: str  # the versions, and what it runs on
    mode: str = ""  # as in "under jit, on Auto axes"
    tensor: str = ""  # the one that is wrong, as in "the gradient of x"
    packages: list[str] = []  # whose versions bear on it
    calls_sbpcheck: bool = False
    distrusts_one_device: bool = False  # whether its right answer is not from the same call


class Scripted(ABC):
    """Internal: the built-in adapters of torch and JAX are this."""

    arrays: Arrays
    terms: Mapping[str, str] = {}  # the framework's words for some of sbpcheck's

    @abstractmethod
    def scripts(self, demo: Demo, timeout: float) -> Iterator[Script]:
        """Ways to show it, the plainest first. The `world` is set, and it is not started.

        A script that may hang gives up after `timeout` seconds. Raises `NoScriptError`, or
        `UnsupportedError` as the adapter itself would.
        """

    @abstractmethod
    def operand(self, name: str, tensor: TensorType) -> Operand: ...

    @abstractmethod
    def setting(self, size: int) -> str:
        """As in `Script`, for a world of that size."""

    def script_environment(self) -> Mapping[str, str]:
        """The variables with which sbpcheck runs a script."""
        return {}

    def forking_scripts(self) -> AbstractContextManager[object]:
        """Has a script fork its ranks, which then need not import the framework again."""
        return nullcontext()


def ops_of(demo: Demo) -> list[str]:
    """Those of an adapter's `ops` that it runs."""
    if isinstance(demo, ProgramDemo):
        return [step.op for step in demo.graph.steps] + ["add", "mul"] * bool(demo.graph.sgd)
    if isinstance(demo, TrainingDemo) and not demo.training.native:
        return [step.op for step in demo.training.graph.steps] + _OPS_OF_THE_LOOP
    return []


def check_own_code(
    backend: object, built_in: type, ops: Iterable[str], is_own: Callable[[str], bool]
) -> None:
    """Raises `NoScriptError` if a subclass of an adapter runs other code than a script would."""
    kind = type(backend)
    if kind is built_in:
        return
    replaced = [op for op in dict.fromkeys(ops) if not is_own(op)]
    for base in (base for base in kind.__mro__ if base not in built_in.__mro__):
        own: Mapping[str, Any] = vars(base)
        methods = (name for name in own if callable(getattr(built_in, name, None)))
        replaced += [name for name in methods if name not in _NO_CALLS and name[:2] != "__"]
    if replaced:
        raise NoScriptError(
            f"{kind.__name__} overrides {', '.join(replaced)}, and a script cannot hold that code"
        )
