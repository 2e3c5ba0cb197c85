"""`junit.xml`. A test case fails just when it fails the gate."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.results import LEFT_OUT, CaseResult, Results
from sbpcheck.reports.text import backend_line, printable


def junit(results: Results) -> bytes:
    root = Element("testsuites", name=printable(f"sbpcheck: {backend_line(results.backend)}"))
    by_suite: dict[str, list[CaseResult]] = {}
    for case in results.cases:
        by_suite.setdefault(case.suite, []).append(case)
    if not results.has_ended:  # Or a run that was interrupted would show as green.
        reason = "the run is incomplete"
        by_suite["run"] = [CaseResult("complete", "all", "run", Status.NOT_RUN, 0, reason=reason)]
    for name, cases in by_suite.items():
        outcomes = Counter(map(_outcome, cases))
        suite = SubElement(
            root,
            "testsuite",
            name=printable(name),
            tests=str(len(cases)),
            failures=str(outcomes["failure"]),
            errors=str(outcomes["error"]),
            skipped=str(outcomes["skipped"]),
            time=f"{sum(case.seconds for case in cases):.3f}",
        )
        suite.extend(_test_case(case, results.backend.name) for case in cases)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _outcome(case: CaseResult) -> str | None:
    if case.surprise:
        return "failure"
    if case.status == Status.NOT_RUN and case.symptom != LEFT_OUT:
        return "error"
    return None if case.status == Status.PASS else "skipped"


def _test_case(case: CaseResult, backend: str) -> Element:
    element = Element(
        "testcase",
        classname=printable(f"{backend}.{case.mode}.{case.suite}"),
        name=printable(case.id),
        time=f"{case.seconds:.4f}",
    )
    if outcome := _outcome(case):
        message = printable(f"{case.status}: {case.reason or case.surprise}")
        child = SubElement(element, outcome, type=printable(str(case.status)), message=message)
        gate = case.surprise or (case.expected and f"expected: {case.expected}")
        child.text = "\n".join(printable(line) for line in (*case.details, gate) if line)
    return element
