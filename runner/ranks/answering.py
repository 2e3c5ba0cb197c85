"""A worker's answers about calls, which it runs on one device, and about models."""

import time
from fnmatch import fnmatchcase
from typing import Any

from sbpcheck.backends.checking import Call, Checking
from sbpcheck.backends.frameworks import MODEL_BACKEND
from sbpcheck.backends.models import ModelChecking, place_of
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.user_calls import REGISTERED, UserCall, find_call, find_model, library_of
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.one_device import Inputs, Raised, Traits
from sbpcheck.oracle.calls.signature import DATABASE, LIBRARY, CallName, Signature
from sbpcheck.ranks import messages
from sbpcheck.ranks.exceptions import first_line, further_lines, location, summary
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
    PackedOutcome,
    Perform,
    Performed,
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
        return _evaluated(backend, call, question)
    traits = Traits() if call.signature.unsupported else backend.observe(call)
    examples = list(map(PackedArray.of, call.arguments.examples))
    return Described(call.signature, examples, traits)


def perform(backend: Any, question: Perform) -> AnyMessage:
    """A rank of several reports bad input as an error, as the others may be waiting for it."""
    began, name, alone = time.perf_counter(), backend.name, backend.world.size == 1
    try:
        if not isinstance(backend, Checking) or not isinstance(backend, ModelChecking):
            raise InputError(f"backend {name} runs no models; use {MODEL_BACKEND}")
        call = find_model(backend, question.called)
    except InputError as error:
        return NotLoaded(str(error), bad_input=True)
    try:
        return Performed(backend.perform(call, question.task))
    except Exception as error:
        if isinstance(error, InputError) and alone:
            return NotLoaded(str(error), bad_input=True)
        raised = _raised_by_model(error)
        raised.seconds = time.perf_counter() - began
        return raised


def _raised_by_model(error: Exception) -> messages.Raised:
    function, module = place_of(error)
    place = f", in {module}" * bool(module) + f", in {function}" * bool(function)
    if isinstance(error, UnsupportedError | NotImplementedError):
        return messages.Raised("refusal", (first_line(error) or summary(error)) + place)
    reason, more = summary(error).rstrip(".") + place, further_lines(error)
    return messages.Raised("error", reason, location(error), more=more, where=module)


def lacks_package(error: ModuleNotFoundError, user: str = "the op database") -> str:
    package = "absl-py" if error.name == "absl" else error.name
    return f"{user} needs {package}, which is not installed; pip install {package}"


def _signatures(backend: Checking, question: Enumerate) -> list[Signature]:
    def matches(name: str) -> bool:
        return fnmatchcase(name.lower(), question.glob.lower())

    if question.suite == LIBRARY:
        names = filter(matches, library_of(backend).library_types())
        return [Signature(CallName(LIBRARY, name)) for name in names]
    calls: list[UserCall]
    if question.suite == DATABASE:
        database = backend.database()
        calls = [x for name in filter(matches, database.names()) for x in database.samples(name)]
    else:
        calls = [REGISTERED[name] for name in filter(matches, REGISTERED)]
    return [call.signature for call in calls if call.framework == backend.framework]


def _evaluated(backend: Any, call: Call, question: Evaluate) -> Evaluated:
    """Inputs may be outside the function's domain, and on a GPU a kernel then asserts."""
    outcomes = []
    for packed in question.each:
        values, cotangents = ([x.unpack() for x in xs] for xs in (packed.values, packed.cotangents))
        inputs = Inputs(values, cotangents, packed.jitter)
        try:
            made = backend.on_one_device(call, inputs, question.wanted)
        except Exception as error:
            raised = Raised(summary(error), location(error), backend.lacks_derivative(error))
            outcomes.append(PackedOutcome({}, raised))
            if backend.world.gpus and backend.spoils_ranks(error):
                return Evaluated(outcomes, spoiled=True)
        else:
            outcomes.append(PackedOutcome({key: PackedArray.of(x) for key, x in made.items()}))
    return Evaluated(outcomes)
