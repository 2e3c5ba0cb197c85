"""`results.json`. Readers tolerate fields and statuses that they do not know."""

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.excerpts import Excerpt
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.reports.files import decode_json, read_text

FORMAT = 1
FILE_NAME = "results.json"
# The cases come last, one a line, so that a run can add to a file that is valid all along.
CASES_START, CASES_END = b'"cases":[', b"\n]}\n"
LEFT_OUT = "left out"  # the symptom of the cases that a run did not get to, as it was cut short
NO_TIME = "this run had no time left to write it"  # why a group has no script
SHARED_GPUS = "cuda-shared"


class CaseResult(msgspec.Struct):
    """What happened to one case in one mode, whatever was expected."""

    id: str
    mode: str
    suite: str
    status: str
    seconds: float
    tags: list[str] = []
    reason: str = ""
    details: list[str] = []
    symptom: str = ""  # the same for cases that look alike
    indirect: bool = False
    expected: str = ""  # the reason of the entry that expects this status
    surprise: str = ""  # why this case fails the gate, if it does
    steps: int = 0  # if it failed in these first steps, and the rest was refused
    cause: str = ""  # the id of a smallest case that likely fails for the same reason
    excerpt: Excerpt | None = None  # of its wrong shards. A long run keeps only some.
    aspect: str = ""  # what is wrong with a tensor, such as its "values", "layout" or "replicas"
    location: str = ""  # the file and line that raised
    basis: str = ""  # what its numbers were held to: "exact", "bound" or "measured"
    refused: bool = False  # It passed by raising, as its call is illegal.
    reached: list[str] = []  # in `opdb`, the framework's ops that it ran on a tensor that is not B
    modules: list[str] = []  # all those of a model that is wrong, in the model's own order
    where: str = ""  # in a model, the first module or parameter that is wrong

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.mode


class FailureGroup(msgspec.Struct):
    """Failures that look alike, told through the smallest of them."""

    id: str
    mode: str
    count: int
    tags: list[str] = []  # those that all of them have
    command: str = ""  # runs the smallest alone
    rerun: str = ""  # on fresh ranks it "repeats", or is "order-dependent" or "flaky"
    findings: list[str] = []  # from running it, its parts and its variants again
    repro: str = ""  # the command that prints a script for it, if the backend writes any
    script: str = ""  # what that command prints, unless the case has much data
    smallest: str = ""  # the id that it shrinks to, if it was shrunk
    conditions: list[str] = []  # what sets it apart from passing cases
    ops: list[str] = []  # the first one of each of its cases
    title: str = ""  # the fault in one line, in the framework's own terms
    no_script: str = ""  # why it has no script
    report: str = ""  # a bug report in Markdown, if its script has shown the fault
    issue: str = ""  # the command that shrinks it and prints a bug report

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.mode


class BackendInfo(msgspec.Struct):
    name: str
    version: str
    device: str
    option: str = ""  # what `--backend` said
    split_rule: str = ""
    modes: list[str] = []  # all that it has
    writes_scripts: bool = False  # for `sbpcheck repro`
    imports: list[str] = []  # what `--import` said
    through_files: bool = False  # whether `sbpcheck judge` has read its answers
    shares_gpus: bool = False

    @property
    def platform(self) -> str:
        """Its device as expectations name it. Ranks that share GPUs use other collectives."""
        return SHARED_GPUS if self.shares_gpus else self.device

    @property
    def device_options(self) -> list[str]:
        device = [] if self.device == "cpu" else ["--device", self.device]
        return [*device, "--share-gpus"] if self.shares_gpus else device


class Gpu(msgspec.Struct):
    host: str
    number: int  # as in cuda:1
    model: str


class Hardware(msgspec.Struct):
    hosts: int = 1
    gpus: list[Gpu] = []  # those that ranks were given
    shared_gpus: bool = False  # Several ranks may have been on one, and so not on NCCL.
    versions: dict[str, str] = {}  # of the driver, CUDA and NCCL


class RunScope(msgspec.Struct):
    """What a run set out to do."""

    cases: int = 0  # in this part, each mode counted
    digest: str = ""  # of the ids and modes of all parts
    part: int = 1
    parts: int = 1
    level: str = ""  # the level, if all of it was selected
    suite_version: int = 0
    sampled: dict[str, Sample] = {}  # the modes that ran on a sample of the selected cases
    retried: list[
        tuple[str, str]
    ] = []  # with `--last-failed`: the failures before, and their modes


