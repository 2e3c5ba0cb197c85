"""What is read from the ranks after a program, and how that is named on its way to the judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import TypeVar, get_args

from sbpcheck.oracle.judge.claims import Claims, Record
from sbpcheck.oracle.judge.randomness import Probe

V = TypeVar("V")

_PROBES: tuple[Probe, ...] = get_args(Probe)


def named(group: str, tensors: Sequence[V]) -> dict[str, V]:
    """`group` is a field of `Observation`, or a probe."""
    return {f"{group} {position}": tensor for position, tensor in enumerate(tensors)}


@dataclass(frozen=True, eq=False)
class Observation:
    outputs: Sequence[Claims]
    gradients: Sequence[Claims]  # and after them the updated inputs
    fed: Sequence[Claims]
    probes: Mapping[Probe, Sequence[Claims]]  # for each probe, the results of `Graph.sources`

    @staticmethod
    def of(records: Sequence[Record]) -> "Observation":
        read = {name: claims for record in records for name, claims in record.items()}

        def tensors(group: str) -> list[Claims]:
            names = takewhile(read.__contains__, (f"{group} {position}" for position in count()))
            return [read[name] for name in names]

        probes = {probe: drawn for probe in _PROBES if (drawn := tensors(probe))}
        return Observation(tensors("outputs"), tensors("gradients"), tensors("fed"), probes)
