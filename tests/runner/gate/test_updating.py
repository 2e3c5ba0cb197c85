"""Writing an expectations file from a run."""

import random
from functools import cache

import pytest

from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import read_expectations
from sbpcheck.gate.updating import update_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.reports.results import BackendInfo, CaseResult, Results, RunScope
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, listed


@cache
def tagged():
    return {name: parse_id(name).tags() for name in listed(Level.STANDARD)}


def run_of(status_of, only="", modes=("eager",), version="1.0"):
    """The ids that start with `only`, or a third of the standard level, with made-up statuses."""
    cases = [
        CaseResult(name, mode, "any", status_of(name, tags, mode), 0.0, tags, "why")
        for mode in modes
        for name, tags in list(tagged().items())[:: 1 if only else 3]
        if name.startswith(only)
    ]
    plan = RunScope(len(cases), level="" if only else "standard", suite_version=VERSION)
    backend = BackendInfo("any", version, "cpu", modes=list(modes))
    return Results(format=1, complete=True, backend=backend, plan=plan, cases=cases)


def surprises(results, path):
    gate = Gate(read_expectations(path), results.backend)
    for case in results.cases:
        gate.mark(case)
    return [case.id for case in results.cases if case.surprise]


def realistic(name, tags, _):
    if "new_partial" in tags or "/i16:" in name:
        return "unsupported"
    if "empty_shard" in tags and name.startswith("gather"):
        return "crash"
    return "wrong" if "nested_split" in tags and "nonsquare" in tags else "pass"


def all_pass(*_):
    return "pass"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "expected.toml"


def test_thousands_of_cases_take_a_few_entries_and_no_ids(path):
    results = run_of(realistic)
    assert sum(case.status != "pass" for case in results.cases) > 1500
    update_expectations(results, path)
    expectations = read_expectations(path)
    assert surprises(results, path) == []
    assert (expectations.level, expectations.suite) == (Level.STANDARD, VERSION)
    assert len(expectations.entries) <= 8
    assert len(path.read_text().splitlines()) < 80

    written = path.read_text()
    assert set(update_expectations(results, path)) == {"kept"}
    assert path.read_text() == written


def test_failures_with_no_pattern_are_listed_and_hide_no_pass(path):
    chance = random.Random(0)
    results = run_of(lambda *_: chance.choice(["pass"] * 20 + ["wrong", "hang"]), only="cast/3/")
    update_expectations(results, path)
    assert surprises(results, path) == []
    assert len(read_expectations(path).entries) <= 4


def test_modes_get_entries_of_their_own(path):
    def lazy_only(name, tags, mode):
        return realistic(name, tags, mode) if mode == "lazy" else "pass"

    results = run_of(lazy_only, only="cast/2/", modes=("eager", "lazy"))
    update_expectations(results, path)
    assert surprises(results, path) == []
    assert {entry.mode for entry in read_expectations(path).entries} == {("lazy",)}


WRITTEN = """\
# About the file.
format = 1

# About mesh 2.
[[expect]]
status = "wrong"
reason = "ticket 2"
version = "<2"
ids = "cast/2/*"

# About mesh 3.
[[expect]]
status = "wrong"
reason = "ticket 3"  # ask upstream
ids = "cast/3/*"
"""


def wrong_on(*starts):
    return lambda name, *_: "wrong" if name.startswith(starts) else "pass"


def test_a_fixed_entry_goes_with_its_comment_and_nothing_else(path):
    path.write_text(WRITTEN)
    assert update_expectations(run_of(wrong_on("cast/3/")), path) == {"kept": 1, "removed": 1}
    head, _, tail = WRITTEN.split("\n\n")
    head = head.replace("format = 1", "format = 2")
    assert path.read_text() == f"{head}\nsuite = {VERSION}\ndirect = true\n\n{tail}"


@pytest.mark.parametrize("ticket", ["2", "3"])
def test_the_last_line_of_a_reason_is_no_comment(path, ticket):
    entry = '[[expect]]\nstatus = "wrong"\nids = "cast/{0}/*"\nreason = """see\n#{0}"""\n'
    path.write_text("format = 1\n" + entry.format(2) + entry.format(3))
    update_expectations(run_of(wrong_on(f"cast/{ticket}/")), path)
    assert [entry.reason for entry in read_expectations(path).entries] == [f"see\n#{ticket}"]
    assert path.read_text().count("#") == 1


