"""Every scenario, by name."""

from sbpcheck.oracle.cases.scenario import Scenario
from sbpcheck.oracle.cases.scenarios import loader, programs, training

SCENARIOS: dict[str, Scenario] = {
    scenario.name: scenario
    for family in (programs, training, loader)
    for scenario in family.SCENARIOS
}
