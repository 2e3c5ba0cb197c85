"""An export's answers as a run like any other: gated, grouped and stored."""

import time
from itertools import count, islice
from pathlib import Path

from sbpcheck.exchange import formats
from sbpcheck.exchange.judging import MODE, ONE_DRAW, Judge, listed_cases, read_runtime
from sbpcheck.gate.expectations import Expectations, Gate
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.groups import described_groups
from sbpcheck.reports.provenance import as_text, provenance
from sbpcheck.reports.results import FORMAT, BackendInfo, Results, RunScope, digest_of
from sbpcheck.reports.terminal import log, show_progress
from sbpcheck.reports.text import backend_line
from sbpcheck.suites.catalog import VERSION
from sbpcheck.triage.evidence import MOST_EXCERPTS

_CASES_A_WRITE = 128


def survey(
    export: Path, path: Path | None, expectations: Expectations | None
) -> tuple[Results, Conventions]:
    """Results with no case yet. Bad input is found now, before any folder is touched."""
    runtime, keys, rules = read_runtime(export), dict[tuple[str, str], None](), set[str]()
    for listed, case in listed_cases(export):
        if (key := (case.id, MODE)) in keys:
            raise InputError(f"{export / formats.CASES} has {case.id} twice; keep one")
        keys[key] = None
        rules.add(listed.rule)
    if not keys:
        raise InputError(f"{export / formats.CASES} has no case; export again")
    backend = BackendInfo(runtime.name, runtime.version, runtime.device, modes=[MODE])
    backend.split_rule, backend.through_files = min(rules), True
    results = Results(
        format=FORMAT,
        complete=False,
        backend=backend,
        expectations=as_text(str(path or "")),
        expectations_digest=expectations.digest if expectations else "",
        plan=RunScope(len(keys), digest_of(keys), suite_version=VERSION),
        cases=[],
        **provenance(),
    )
    return results, runtime.conventions


def judge_export(
    export: Path,
    results: Results,
    conventions: Conventions,
    expectations: Expectations | None,
    folder: Folder,
) -> None:
    """Fill in the results. A case's tensors are let go before the next one is read."""
    began, gate, excerpts = time.perf_counter(), Gate(expectations, results.backend), count()
    judge, total = Judge(export, conventions), results.plan.cases
    folder.begin(results)
    log([f"{backend_line(results.backend)}: {total} case{'s' * (total != 1)}"])
    judged = (judge.result(*each) for each in listed_cases(export))
    with show_progress(total, results.backend) as advance:
        while batch := list(islice(judged, _CASES_A_WRITE)):
            for case in batch:
                gate.mark(case)
                if case.excerpt and next(excerpts) >= MOST_EXCERPTS:
                    case.excerpt = None
                advance(case)
            results.cases += batch
            folder.add(batch)
    if few := sum(ONE_DRAW in case.details for case in results.cases):
        results.notes.append(f"{few} random cases passed on their results alone: {ONE_DRAW}")
    results.complete = True
    results.groups = described_groups(results.backend, results.cases, {})
    for group in results.groups:
        group.no_script = "the runtime has answered through files"
    results.seconds = round(time.perf_counter() - began, 2)
    folder.finish(results)
