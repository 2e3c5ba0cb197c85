"""What a case is fed, and the right results for that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError, UndecidableError, UndeclaredError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.ops.inference import as_results
from sbpcheck.oracle.ops.primitives import PRIMITIVES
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


def reference_of(name: str, *operands: Reference, **arguments: Any) -> Any:
    """The oracle's way to apply an op or a primitive."""
    if primitive := PRIMITIVES.get(name):
        if name not in ("cast", "view") and any(
            x.terms and x.type.kind != "float" for x in operands
        ):
            raise UndecidableError("an integer or a bool is decided by floats too close to call")
        result = primitive.result(*(x.type for x in operands), **arguments)
        return primitive.reference(result, *operands, **arguments)
    made = OPS[name].define(reference_of, *operands, **arguments)
    if not OPS[name].lays_out:
        free = tuple(replace(x, type=replace(x.type, layout=None)) for x in as_results(made))
        return free if isinstance(made, tuple) else free[0]
    return made
