"""A worker's answers about calls, which it runs on one device."""

from fnmatch import fnmatchcase
from typing import Any

from sbpcheck.backends.checking import Call, Checking
from sbpcheck.backends.user_calls import REGISTERED, find_call
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.one_device import Inputs, Raised, Traits
from sbpcheck.oracle.calls.signature import DATABASE, Signature
from sbpcheck.ranks.exceptions import location, summary
from sbpcheck.ranks.messages import (
    AnyMessage,
    Describe,
    Described,
    Enumerate,
    Enumerated,
    Evaluate,
    Evaluated,
    NotLoaded,
    PackedArray,
    PackedInputs,
    PackedOutcome,
)


def answer(backend: Any, question: Describe | Enumerate | Evaluate) -> AnyMessage:
    assert isinstance(backend, Checking)
    try:
        if isinstance(question, Enumerate):
            return Enumerated(_signatures(backend, question))
        call = find_call(backend, question.called)
    except InputError as error:
        return NotLoaded(str(error), bad_input=True)
    except ModuleNotFoundError as error:
        return NotLoaded(lacks_package(error), bad_input=False)
    if isinstance(question, Evaluate):
        return Evaluated([_outcome(backend, call, x, question.wanted) for x in question.each])
    traits = Traits() if call.signature.unsupported else backend.observe(call)
    examples = list(map(PackedArray.of, call.arguments.examples))
    return Described(call.signature, examples, traits)


def lacks_package(error: ModuleNotFoundError) -> str:
    package = "absl-py" if error.name == "absl" else error.name
    return f"the op database needs {package}, which is not installed; pip install {package}"


def _signatures(backend: Checking, question: Enumerate) -> list[Signature]:
    def matches(name: str) -> bool:
        return fnmatchcase(name.lower(), question.glob.lower())

    if question.suite == DATABASE:
        database = backend.database()
        calls = [x for name in filter(matches, database.names()) for x in database.samples(name)]
    else:
        calls = [REGISTERED[name] for name in filter(matches, REGISTERED)]
    return [call.signature for call in calls if call.framework == backend.framework]


def _outcome(
    backend: Checking, call: Call, packed: PackedInputs, wanted: list[int]
) -> PackedOutcome:
    values, cotangents = ([x.unpack() for x in each] for each in (packed.values, packed.cotangents))
    try:
        made = backend.on_one_device(call, Inputs(values, cotangents, packed.jitter), wanted)
    except Exception as error:
        raised = Raised(summary(error), location(error), backend.lacks_derivative(error))
        return PackedOutcome({}, raised)
    return PackedOutcome({key: PackedArray.of(x) for key, x in made.items()})
