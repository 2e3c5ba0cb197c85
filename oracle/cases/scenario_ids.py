"""Between a scenario's id and its case."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from sbpcheck.oracle.cases.training_scenarios import SCENARIOS
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.programs.graph import Case


def scenario_case(name: str, given: Mapping[str, str]) -> Case:
    """`given` has the texts of the options that the id names."""
    return _built(name, tuple(given.items()))


@lru_cache(maxsize=256)
def _built(name: str, given: tuple[tuple[str, str], ...]) -> Case:
    options, texts = SCENARIOS[name].options, dict(given)
    for key in texts.keys() - options.keys():
        known = ", ".join(f"{known}=" for known in (*options, "data", "seed"))
        raise InputError(f"{name} has no option {key[:40]}=; use {known}")
    values, shown = {}, ""
    for key, option in options.items():
        try:
            values[key] = option.parse(texts.get(key, option.default))
        except InputError:
            raise InputError(f"{name} has no {key}={texts[key][:40]}; use {option.legal}") from None
        if (text := option.show(values[key])) != option.default:
            shown += f"/{key}={text}"
    return replace(SCENARIOS[name].build(**values), name=name + shown)


def simpler_scenarios(case: Case) -> Iterator[Case]:
    """The same scenario with one option simpler, the number of steps first."""
    suite, program, *parts = case.name.split("/")
    name, given = f"{suite}/{program}", dict(part.split("=") for part in parts)
    for key, option in sorted(SCENARIOS[name].options.items(), key=lambda item: item[0] != "steps"):
        for text in option.simpler(given.get(key, option.default)):
            with suppress(InputError):
                made = scenario_case(name, given | {key: text})
                yield replace(made, data=case.data, seed=case.seed)
