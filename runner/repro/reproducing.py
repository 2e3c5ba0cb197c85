"""Finding the plainest script that shows what a case does.

The judge says which data will do, and a run of each script says which form will.
"""

import pickle
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos.descriptions import CheckDemo, NoScriptError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.ranks.messages import Try, Write
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bug_report import Repro
from sbpcheck.reports.results import CaseResult
from sbpcheck.repro.formatting import formatted
from sbpcheck.repro.outputs import same_exception, shows, telling_part
from sbpcheck.repro.wording import got_and_expected, title_of, title_on_one_device

# What a script may take besides its own time limit, by whether it starts a new interpreter.
_STARTING_SECONDS = {False: 20, True: 120}


class NotShownError(NoScriptError):
    """No script of this case will do, but that of a smaller case may."""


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

    def fails_as(self, other: Verdict) -> bool:
        is_alike = (other.status, other.symptom) == (self.verdict.status, self.verdict.symptom)
        return is_alike and not other.steps


def reproduce(session: Session, result: CaseResult, effort: Effort) -> Repro:
    """Raises `NoScriptError`, also if no script ends as the case does."""
    backend = session.backend
    if not backend.writes_scripts:
        raise NoScriptError(f"the adapter of {backend.name} writes none")
    if backend.device != "cpu":
        raise NoScriptError(f"a script runs on CPUs, and this ran on {backend.device}")
    if result.status == Status.ADAPTER_ERROR:
        raise NoScriptError(f"the adapter is at fault, and not the framework: {result.reason}")
    finder = _Finder(session, result.mode, effort)
    try:
        return finder.repro(finder.trimmed(finder.example(result)))
    except CannotRunError as error:
        raise NoScriptError(str(error)) from None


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
    script: Script, title: str, source: str, difference: list[str], terms: Mapping[str, str]
) -> Repro:
    operands = [(x.name, x.type, x.layout) for x in script.operands]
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
        problem = "its data is too long for a script; shrink it first"
        for each in self._with_round_numbers(example):
            for repro, is_shown in self._repros(each):
                if is_shown:
                    return repro
                ending = "".join(f" (the last ends in: {line})" for line in repro.output[-1:])
                problem = f"none that was tried is {each.verdict.status} as the case is{ending}"
        raise NotShownError(problem)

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
        verdict = self.session.check(case, self.mode, feed)
        return _Example(case, feed, verdict) if known.fails_as(verdict) else None

    def _is_wrong_on_one_rank(self, example: _Example) -> bool:
        if example.verdict.status != Status.WRONG:
            return False
        alone = self.session.check_on_one_rank(example.case, self.mode, example.feed)
        return alone is not None and example.fails_as(alone)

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

    def _repros(self, example: _Example) -> Iterator[tuple[Repro, bool]]:
        """Each with whether it ends as the case does."""
        session, effort, case, verdict = self.session, self.effort, example.case, example.verdict
        demo, rule = case.demo(example.feed, verdict), session.backend.split_rule
        timeout, is_check = effort.timeout * case.timeout_factor, isinstance(demo, CheckDemo)
        written = session.ranks.write_scripts(
            Write(pickle.dumps(demo), self.mode, case.world_size, timeout, is_check)
        )
        if not written.scripts:
            raise NoScriptError(written.problem)
        difference = got_and_expected(verdict, next(iter(demo.answers), None), rule)
        is_wrong_on_one_rank = cache(partial(self._is_wrong_on_one_rank, example))
        for script in {each.code: each for each in written.scripts}.values():
            title = title_of(script, verdict, case.tags(rule))
            if script.distrusts_one_device and is_wrong_on_one_rank():
                title = title_on_one_device(script, verdict)
            is_short = not effort.longest or len(script.code) <= effort.longest
            if source := is_short and formatted(script, title, session.extras.imports):
                repro = as_repro(script, title, source, difference, written.terms)
                yield self._tried(repro, script, example, bool(demo.refusal))

    def _tried(
        self, repro: Repro, script: Script, example: _Example, must_raise: bool
    ) -> tuple[Repro, bool]:
        """A user's check is the very call that has just run, so only a report runs it again."""
        verdict, is_shown = example.verdict, True
        limit = int(self.effort.timeout * example.case.timeout_factor)
        ways = [False] * (not script.calls_sbpcheck) + [True] * self.effort.fresh
        for fresh in ways if self._can_tell(example) else ():
            request = Try(repro.script, limit + _STARTING_SECONDS[fresh], fresh)
            tried = self.session.ranks.try_script(request)
            repro = replace(repro, output=telling_part(tried.output))
            if verdict.status == Status.ERROR and (raised := same_exception(tried, verdict)):
                repro = replace(repro, difference=[f"got:      {raised}", *repro.difference[1:]])
            if script.calls_sbpcheck:  # Its report starts with the status.
                is_shown = tried.code == 1 and f"AssertionError: {verdict.status} " in tried.output
            else:
                is_shown = shows(tried, verdict, must_raise)
            if not is_shown:
                break
        return repro, is_shown
