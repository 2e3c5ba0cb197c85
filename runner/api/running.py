"""Running a user's call from inside the user's own process."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sbpcheck.api.calls import check_type
from sbpcheck.api.scripts import with_scripts
from sbpcheck.backends.checking import Call, Checking
from sbpcheck.backends.frameworks import MODEL_BACKEND
from sbpcheck.backends.models import ModelCall
from sbpcheck.backends.registry import load
from sbpcheck.backends.user_calls import REGISTERED, UserCall, pack
from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.calls.signature import USER
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.devices import DeviceRequest
from sbpcheck.ranks.messages import Define
from sbpcheck.ranks.session import Session
from sbpcheck.ranks.user_code import Extras
from sbpcheck.reports.results import CaseResult, Results
from sbpcheck.run.request import Request, run_request
from sbpcheck.suites.axes import Level
from sbpcheck.suites.calls import cases_of

_SUITES = frozenset([USER])
_KINDS_OF_SHARD = {"uneven": "uneven", "empty_shard": "empty"}
_ONE_AT_A_TIME = threading.Lock()
# The hosts that have imported a framework, by this process's id, the backend and the device.
_KEPT: dict[tuple[int, str, str], Session] = {}


def run_call(
    option: str, adapter: Checking, call: Call, device: str, timeout: float | None
) -> Results:
    with _session(option, adapter, call, device, timeout) as session:
        results = _run(session, call)
        with suppress(NoBaselineError):
            results.notes += session.baselines.of(call.signature.call, 0).notes
    results.notes += _never_met(results.cases)
    for group in results.groups:  # No command knows a check that is not registered.
        group.command = _arguments_for(parse_id(group.id), group.mode, len(call.signature.tensors))
    results.command = f"sbpcheck.check({call.signature.call.name}, ...)"
    return results


def run_model(
    call: ModelCall, written: "partial[Any]", device: str, timeout: float | None
) -> Results:
    adapter = load(MODEL_BACKEND)
    assert isinstance(adapter, Checking)
    with _session(MODEL_BACKEND, adapter, call, device, timeout) as session:
        results = _run(session, call)
    (result,) = results.cases
    results.notes += result.details if result.status == Status.PASS else []
    for group in results.groups:
        group.command = ""
    results.command = f"sbpcheck.{written.func.__name__}({call.signature.call.name}, ...)"
    return with_scripts(results, adapter, call, written)


@contextmanager
def _session(
    option: str, adapter: Checking, call: UserCall, device: str, timeout: float | None
) -> Iterator[Session]:
    check_type("device", device, str, 'a string such as "cpu"')
    check_type("timeout", timeout, int | float | None, "seconds")
    forks = DeviceRequest.parse(device, False).kind == "cpu" and adapter.survives_fork()
    with _ONE_AT_A_TIME, (_forked if forks else _kept)(option, adapter, call, device) as session:
        session.configure(call.signature.modes, timeout)
        yield session


def _run(session: Session, call: UserCall) -> Results:
    cases = list(cases_of([call.signature], Level.STANDARD, session.backend.split_rule))
    request = Request(cases, "", 0, (1, 1), None, None, None, shrink_seconds=None)
    return run_request([session], request, None)


@contextmanager
def _forked(option: str, adapter: Checking, call: UserCall, device: str) -> Iterator[Session]:
    """A fork costs next to nothing, and has all that the caller has registered until now."""
    before = dict(REGISTERED)
    REGISTERED[call.signature.call.name] = call
    try:
        with Session(option, device, extras=Extras(suites=_SUITES, forked=True)) as session:
            yield session
    finally:
        REGISTERED.clear()
        REGISTERED.update(before)


@contextmanager
def _kept(option: str, adapter: Checking, call: UserCall, device: str) -> Iterator[Session]:
    """The hosts stay for the next call. Their workers, which get the user's code, do not."""
    defined, key = Define(pack(adapter, call), list(sys.path)), (os.getpid(), option, device)
    session = _KEPT.pop(key, None) or Session(option, device, extras=Extras(suites=_SUITES))
    try:
        session.ranks.define(defined)
        session.baselines.alone.define(defined)
        yield session
        session.ranks.stop()
        session.baselines.forget()
    except BaseException:
        session.close()
        raise
    _KEPT[key] = session


@atexit.register
def _close_kept() -> None:
    """If this never runs, a host still ends as soon as it sees that this process has."""
    for (owner, _, _), session in _KEPT.items():
        if owner == os.getpid():
            session.close()


def _arguments_for(case: Case, mode: str, tensors: int) -> str:
    layouts = tuple(str(x.layout) for x in case.fed_types[:tensors])
    return f"to run it alone: meshes={[str(case.mesh)]}, layouts={[layouts]}, mode={mode!r}"


def _never_met(cases: Sequence[CaseResult]) -> list[str]:
    met = {tag for case in cases if case.status != Status.UNSUPPORTED for tag in case.tags}
    kinds = [kind for tag, kind in _KINDS_OF_SHARD.items() if tag not in met]
    return [f"it never ran on {' or '.join(kinds)} shards"] * bool(kinds)
