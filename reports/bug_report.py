"""A bug report in Markdown, for a framework's tracker."""

import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from sbpcheck.oracle.tensors.dtypes import DTYPES
from sbpcheck.reports.markdown import code_block
from sbpcheck.reports.text import printable

# What Markdown or a tracker would take for markup, a link, or a person to notify.
_MARKUP = re.compile(r"[\\`*<&|~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|@(?=\w)")
_SUBJECTS = {"only": "It happens", "right": "It is", "already": "It is"}
# By recipe, for a reader who does not know sbpcheck.
_DATA = {
    "nan": "an input has NaN, infinities and -0",
    "inf": "an input has infinities and -0",
    "extremes": "an input has the extreme values of its dtype",
    "positive": "all values are positive",
    "negative": "all values are negative",
    "ties": "values repeat",
    "huge": "values are large",
    "one-index": "all indices are the last",
    "first-shard": "all indices point into the first shard",
    "index-too-large": "an index is past the end",
    "index-negative": "an index is negative",
    "ignored": "some targets are ignored",
    "rank0-ignored": "all targets of the first shard are ignored",
    "strided": "the shards have gaps in memory",
    "transposed": "the shards are transposed in memory",
}


@dataclass(frozen=True)
class Repro:
    """A script, and its case in the framework's own terms."""

    title: str
    script: str
    operands: Sequence[tuple[str, str, str]]  # each one's name, type and layout
    mesh: str
    difference: Sequence[str]  # what it gets, and what it should
    packages: Sequence[str]  # whose versions bear on it
    terms: Mapping[str, str]  # the framework's words for some of sbpcheck's
    output: Sequence[str] = ()  # of a run of the script


def bug_report(repro: Repro, conditions: Sequence[str], name: str) -> str:
    """`conditions` say when it shows, as a run does, and `name` is the id of its case."""
    return "\n\n".join(_parts(repro, conditions, name)) + "\n"


def _parts(repro: Repro, conditions: Sequence[str], name: str) -> Iterator[str]:
    yield f"# {_text(repro.title)}"
    yield "## What happens"
    ending = ", with these tensors:" if repro.operands else "."
    yield f"This case runs on {_text(repro.mesh)}{ending}"
    if repro.operands:
        rows = (f"| {' | '.join(map(_code, row))} |" for row in repro.operands)
        yield "\n".join(["| Tensor | Type | Layout |", "|---|---|---|", *rows])
    yield code_block(repro.difference)
    if conditions:
        yield "## When it happens"
        yield "\n".join(f"- {_text(_sentence(line, repro.terms))}." for line in conditions)
    yield "## To reproduce"
    yield code_block(repro.script.splitlines(), "python")
    if repro.output:
        yield "It exits with 1, and prints:"
        yield code_block(repro.output)
    yield "## Versions"
    versions = [*_versions([*repro.packages, "numpy"]), f"Python {platform.python_version()}"]
    yield code_block([*versions, f"{platform.system()} {platform.machine()}"])
    yield f"Found by sbpcheck {version('sbpcheck')}, as the case {_code(name)}."


def _sentence(finding: str, terms: Mapping[str, str]) -> str:
    for ours, theirs in terms.items():
        finding = re.sub(rf"\b{ours}\b", theirs, finding)
    finding = re.sub(r"it has data=([\w-]+)", lambda x: _DATA.get(x[1], x[0]), finding)
    finding = re.sub(r"(?<=the dtype is )\w+", lambda x: DTYPES.get(x[0], x[0]), finding)
    return f"{_SUBJECTS.get(finding.partition(' ')[0], 'It')} {finding}"


def _versions(packages: Sequence[str]) -> Iterator[str]:
    for package in packages:
        try:
            yield f"{package} {version(package)}"
        except PackageNotFoundError:  # It may be a build in a source tree.
            yield f"{package}, of an unknown version"


def _text(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(words))


def _code(words: str) -> str:
    return "`" + printable(words).replace("`", "'").replace("|", r"\|") + "`"
