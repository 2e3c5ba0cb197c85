"""Finding the plainest script that shows what a case does.

The judge says which data will do, and a run of each script says which form will.
"""

import pickle
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos.descriptions import CheckDemo, Demo, NoScriptError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.ranks.messages import Try, Write
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bug_report import Repro
from sbpcheck.reports.results import CaseResult
from sbpcheck.repro.formatting import formatted
from sbpcheck.repro.outputs import shows, telling_part
from sbpcheck.repro.wording import got_and_expected, title_of

_STARTING_SECONDS = 120  # that a script may take besides its own time limit


@dataclass(frozen=True)
class Effort:
    timeout: float  # after which a script that may hang gives up
    shrink_seconds: float  # for the kinds of case that shrink for their script
    longest: int | None = None  # characters of a script
    fresh: bool = False  # whether a script is run as its reader would, and not in a fork


@dataclass(frozen=True)
class _Example:
    case: Case
    feed: Feed
    verdict: Verdict


def reproduce(session: Session, result: CaseResult, effort: Effort) -> Repro:
    """Raises `NoScriptError`. If no script shows the fault, it gives the last that it tried."""
    backend = session.backend
    if not backend.writes_scripts:
        raise NoScriptError(f"the adapter of {backend.name} writes none")
    if backend.device != "cpu":
        raise NoScriptError(f"a script runs on CPUs, and this ran on {backend.device}")
    if result.status == Status.ADAPTER_ERROR:
        raise NoScriptError(f"the adapter is at fault, and not the framework: {result.reason}")
    finder = _Finder(session, result.mode, effort)
    return finder.repro(finder.trimmed(finder.example(result)))


def verdict_in(result: CaseResult) -> Verdict:
    return Verdict(
        Status(result.status),
        result.reason,
        tuple(result.details),
        result.symptom,
        result.aspect,
        indirect=result.indirect,
        steps=result.steps,
        where=result.where,
    )


def as_repro(
    script: Script, verdict: Verdict, source: str, difference: list[str], terms: Mapping[str, str]
) -> Repro:
    operands = [(x.name, x.type, x.layout) for x in script.operands]
    title = title_of(script, verdict)
    return Repro(title, source, operands, script.mesh, difference, script.packages, terms)


@dataclass(frozen=True)
class _Finder:
    session: Session
    mode: str
    effort: Effort

    def example(self, result: CaseResult) -> _Example:
        case, verdict = parse_id(result.id), verdict_in(result)
        feed = self._feed(case)
        if result.status == Status.WRONG and not case.conducts_itself:  # for what is wrong
            again = self.session.check(case, self.mode, feed)
            verdict = again if again.status == Status.WRONG else verdict
        if verdict.steps:  # What came after these was refused.
            case = case.prefixes()[verdict.steps - 1]
            feed = feed.first(len(case.fed_types))
        return _Example(case, feed, verdict)

    def trimmed(self, example: _Example) -> _Example:
        """Without the steps that the fault does not need."""
        if not self._can_probe(example) or not is_failure(example.verdict.status):
            return example
        if example.case.shrinks_for_script:
            return self._shrunk(example, time.monotonic() + self.effort.shrink_seconds)
        prefixes = (
            (case, example.feed.first(len(case.fed_types))) for case in example.case.prefixes()
        )
        return next(filter(None, (self._alike(*each, example) for each in prefixes)), example)

    def repro(self, example: _Example) -> Repro:
        closest, problem = None, "its data is too long for a script; shrink it first"
        for each in self._with_round_numbers(example):
            demo = each.case.demo(each.feed, each.verdict)
            try:
                for repro in self._repros(each, demo):
                    if repro.is_shown or not self._can_tell(each):
                        return repro
                    closest = repro
            except (CannotRunError, NoScriptError) as error:
                problem = str(error)
                break
        if not closest:
            raise NoScriptError(problem)
        return closest

    def _feed(self, case: Case) -> Feed:
        try:
            for tensor in case.fed_types + case.requested_types:
                regions(tensor, self.session.backend.split_rule)
            return self.session.feed(case)
        except NoBaselineError as error:
            raise NoScriptError(error.verdict.reason) from None
        except IndivisibleError as error:
            raise NoScriptError(error.cause) from None

    def _can_probe(self, example: _Example) -> bool:
        """Each try at a hang would cost a timeout."""
        return self._can_tell(example) and example.verdict.status != Status.HANG

    def _can_tell(self, example: _Example) -> bool:
        return example.verdict.status not in (Status.UNSUPPORTED, Status.NOT_RUN)

    def _alike(self, case: Case, feed: Feed, known: _Example) -> _Example | None:
        verdict, before = self.session.check(case, self.mode, feed), known.verdict
        is_alike = (verdict.status, verdict.symptom) == (before.status, before.symptom)
        return _Example(case, feed, verdict) if is_alike and not verdict.steps else None

    def _shrunk(self, example: _Example, deadline: float) -> _Example:
        for case in example.case.simpler(self.session.backend.split_rule):
            if time.monotonic() >= deadline:
                break
            with suppress(InputError, NoScriptError):
                if simpler := self._alike(case, self._feed(case), example):
                    return self._shrunk(simpler, deadline)
        return example

    def _with_round_numbers(self, example: _Example) -> Iterator[_Example]:
        for feed in example.case.rounder_feeds(example.feed):
            if not self._can_probe(example):
                yield replace(example, feed=feed)
                break
            if alike := self._alike(example.case, feed, example):
                yield alike
                break
        yield example

    def _repros(self, example: _Example, demo: Demo) -> Iterator[Repro]:
        session, effort, verdict = self.session, self.effort, example.verdict
        is_check, size = isinstance(demo, CheckDemo), example.case.world_size
        timeout = effort.timeout * example.case.timeout_factor
        request = Write(pickle.dumps(demo), self.mode, size, timeout, is_check)
        written = session.ranks.write_scripts(request)
        if not written.scripts:
            raise NoScriptError(written.problem)
        answer = next(iter(demo.answers), None)
        difference = got_and_expected(verdict, answer, session.backend.split_rule)
        for script in {each.code: each for each in written.scripts}.values():
            if effort.longest and len(script.code) > effort.longest:
                continue
            if source := formatted(script, title_of(script, verdict), session.extras.imports):
                repro = as_repro(script, verdict, source, difference, written.terms)
                yield self._tried(repro, script, example, bool(demo.refusal))

    def _tried(self, repro: Repro, script: Script, example: _Example, must_raise: bool) -> Repro:
        """A user's check is the very call that has just run, so only a report runs it again."""
        if not self._can_tell(example):
            return repro
        if script.calls_sbpcheck and not self.effort.fresh:
            return replace(repro, is_shown=True)
        seconds = int(self.effort.timeout * example.case.timeout_factor) + _STARTING_SECONDS
        for fresh in [False] * (not script.calls_sbpcheck) + [True] * self.effort.fresh:
            tried = self.session.ranks.try_script(Try(repro.script, seconds, fresh))
            said = tried.code == 1 and example.verdict.status.value in tried.output
            is_shown = said if script.calls_sbpcheck else shows(tried, example.verdict, must_raise)
            if not is_shown:
                break
        return replace(repro, output=telling_part(tried.output), is_shown=is_shown)
