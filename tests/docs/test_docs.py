"""The docs' examples run, and their tables are current."""

import json
import re
from pathlib import Path

import ops_page
import pytest
from folders import ROOT
from hypothesis import find
from suite_digests import PINNED

from sbpcheck import backends, oracle, strategies
from sbpcheck.backends.nvidia import LEAST_DRIVERS
from sbpcheck.gate.reading import parse_expectations
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.recipes import RECIPES
from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.reports.results import (
    BackendInfo,
    CaseResult,
    FailureGroup,
    Gpu,
    Hardware,
    Results,
    RunScope,
)
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, listed

STORED = (Results, BackendInfo, Hardware, Gpu, RunScope, FailureGroup, CaseResult)
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)[1]


def test_the_readmes_python_example():
    names = {}
    exec(re.findall(r"(?s)```python\n(.*?)```", PAGES["README"])[-1], names)
    assert len(names["shards"]) == 4


def test_ci_runs_the_readmes_test_command():
    command = (ROOT / ".ci" / "run").read_text().splitlines()[-1]
    assert f"```sh\n{command}\n```" in PAGES["README"]


def test_the_example_of_a_strategy():
    names = {}
    exec(block("searching", "python"), names)
    assert find(names["strategies"].case_ids(max_steps=2, max_ranks=4), lambda name: "+" in name)


def test_the_example_expectations():
    assert len(parse_expectations(Path("example"), block("gate", "toml")).entries) == 2


def test_the_page_of_ops_is_current():
    assert PAGES["ops"] == ops_page.page(), "run `python tools/ops_page.py`"


def test_ids_in_the_docs_are_canonical():
    text = "\n".join(PAGES.values())
    names = [
        n
        for n in re.findall(rf"\b(?:(?:opdb|user)/[\w.]+|{'|'.join(OPS)})/\d[^\s`'\"]*", text)
        if "*" not in n and "?" not in n and ":" in n
    ]
    assert len(names) > 5
    assert [parse_id(name).id for name in names] == names


@pytest.mark.parametrize(
    ("page", "entries"),
    [
        ("cases", [f"| `{tag}` | {meaning} |" for tag, meaning in TAGS.items()]),
        ("cases", [f"| `{recipe}` |" for recipe in RECIPES]),
        ("running", [f"`{status}`" for status in Status]),
        ("results", [f"`{name}`" for part in STORED for name in part.__struct_fields__]),
        ("adapters", [f"`{name}`" for name in backends.Conventions.__struct_fields__]),
        ("oracle", [f"`{name}" for name in oracle.__all__]),
        ("adapters", backends.__all__),
        ("searching", [f"`{name}(" for name in strategies.__all__]),
    ],
)
def test_nothing_is_left_out(page, entries):
    assert [entry for entry in entries if entry not in PAGES[page]] == []


@pytest.mark.parametrize("level", ["smoke", "standard", "full"])
def test_the_count_of_cases_at_each_level(level):
    count = int(json.loads(PINNED.read_text())[str(VERSION)][level].split()[0])
    assert f"| `{level}` | {count:,} |" in PAGES["running"]


def test_the_page_on_hardware_asks_for_what_a_gpu_run_needs():
    ranks = max(parse_id(name).world_size for name in listed(Level.STANDARD, ["cast"])[::7])
    wanted = [
        f"need {ranks} GPUs",
        f"driver {LEAST_DRIVERS['13']}",
        *("--cpus-per-task", "timeout-minutes", "sbpcheck-results/jax/summary.md"),
    ]
    assert [words for words in wanted if words not in PAGES["hardware"]] == []
    sources = [path.read_text() for path in (ROOT / "backends").rglob("*.py")]
    assert not any("jax[cuda12]" in text for text in [*sources, *PAGES.values()])
