"""Judging the answers in an export's folder, one case at a time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sbpcheck.exchange import formats
from sbpcheck.exchange.answers import BadAnswerError, Raised, has_answer, read_answer
from sbpcheck.exchange.exporting import obstacle
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.programs.portable import outputs_of, record_of
from sbpcheck.oracle.tensors.splits import RULES
from sbpcheck.reports.files import decode_json, read_text
from sbpcheck.reports.results import CaseResult, case_result
from sbpcheck.selection.cases import one_case

MODE = "eager"
ONE_DRAW = "without further draws, nothing says that a seed repeats its numbers"


def read_runtime(export: Path) -> formats.Runtime:
    if not (path := export / formats.RUNTIME).exists():
        return formats.Runtime()
    return decode_json(path, read_text(path), formats.Runtime, None, "mend that field")


def listed_cases(export: Path) -> Iterator[tuple[formats.ListedCase, Case]]:
    """Raises `InputError` for a line that names no case."""
    path = export / formats.CASES
    if not path.is_file():
        raise InputError(f"{export} has no {formats.CASES}; give the --out of `sbpcheck export`")
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    listed = msgspec.json.decode(line, type=formats.ListedCase)
                    if listed.format > formats.FORMAT:
                        raise InputError(f"it has format {listed.format}; upgrade sbpcheck")
                    yield listed, one_case(listed.id)
            except msgspec.DecodeError as error:
                raise InputError(f"{path}:{number}: {error}; export again") from None
            except InputError as error:
                raise InputError(f"{path}:{number}: {error}") from None


@dataclass(frozen=True)
class Judge:
    export: Path
    conventions: Conventions

    def result(self, listed: formats.ListedCase, case: Case) -> CaseResult:
        began, rule = time.perf_counter(), listed.rule if listed.rule in RULES else None
        try:
            verdict = self._verdict(listed, case)
        except BadAnswerError as error:
            verdict = error.verdict
        return case_result(case, MODE, rule, verdict, time.perf_counter() - began)

    def _verdict(self, listed: formats.ListedCase, case: Case) -> Verdict:
        """Its `folder` is never followed: it must be the digest, which is a plain name."""
        rule = listed.rule
        is_own = rule in RULES and listed.folder == formats.folder_of(case.id, rule)
        if not is_own or listed.format != formats.FORMAT or obstacle(case, rule):
            cause = (
                f"gives it the folder {listed.folder[:60]!r}, which no export does; export again"
            )
            raise BadAnswerError(formats.CASES, cause, "another export")
        graph, folder = case.portable_graph(), self.export / listed.folder
        assert graph
        if (answer := read_answer(folder, graph)) is None:
            return self._unanswered(listed, case)
        if isinstance(answer, Raised) and answer.verdict.status == Status.UNSUPPORTED:
            return answer.verdict
        feed = replace(make_feed(case, rule), conventions=self.conventions)
        if isinstance(answer, Raised):
            steps_done = len(graph.steps) if answer.step is None else max(answer.step, 0)
            return case.due_refusal(feed, steps_done) or answer.verdict
        verdict = case.judge(feed, [record_of(graph, feed, answer)])
        if verdict.status == Status.WRONG:
            files = f"{listed.folder}/{formats.output_file('*')}"
            return replace(verdict, reason=f"{verdict.reason}, in {files}")
        again = (x.name for x in outputs_of(graph) if x.draw == "again")
        is_random_pass = bool(graph.sources) and verdict.status == Status.PASS
        lacks_draws = is_random_pass and not all(name in answer for name in again)
        return replace(verdict, details=(ONE_DRAW,)) if lacks_draws else verdict

    def _unanswered(self, listed: formats.ListedCase, case: Case) -> Verdict:
        for rule in (rule for rule in RULES if rule != listed.rule):
            if has_answer(self.export / (other := formats.folder_of(case.id, rule))):
                older = f"{other} has one to an export with --rule {rule}"
                reason = f"{listed.folder} has no answer; {older}"
                return Verdict(Status.NOT_RUN, reason, symptom="another export")
        return Verdict(Status.NOT_RUN, f"{listed.folder} has no answer", symptom="no answer")
