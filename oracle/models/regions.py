"""Some of a tensor's elements, put into words."""

import numpy as np

from sbpcheck.oracle.models.labels import Index
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Shape

_RUNS_SHOWN = 6


def mask_of(shape: Shape, *indices: Index) -> Array:
    mask = np.zeros(shape, bool)
    for index in indices:
        mask.reshape(-1)[index] = True
    return mask


def name_elements(mask: Array) -> str:
    """As in `rows 2-3`, `rows 0, 4-5 of columns 6-7`, or `5 elements within ...`."""
    if mask.all():
        return "all"
    dims = range(mask.ndim)
    taken = [np.flatnonzero(mask.any(axis=tuple(d for d in dims if d != dim))) for dim in dims]
    cuts = [
        _name_slices(dim, mask.ndim, own)
        for dim, own in enumerate(taken)
        if len(own) < mask.shape[dim]
    ]
    if (count := int(mask.sum())) == np.prod([len(own) for own in taken]):
        return " of ".join(cuts)
    first = ", ".join(element(int(n), mask.shape) for n in np.flatnonzero(mask)[:3])
    within = f" within {' of '.join(cuts)}" * bool(cuts)
    return f"{count} elements{within} ({first}{', ...' * (count > 3)})"


def element(position: int, shape: Shape) -> str:
    return str([int(n) for n in np.unravel_index(position, shape)] if shape else [])


def _name_slices(dim: int, ndim: int, taken: Array) -> str:
    runs = np.split(taken, np.flatnonzero(np.diff(taken) > 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(texts) > _RUNS_SHOWN:
        texts[_RUNS_SHOWN - 1 : -1] = ["..."]
    nouns = {1: ["element"], 2: ["row", "column"]}.get(ndim)
    noun = f"{nouns[dim] if nouns else 'slice'}{'s' * (len(taken) > 1)}"
    return f"{noun} {', '.join(texts)}" + f" along dimension {dim}" * (not nouns)
