"""From an id to its case. An id lists the steps of a program, or names a scenario or a call."""

from sbpcheck.oracle.calls.signature import call_suite_of
from sbpcheck.oracle.cases.call_ids import parse_call
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_ELEMENTS
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.syntax import parse_fields


def parse_id(
    text: str, max_elements: int = MAX_ELEMENTS, free_inputs: set[int] | None = None
) -> Case:
    """The case that an id names, in any letter case and any order of its `NAME=VALUE` parts.

    With `free_inputs`, an input may have the layout `?` or none. It is B, and its number goes
    there.
    """
    try:
        case = _parse_call(text) or _parse_scenario(text) or _parse_program(text, free_inputs)
        case.check_size(max_elements)
    except InputError as error:
        shown = text if len(text) <= 200 else f"{text[:200]}..."
        raise InputError(f"bad case id {shown!r}: {error}") from None
    return case


def parse_program(text: str) -> ProgramCase:
    """For code that writes the steps of an id itself, and so knows that it is a program."""
    case = parse_id(text)
    assert isinstance(case, ProgramCase), text
    return case


def _parse_program(text: str, free_inputs: set[int] | None) -> Case:
    fields, settings = parse_fields(text, free_inputs)
    return ProgramCase(*fields, *_pop_data_and_seed(settings))


def _parse_call(text: str) -> Case | None:
    if not call_suite_of(text):
        return None
    case, settings = parse_call(text)
    return case.with_data(*_pop_data_and_seed(settings))


def _parse_scenario(text: str) -> Case | None:
    suite = text.partition("/")[0].strip().lower()
    if suite in OPS:
        return None
    from sbpcheck.oracle.cases.scenarios import SCENARIOS  # Only these ids need the models.

    if not any(scenario.suite == suite for scenario in SCENARIOS.values()):
        return None
    parts = [part.strip() for part in text.lower().split("/")]
    if (name := "/".join(parts[:2])) not in SCENARIOS:
        raise InputError(f"unknown scenario {name[:60]!r}; use one of {', '.join(SCENARIOS)}")
    given: dict[str, str] = {}
    for part in parts[2:]:
        key, _, value = (piece.strip() for piece in part.partition("="))
        if key in given:
            raise InputError(f"{key}= is given twice; keep one")
        given[key] = value
    data, seed = _pop_data_and_seed(given)
    return SCENARIOS[name].case(given).with_data(data, seed)


def _pop_data_and_seed(given: dict[str, str]) -> tuple[str, int]:
    if (seed := parse_integer(given.pop("seed")) if "seed" in given else 0) < 0:
        raise InputError(f"seed={seed} is negative; use 0 or more")
    return given.pop("data", DEFAULT_RECIPE).lower(), seed
