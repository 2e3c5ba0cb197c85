"""The two sides of a script: the same calls on one device and on the mesh."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from sbpcheck.backends.scripts.names import ACTUAL, EXPECTED, Names
from sbpcheck.backends.scripts.source import Lines, function, joined
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.programs.graph import Graph, Step

_MOST_REPEATED = 2  # lines. Any more that both sides have become a function.
_MOST_CALLS = 3  # that a title names
_OPERATORS = {ast.MatMult: "@", ast.Add: "+", ast.Mult: "*", ast.Div: "/"}


@dataclass(frozen=True)
class Sides:
    functions: Lines
    expected: Lines
    actual: Lines


def both_sides(
    body: Callable[[Names, bool], Lines],
    names: Names,
    *,
    has_plain: bool,
    wrapper: str = "",
    more: tuple[str, ...] = (),
) -> Sides:
    """`body` gives the program's lines under some names, for sharded tensors or for plain ones.

    `wrapper` compiles the sharded side, as in "jax.jit({})". `more` are further parameters.
    """
    plain_names, sharded_names = (replace(names, side=side) for side in (EXPECTED, ACTUAL))
    plain, sharded = body(names, False) if has_plain else [], body(names, True)
    shared = plain == sharded and bool(wrapper or len(plain) > _MOST_REPEATED)

    def called(callee: str, own: Names) -> Lines:
        return [f"{', '.join(own.returned)} = {callee}({', '.join([*own.arguments, *more])})"]

    expected = called("f", plain_names) if shared else body(plain_names, False) if has_plain else []
    if not (shared or wrapper):
        return Sides([], expected, body(sharded_names, True))
    defined = function(
        "f", [*names.arguments, *more], [*sharded, f"return {', '.join(names.returned)}"]
    )
    return Sides(defined, expected, called((wrapper or "{}").format("f"), sharded_names))


def call_of(statement: str) -> str:
    """What the last of these lines does, as in "torch.gather", ".reshape()" or "x[...]"."""
    made = [node.value for node in ast.walk(ast.parse(statement)) if isinstance(node, ast.Assign)]
    node = made[-1] if made else None
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return f"the operator {_OPERATORS[type(node.op)]}"
    if isinstance(node, ast.Subscript):
        return "indexing"
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def telling_steps(graph: Graph) -> list[tuple[int, Step]]:
    """With their numbers. A cast after other steps mostly just fixes the result's layout."""
    steps = [(n, x) for n, x in enumerate(graph.values) if isinstance(x, Step)]
    return steps[:-1] if steps[-1][1].op == "cast" and steps[0][1].op != "cast" else steps


def in_turn(calls: list[str]) -> str:
    """As in "torch.sum after torch.gather"."""
    *earlier, last = dict.fromkeys(calls)
    if len(earlier) >= _MOST_CALLS:
        return f"a chain of {len(calls)} ops that ends in {calls[-1]}"
    return f"{last} after {joined(earlier)}" if earlier else last


def in_its_pass(call: str, verdict: Verdict, differentiates: bool) -> str:
    """A failure that needs no backward pass has been cut short of it."""
    is_late = differentiates and is_failure(verdict.status) and verdict.status != Status.WRONG
    return f"the backward pass of {call}" if is_late and verdict.status != Status.HANG else call
