"""The example arguments of a call, with their tensors taken out."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sbpcheck.oracle.calls.signature import Parameter
from sbpcheck.oracle.tensors.dtypes import Array, kind_of, numpy_name

# The position or keyword of an argument, and the way from there to one leaf, as in `['bias']`.
Path: TypeAlias = tuple[int | str, str]


@dataclass(frozen=True)
class Arguments:
    paths: Sequence[Path]
    leaves: Sequence[Any]  # with None for each tensor
    tensors: dict[int, Array]  # by their places among the leaves
    unflatten: Callable[[list[Any]], tuple[Sequence[Any], dict[str, Any]]]

    @property
    def examples(self) -> list[Array]:
        return list(self.tensors.values())

    def apply(self, function: Callable[..., Any], tensors: Iterable[Any], *first: Any) -> Any:
        """Call it with these in the places of the examples."""
        given = dict(zip(self.tensors, tensors, strict=True))
        args, kwargs = self.unflatten([given.get(n, x) for n, x in enumerate(self.leaves)])
        return function(*first, *args, **kwargs)

    def parameters(self, function: Callable[..., Any]) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(label_of(self.paths[n], function), numpy_name(x.dtype), x.shape)
            for n, x in self.tensors.items()
        )

    @property
    def form(self) -> str:
        """Which arguments are given and of what kind, with no sizes or other numbers."""
        kinds = {f"{key}={self._kind(n)}" for n, (key, _) in enumerate(self.paths)}
        return " ".join(sorted(kinds))

    def _kind(self, place: int) -> str:
        if (x := self.tensors.get(place)) is not None:
            return "empty" if not x.size else f"{kind_of(x.dtype)}{'s' * bool(x.ndim)}"
        leaf = self.leaves[place]
        if leaf is None or isinstance(leaf, bool | str):
            return repr(leaf)
        return type(leaf).__name__ + "s" * bool(self.paths[place][1])


def label_of(path: Path, function: Callable[..., Any] | None = None) -> str:
    key, rest = path
    if isinstance(key, str):
        return key + rest
    try:
        declared = list(inspect.signature(function).parameters.values()) if function else []
    except (TypeError, ValueError):  # A built-in function may have no signature.
        declared = []
    names = [x.name for x in declared if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return (names[key] if key < len(names) else f"args[{key}]") + rest
