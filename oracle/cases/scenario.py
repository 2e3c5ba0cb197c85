"""Scenarios: cases whose id is a name and options, as in `train/zero/stage=2`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.options import Option
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.errors import InputError

_Texts: TypeAlias = tuple[tuple[str, str], ...]  # of options, after their names


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    meaning: str
    build: Callable[..., Case]  # from the `Variant`, and the options' values by name
    options: Mapping[str, Option]

    @property
    def suite(self) -> str:
        return self.name.partition("/")[0]

    def case(self, given: Mapping[str, str]) -> Case:
        """`given` has the texts of the options that the id names."""
        return _built(self, tuple(given.items()))


@dataclass(frozen=True)
class Variant:
    """A scenario, and those of its options that are not at their defaults."""

    scenario: Scenario
    options: _Texts

    @property
    def name(self) -> str:
        return "/".join([self.scenario.name, *map("=".join, self.options)])


@dataclass(frozen=True, kw_only=True)
class ScenarioCase(Case):
    """A base of the kinds of case that only a scenario can name. They shrink by their options."""

    variant: Variant
    data: str = DEFAULT_RECIPE
    seed: int = 0

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def suite(self) -> str:
        return self.variant.scenario.suite

    def simpler(self, rule: str) -> Iterator[Case]:
        if self.seed:
            yield self.with_data(self.data, 0)
        if self.data != DEFAULT_RECIPE:
            yield self.with_data(DEFAULT_RECIPE, self.seed)
        scenario, given = self.variant.scenario, dict(self.variant.options)
        # Fewer steps first, as that makes every later try quicker.
        for key, option in sorted(scenario.options.items(), key=lambda item: item[0] != "steps"):
            for text in option.simpler(given.get(key, option.default)):
                with suppress(InputError):
                    yield scenario.case(given | {key: text}).with_data(self.data, self.seed)


@lru_cache(maxsize=256)
def _built(scenario: Scenario, given: _Texts) -> Case:
    name, texts = scenario.name, dict(given)
    for key in texts.keys() - scenario.options.keys():
        known = ", ".join(f"{known}=" for known in (*scenario.options, "data", "seed"))
        raise InputError(f"{name} has no option {key[:40]}=; use {known}")
    values, changed = {}, []
    for key, option in scenario.options.items():
        try:
            values[key] = option.parse(texts.get(key, option.default))
        except InputError:
            raise InputError(f"{name} has no {key}={texts[key][:40]}; use {option.legal}") from None
        if (text := option.show(values[key])) != option.default:
            changed.append((key, text))
    return scenario.build(Variant(scenario, tuple(changed)), **values)
