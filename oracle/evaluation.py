"""What a case is fed, and the right results for that."""

from dataclasses import dataclass
from typing import Any

from sbpcheck.oracle.case import Case
from sbpcheck.oracle.dtypes import Array
from sbpcheck.oracle.ops import PRIMITIVES
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.tape import Tape
from sbpcheck.oracle.tensor import Sharded


@dataclass(frozen=True, eq=False)
class Feed:
    """The global values and the shards of `Case.fed_types`, cut by `rule`."""

    values: list[Array]
    tensors: list[Sharded]
    rule: str


def evaluate(
    case: Case, feed: Feed, strict: bool = False
) -> tuple[list[Reference], list[Reference]]:
    """The references of the case's outputs, and of the gradients that it asks for.

    `strict` makes no allowance for the inputs' summands, which is quicker and never more lenient.
    """
    fed = [
        Reference(tensor.type, value) if strict else Reference.of_input(value, tensor, feed.rule)
        for value, tensor in zip(feed.values, feed.tensors, strict=True)
    ]
    tape = Tape(_apply)
    outputs = case.run(fed, lambda step, operands: tape.apply(step.op, *operands, **step.keywords))
    if not case.grad:
        return outputs, []
    inputs = [fed[case.inputs.index(number)] for number in case.differentiated]
    return outputs, tape.gradients(outputs[-1], fed[-1], inputs)


def _apply(name: str, *operands: Reference, **arguments: Any) -> Reference:
    op = PRIMITIVES[name]
    result = op.result(*(operand.type for operand in operands), **arguments)
    return op.reference(result, *operands, **arguments)
