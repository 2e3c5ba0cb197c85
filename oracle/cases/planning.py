"""The plan of an id, which may have `?` for the layouts of its inputs."""

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.limits import MAX_PLANNED_ELEMENTS
from sbpcheck.oracle.plans.plan import Plan


def plan_id(text: str, rule: str) -> Plan:
    free_inputs: set[int] = set()
    return parse_id(text, MAX_PLANNED_ELEMENTS, free_inputs).plan(rule, free_inputs)
