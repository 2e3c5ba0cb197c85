"""Whether the ranks hold a module's output in some arrangement, with nothing said of which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from sbpcheck.oracle.judge.differences import count_differing
from sbpcheck.oracle.judge.noise import LIMIT
from sbpcheck.oracle.models.regions import element
from sbpcheck.oracle.models.symptoms import fitting_factor, name_factor
from sbpcheck.oracle.tensors.dtypes import Array

_COARSE = 2.0**-14  # noise, as a share of the values


class Form(Enum):
    """From the best to the worst. All but the last are right."""

    IN_ORDER = 0
    SUMMANDS = 1
    PERMUTED = 2
    WRONG = 3


@dataclass(frozen=True)
class Expected:
    """A right output, and its noise as a root mean square and at the worst element."""

    right: Array
    typical: float
    worst: float

    def accepts(self, got: Array, right: Array | None = None) -> bool:
        errors = np.abs(got - (self.right if right is None else right))
        typical = np.sqrt(np.mean(errors**2))
        return bool(typical <= LIMIT / 2 * self.typical and errors.max() <= LIMIT * self.worst)

    @property
    def tightened(self) -> "Expected":
        """In 16 bits, later layers thin a fault out until the usual limit would accept it."""
        size = float(np.sqrt(np.mean(self.right**2)))
        return replace(self, typical=self.typical / 3) if self.typical > size * _COARSE else self


@dataclass(frozen=True)
class Assembly:
    """One way to put the ranks' outputs together."""

    value: Array
    summed: tuple[str, ...] = ()  # the axes over which it added
    differing: bool = False  # whether it took for replicas what are not


@dataclass(frozen=True)
class Finding:
    form: Form
    assembly: Assembly
    whole_on_each: bool  # whether a rank's own output is as large as the right one
    clearly_right: bool


def find_form(
    outputs: Sequence[Array | None],
    axes: Sequence[tuple[str, int]],
    stages: Sequence[str],
    want: Expected,
) -> Finding | None:
    """None if no assembly has the right size. `outputs` are by rank, in mesh order.

    Along the axes in `stages`, the ranks hold other submodules, and so one may speak for all.
    """
    found = None
    whole = any(x is not None and x.size == want.right.size for x in outputs)
    for assembly in _assemblies(outputs, axes, stages, want):
        if assembly.value.size == want.right.size:
            form = _form(assembly, want)
            clear = form != Form.WRONG and _form(assembly, want.tightened) != Form.WRONG
            new = Finding(form, assembly, whole, clear)
            found = min(found or new, new, key=lambda x: (x.form.value, _error(x.assembly, want)))
            if found.form == Form.IN_ORDER:
                break
    return found


def _assemblies(
    outputs: Sequence[Array | None],
    axes: Sequence[tuple[str, int]],
    stages: Sequence[str],
    want: Expected,
) -> Iterator[Assembly]:
    """Along each axis the outputs are replicas, summands, or slices of some dimension."""
    if not axes:
        yield from (Assembly(x) for x in outputs if x is not None)
        return
    (name, size), step = axes[0], len(outputs) // axes[0][1]
    slices = [outputs[n * step : (n + 1) * step] for n in range(size)]
    held = [each for each in slices if any(x is not None for x in each)]
    inner = [_assemblies(each, axes[1:], stages, want) for each in held]
    for parts in zip(*inner, strict=False):
        yield from parts if len(parts) == 1 else _joined(parts, name, name in stages, want)


def _joined(
    parts: Sequence[Assembly], axis: str, staged: bool, want: Expected
) -> Iterator[Assembly]:
    values, first = [part.value for part in parts], parts[0]
    joint = replace(first, differing=any(part.differing for part in parts))
    if staged:
        yield from parts
    if all(x.shape == first.value.shape for x in values):
        agree = not first.value.size or all(want.accepts(x, first.value) for x in values[1:])
        yield replace(joint, differing=joint.differing or not agree)
        total, summed = np.sum(values, axis=0), (*first.summed, axis)
        yield replace(joint, value=total, summed=summed)
        yield replace(joint, value=total / len(values), summed=summed)
    for dim in range(first.value.ndim):
        rests = {(x.ndim, x.shape[:dim], x.shape[dim + 1 :]) for x in values}
        if len(rests) == 1 and sum(x.size for x in values) <= want.right.size:
            yield replace(joint, value=np.concatenate(values, dim))


def _form(assembly: Assembly, want: Expected) -> Form:
    got, right = assembly.value, want.right
    if assembly.differing:
        return Form.WRONG
    if want.accepts(got.reshape(right.shape)):
        return Form.SUMMANDS if assembly.summed else Form.IN_ORDER
    # Sorting all values at once hides a fault in 16 bits, so one dimension is sorted if possible.
    dims = list(range(right.ndim)) if got.shape == right.shape else [None]
    if any(want.accepts(np.sort(got, dim), np.sort(right, dim)) for dim in dims):
        return Form.PERMUTED
    return Form.WRONG


def _error(assembly: Assembly, want: Expected) -> float:
    """Apart from its scale, so that the assembly which shows most is the one described."""
    got, right = assembly.value.ravel(), want.right.ravel()
    likeness = np.vdot(got, right) / (np.linalg.norm(got) * np.linalg.norm(right))
    return round(1 - abs(float(np.nan_to_num(likeness))), 4)


def describe(assembly: Assembly, want: Expected) -> Iterator[str]:
    """A wrong output: first what it shows, and then its worst element."""
    got, right = assembly.value.reshape(want.right.shape), want.right
    errors = got - right
    row = errors.reshape(-1, errors.shape[-1]).mean(axis=0) if errors.ndim > 1 else None
    if assembly.differing:
        yield "replicas differ"
    elif k := fitting_factor(got, right, lambda k: want.accepts(got / k)):
        yield f"it is {name_factor(k)}"
    elif row is not None and row.size < errors.size and want.accepts(got - row):
        yield "every row is off by the same amounts, as when each rank adds the bias"
    else:
        yield count_differing(~(np.abs(errors) <= LIMIT / 2 * want.typical))
    worst = int(np.argmax(np.nan_to_num(np.abs(errors), nan=np.inf)))
    at = f"at {element(worst, errors.shape)}: " * bool(errors.ndim)
    added = f", summed over {' and '.join(assembly.summed)}" * bool(assembly.summed)
    yield f"{at}got {got.flat[worst]:.7g}{added}; want {right.flat[worst]:.7g}"