def test_a_partly_fixed_entry_hands_on_its_reason_and_conditions(path):
    path.write_text(WRITTEN)
    results = run_of(wrong_on("cast/2/f16", "cast/3/"))
    update_expectations(results, path)
    assert surprises(results, path) == []
    heir = read_expectations(path).entries[-1]
    assert (heir.reason, str(heir.version)) == ("ticket 2", "<2")


def test_a_run_of_some_cases_leaves_the_others_expected(path):
    path.write_text(WRITTEN)
    update_expectations(run_of(all_pass, only="cast/2/f32:7:"), path)

    def partly_fixed(name, *_):
        return "pass" if name.startswith("cast/2/f32:7:") else wrong_on("cast/2/", "cast/3/")(name)

    assert surprises(run_of(partly_fixed), path) == []
    assert all(line in path.read_text() for line in WRITTEN.splitlines()[2:])


def test_a_run_of_failures_alone_gives_no_pattern_that_matches_other_cases(path):
    update_expectations(run_of(all_pass), path)
    update_expectations(run_of(wrong_on("cast"), only="cast/2/f32:5x7:"), path)
    assert surprises(run_of(wrong_on("cast/2/f32:5x7:")), path) == []


def test_a_runs_seed_stays_out_of_the_file(path):
    seeded = run_of(wrong_on("cast"), only="cast/2/f32:0d:")
    seeded.seed = 3
    for case in seeded.cases:
        case.id += "/seed=3"
    update_expectations(seeded, path)
    assert surprises(run_of(wrong_on("cast/2/f32:0d:")), path) == []


def test_results_that_name_no_suite_version_count_as_current(path):
    results = run_of(all_pass, only="cast/1/")
    results.plan = RunScope()
    update_expectations(results, path)
    assert read_expectations(path).suite == VERSION


def test_entries_for_other_versions_stay(path):
    path.write_text(WRITTEN)
    update_expectations(run_of(all_pass, version="2.0"), path)
    assert [entry.reason for entry in read_expectations(path).entries] == ["ticket 2"]


@pytest.mark.parametrize(
    ("status", "message"), [("adapter_error", "cannot be expected"), ("not_run", "no case")]
)
def test_what_cannot_be_expected_leaves_the_file_alone(path, status, message):
    path.write_text(WRITTEN)
    with pytest.raises(InputError, match=message):
        update_expectations(run_of(lambda *_: status, only="cast/1/"), path)
    assert path.read_text() == WRITTEN


def with_reasons(results, reason_of):
    for case in results.cases:
        case.reason = reason_of(case)
    return results


def test_each_refusal_gets_its_own_reason_and_a_condition_on_ops_and_layouts(path):
    def refused(name, tags, _):
        summed = name.startswith(("relu/", "gelu/")) and "P" in name.split("/")[2]
        return "unsupported" if summed or name.startswith(("data/", "sqrt/")) else "pass"

    def reason_of(case):
        return {"data": "no loader", "sqrt": "no roots"}.get(case.id[:4], f"no P at {len(case.id)}")

    results = with_reasons(run_of(refused), reason_of)
    update_expectations(results, path)
    assert surprises(results, path) == []
    assert all(case.expected[:4] == case.reason[:4] for case in results.cases if case.expected)
    entries = read_expectations(path).entries
    assert not any(entry.ids.exact or entry.except_ids.exact for entry in entries)
    assert {entry.message for entry in entries} == {("no loader",), ("no roots",), ("no P at *",)}

    passed = next(c for c in results.cases if c.id.startswith("relu/2/") and not c.expected)
    passed.status, passed.reason = "unsupported", "no P at 17"
    assert surprises(results, path) == [passed.id]


@pytest.mark.parametrize(("only", "message"), [("", "KeyError: rank *"), ("cast/3/f32:7:", "*")])
def test_an_error_of_format_1_gets_its_message_once_all_its_cases_have_run(path, only, message):
    path.write_text('format = 1\n[[expect]]\nstatus = "error"\nreason = "r"\nids = "cast/3/*"\n')
    results = run_of(lambda name, *_: "error" if name.startswith("cast/3/") else "pass", only)
    update_expectations(with_reasons(results, lambda _: "rank 0 raised KeyError: rank 2"), path)
    assert [entry.message for entry in read_expectations(path).entries] == [(message,)]


def test_an_entry_for_some_cases_stays_until_none_needs_it(path):
    path.write_text(
        'format = 2\n[[expect]]\nstatus = "wrong"\nreason = "r"\nops = "cast"\nsome = true\n'
    )
    assert update_expectations(run_of(wrong_on("cast/3/f32:7:")), path) == {"kept": 1}
    assert update_expectations(run_of(all_pass), path) == {"removed": 1}
