"""What the cases share whose code a backend finds by name: calls, models and checkpoints."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.plans.plan import Plan
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class NamedCase(Case):
    called: CallName

    runs_unknown_code = True

    @property
    def suite(self) -> str:
        return self.called.suite

    @property
    def ops(self) -> Sequence[str]:
        return [str(self.called)]

    @property
    def requested_types(self) -> list[TensorType]:
        return []

    def plan(self, rule: str, free_inputs: Set[int]) -> Plan:
        raise InputError(f"the oracle has no formula for {self.called}, and so no plan; drop it")
