"""A call's arguments and data as the source of a script."""

import ast
from collections.abc import Callable, Sequence

from sbpcheck.backends.checking import Attempt, Call
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.calls.one_device import Inputs
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Sharded


class _Source(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def arguments_source(call: Call) -> str:
    """The tensors are `x[0]`, `x[1]` and so on."""

    def source(*args: object, **kwargs: object) -> str:
        return ", ".join([*map(repr, args), *(f"{key}={x!r}" for key, x in kwargs.items())])

    names = [_Source(f"x[{n}]") for n in range(len(call.arguments.tensors))]
    text: str = call.arguments.apply(source, names)
    try:
        ast.parse(f"f({text})")
    except SyntaxError:
        raise UnsupportedError("an argument of this sample cannot be written out") from None
    return text


def trials_source(
    attempts: Sequence[Attempt],
    wholes: Sequence[Inputs],
    grad: bool,
    literal: Callable[[Array], str],
) -> str:
    """A tuple for each: the whole tensors, the shards of the partial ones, and the cotangents."""

    def listed(arrays: Sequence[Array]) -> str:
        return f"[{', '.join(map(literal, arrays))}]"

    def summands(x: Sharded) -> str:
        partial = x.type.known_layout.partial_axes()
        return listed([x.shards[rank] for rank in sorted(x.shards)]) if partial else "None"

    return "\n".join(
        f"    (\n        {listed(whole.values)},\n"
        f"        [{', '.join(map(summands, attempt.inputs))}],\n"
        f"        {listed(whole.cotangents if grad else [])},\n    ),"
        for attempt, whole in zip(attempts, wholes, strict=True)
    )
