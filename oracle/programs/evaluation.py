"""What a case is fed, and the right results for that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError, UndeclaredError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.references import reference_of
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.ops.tape import Tape
from sbpcheck.oracle.programs.graph import Case, Step
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Sharded


@dataclass(frozen=True, eq=False)
class Feed:
    """The global values and the shards of `Case.fed_types`, for one backend's declarations."""

    values: list[Array]
    tensors: list[Sharded]
    rule: str
    conventions: Conventions = field(default_factory=Conventions)
    counts: Sequence[int] = ()  # for a training run, the terms of each microbatch's loss


def evaluate(
    case: Case, feed: Feed, strict: bool = False, drawn: Mapping[int, Array] | None = None
) -> tuple[list[Reference], list[Reference]]:
    """The references of the case's outputs; and of its gradients, and then the updated inputs.

    `strict` makes no allowance for the inputs' summands, which is quicker and never more lenient.
    `drawn` has the backend's random results, by their numbers.
    """
    fed = [
        Reference(tensor.type, value) if strict else Reference.of_input(value, tensor, feed.rule)
        for value, tensor in zip(feed.values, feed.tensors, strict=True)
    ]
    tape, random = Tape(reference_of), iter(case.drawn)

    def apply(step: Step, operands: list[Reference]) -> Any:
        op, arguments = OPS[step.op], step.keywords
        if op.conventions:
            arguments |= op.conventions(feed.conventions, feed.rule, *(x.type for x in operands))
        if op.drawn is not None:
            arguments["drawn"] = (drawn or {}).get(next(random))
        try:
            return tape.apply(step.op, *operands, **arguments)
        except InputError as error:  # A convention changed a dtype that a later step relies on.
            cause = str(error).partition(";")[0]
            raise UndeclaredError(
                f"under the backend's conventions, {step.op} is illegal: {cause}"
            ) from None

    with np.errstate(all="ignore"):
        outputs = case.run(fed, apply)
        if not case.grad:
            return outputs, []
        inputs = [fed[case.inputs.index(number)] for number in case.differentiated]
        gradients = tape.gradients(outputs[-1], fed[-1], inputs)
        return outputs, gradients + case.updates(inputs, gradients, reference_of)
