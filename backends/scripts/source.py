"""Pieces of Python source."""

import textwrap
from collections.abc import Iterable, Sequence

from sbpcheck.oracle.tensors.splits import Region
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

Lines = list[str]


def indented(lines: Iterable[str]) -> Lines:
    return [textwrap.indent(line, "    ") for line in lines]


def block(head: str, body: Iterable[str]) -> Lines:
    return [f"{head}:", *indented(body)]


def function(name: str, parameters: Iterable[str], body: Iterable[str]) -> Lines:
    return block(f"def {name}({', '.join(parameters)})", body)


def paragraphs(*each: Sequence[str]) -> Lines:
    """With a blank line between those that have something in them."""
    return [line for lines in each if lines for line in ("", *lines)][1:]


def targets(names: Sequence[str]) -> str:
    """The left side of an assignment that unpacks."""
    return f"({names[0]},)" if len(names) == 1 else ", ".join(names)


def mapping(entries: Iterable[tuple[str, str]]) -> str:
    return f"{{{', '.join(f'{key!r}: {value}' for key, value in entries)}}}"


def sliced(name: str, region: Region, shape: Shape) -> str:
    """As in `x[:, 2:4]`."""
    parts = [
        ":" if len(span) == length else f"{span.start}:{span.stop}"
        for span, length in zip(region, shape, strict=True)
    ]
    while parts and parts[-1] == ":":
        parts.pop()
    return f"{name}[{', '.join(parts)}]" if parts else name


def type_name(tensor: TensorType) -> str:
    return f"{tensor.dtype.name}{list(tensor.shape)}"


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def text(words: str) -> str:
    """A string, in pieces that a formatter can put on lines of their own."""
    pieces = textwrap.wrap(words, 72, drop_whitespace=False, replace_whitespace=False)
    return " ".join(map(repr, pieces or [""]))


def attribute(home: object, dotted: str) -> object:
    """What a script gets by that name, or None."""
    for part in dotted.split("."):
        home = getattr(home, part, None)
    return home
