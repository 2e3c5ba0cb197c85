"""The arguments of a sample of an op database, as source."""

import ast
import builtins
import keyword
from collections.abc import Sequence

from sbpcheck.backends.checking import Call
from sbpcheck.backends.scripts.names import distinct
from sbpcheck.oracle.calls.signature import Signature
from sbpcheck.oracle.demos.descriptions import NoScriptError

_TAKEN = (
    "mesh",
    "rank",
    "folder",
    "op",
    "expected",
    "actual",
    "shards",
    "self",
    "dist",
    "f",
    "call",
)


class _Source(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def tensor_names(signature: Signature, positional: Sequence[str] = ()) -> list[str]:
    """Those of the function's parameters, where they make good variables.

    `positional` names them for a function that does not say.
    """

    def is_good(name: str) -> bool:
        reserved = name in _TAKEN or keyword.iskeyword(name) or hasattr(builtins, name)
        return name.isidentifier() and name.islower() and not reserved

    known = {f"args[{n}]": name for n, name in enumerate(positional)}
    labels = [known.get(x.label, x.label) for x in signature.tensors]
    spare = iter([name for name in "xyz" if name not in labels] + ["x"] * len(labels))
    return distinct(name if is_good(name) else next(spare) for name in labels)


def arguments_of(call: Call, tensors: Sequence[str]) -> list[str]:
    """Each one's source, with these variables for the tensors."""

    def sources(*args: object, **kwargs: object) -> list[str]:
        return [*map(repr, args), *(f"{key}={x!r}" for key, x in kwargs.items())]

    given: list[str] = call.arguments.apply(sources, map(_Source, tensors))
    try:
        ast.parse(f"f({', '.join(given)})")
    except SyntaxError:
        raise NoScriptError("an argument of this sample cannot be written out") from None
    return given