class Results(msgspec.Struct, kw_only=True):
    format: int
    complete: bool
    cut_short: str = ""  # the option that ended it before its last case, such as "--maxfail 1"
    backend: BackendInfo
    hardware: Hardware = msgspec.field(default_factory=Hardware)
    versions: dict[str, str] = {}
    command: str = ""
    seed: int = 0
    started: str = ""
    seconds: float = 0.0
    rank_starts: int = 0  # how often ranks were started for its cases
    restarts: int = 0  # how often a failure had them stopped
    expectations: str = ""
    expectations_digest: str = ""  # of what that file says
    code_digest: str = ""  # of the adapter's source, and of what that imports
    plan: RunScope = msgspec.field(default_factory=RunScope)
    ops_with_rules: list[str] = []  # for a run of `opdb`: those that the framework can shard
    notes: list[str] = []  # of a check: what it left unchecked
    groups: list[FailureGroup] = []
    cases: list[CaseResult]

    def __post_init__(self) -> None:
        self.backend.shares_gpus |= self.hardware.shared_gpus  # Older files have only the second.

    @property
    def has_ended(self) -> bool:
        """As it was asked to, and not by an interruption."""
        return self.complete or bool(self.cut_short)


def case_result(
    case: Case, mode: str, rule: str | None, verdict: Verdict, seconds: float
) -> CaseResult:
    return CaseResult(
        id=case.id,
        mode=mode,
        suite=case.suite,
        status=verdict.status.value,
        seconds=round(seconds, 6),
        tags=case.tags(rule),
        reason=verdict.reason,
        details=list(verdict.details),
        symptom=verdict.symptom,
        aspect=verdict.aspect,
        location=verdict.location,
        indirect=verdict.indirect,
        steps=verdict.steps,
        excerpt=verdict.excerpt,
        basis=verdict.basis or "",
        refused=verdict.refused,
        where=verdict.where,
        modules=list(verdict.modules),
    )


def exit_code(cases: Sequence[CaseResult], has_ended: bool = True) -> int:
    """0: conforms. 1: does not. 3: could not run, which must never be mistaken for 0."""
    if any(case.surprise for case in cases):
        return 1
    tried = [case for case in cases if case.symptom != LEFT_OUT]
    ran = has_ended and all(case.status != Status.NOT_RUN for case in tried)
    return 0 if ran and not judged_nothing(tried) else 3


def judged_nothing(cases: Sequence[CaseResult]) -> bool:
    """A backend that refuses everything passes the cases that must be refused, too."""
    supported = [case for case in cases if case.status != Status.UNSUPPORTED]
    return not cases or (len(supported) < len(cases) and all(case.refused for case in supported))


def digest_of(keys: Iterable[tuple[str, str]]) -> str:
    """Of ids and their modes, in order."""
    return hashlib.sha256("\n".join(map(" ".join, keys)).encode()).hexdigest()[:16]


def encode_cases(cases: Iterable[CaseResult]) -> bytes:
    return b",".join(b"\n" + msgspec.json.encode(case) for case in cases)


def encode_results(results: Results) -> bytes:
    head = msgspec.json.encode(msgspec.structs.replace(results, cases=[])).removesuffix(b"]}")
    return head + encode_cases(results.cases) + CASES_END


def read_results(path: Path) -> Results:
    """The results in a file, or in a run's folder."""
    path = path / FILE_NAME if path.is_dir() else path
    text = read_text(path)
    results = _read_torn(text) or decode_json(
        path, text, Results, FORMAT, f"give a {FILE_NAME} that sbpcheck wrote"
    )
    seen, modes = set(), {mode.lower(): mode for mode in results.backend.modes}
    as_written = results.plan.digest == digest_of(case.key for case in results.cases)
    for case in results.cases:
        case.status, mode = case.status.strip().lower(), case.mode.strip().lower()
        case.mode = modes.get(mode, mode)
        with contextlib.suppress(InputError):  # An id of a later release stays as it is.
            case.id = case.id if as_written else parse_id(case.id).id
        if case.key in seen:
            raise InputError(f"{path}: {case.id} is there twice in mode {case.mode}; keep one")
        seen.add(case.key)
    return results


def _read_torn(text: str) -> Results | None:
    """The whole lines of an unfinished run's file, if a kill or a power cut tore its last one."""
    head, _, lines = text.partition("\n")
    if not head.endswith(CASES_START.decode()) or text.rstrip().endswith("\n]}"):
        return None
    with contextlib.suppress(msgspec.DecodeError):
        results = msgspec.json.decode(head + "]}", type=Results)
        if results.format == FORMAT and not results.complete:
            with contextlib.suppress(msgspec.DecodeError):
                for line in filter(str.strip, lines.split("\n")):
                    results.cases.append(msgspec.json.decode(line.rstrip(", "), type=CaseResult))
            return results
    return None
