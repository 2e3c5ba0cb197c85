"""Modes that run on a sample of the cases."""

import pytest

from sbpcheck.backends import Sample
from sbpcheck.gate.reading import parse_expectations, read_expectations
from sbpcheck.oracle import InputError
from sbpcheck.selection.sampling import in_sample
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

SELECTION = ["--backend", "unruly:Sampled", "--suite", "collective", "--max-ranks", "3"]


def ids_by_mode(sbpcheck):
    cases = sbpcheck.results()["cases"]
    return {m: {c["id"] for c in cases if c["mode"] == m} for m in {c["mode"] for c in cases}}


def test_a_sampled_mode_runs_its_sample_unless_it_is_asked_for(sbpcheck):
    assert sbpcheck("run", *SELECTION).returncode == 0
    ran = ids_by_mode(sbpcheck)
    assert sbpcheck.results()["plan"]["sampled"] == {"slow": {"one_in": 4, "tags": ["subgroup"]}}
    tagged = {case["id"] for case in sbpcheck.results()["cases"] if "subgroup" in case["tags"]}
    certain = tagged | ran["eager"].intersection(listed(Level.SMOKE, version=6))
    assert certain < ran["slow"] < ran["eager"]
    assert 0.15 < len(ran["slow"] - certain) / len(ran["eager"] - certain) < 0.35

    assert sbpcheck("run", *SELECTION, "--mode", "slow").returncode == 0
    assert ids_by_mode(sbpcheck) == {"slow": ran["eager"]}


def test_a_sample_stays_as_released_and_ignores_the_seed():
    names = [f"cast/5/f32:{length}:S0/to=B" for length in range(20)]
    for ending in ("", "/seed=3"):
        chosen = [n for n, name in enumerate(names) if in_sample(Sample(4), name + ending, list)]
        assert chosen == [10, 11, 19]


def test_a_file_speaks_for_the_sample_that_it_was_written_from(sbpcheck, tmp_path):
    path = tmp_path / "expected.toml"
    sbpcheck("run", "--backend", "unruly:Sampled", "--level", "smoke")
    assert sbpcheck("expect", sbpcheck.out, path).returncode == 0
    assert read_expectations(path).sampled == {"slow": Sample(4, ("subgroup",))}

    path.write_text('format = 1\nsuite = 2\nsampled = {SLOW = {one_in = 4, tags = "subgroup"}}\n')
    sbpcheck("run", *SELECTION)
    sample = ids_by_mode(sbpcheck)["slow"]
    sbpcheck("run", *SELECTION, "--mode", "slow", "--expect", path)
    lacking = [case for case in sbpcheck.results()["cases"] if case["status"] == "unsupported"]
    assert {(case["id"] in sample, bool(case["surprise"])) for case in lacking} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ('["jit"]', "write it like"),
        ("{jit = 4}", "write it like"),
        ("{jit = {one_in = -1}}", "whole number"),
        ("{jit = {every = 2}}", "unknown key"),
        ('{jit = {tags = "odd"}}', "unknown tag"),
    ],
)
def test_a_malformed_sample_in_a_file(value, words, tmp_path):
    with pytest.raises(InputError, match=f":2: sampled: .*{words}"):
        parse_expectations(tmp_path / "file", f"format = 1\nsampled = {value}\n")


@pytest.mark.parametrize("backend", ["AllModesSampled", "SampledByNumber"])
def test_a_malformed_declaration(sbpcheck, backend):
    done = sbpcheck("run", "cast/2/f32:4:S0/to=B", "--backend", f"unruly:{backend}")
    assert done.returncode == 2
    assert "sampled_modes" in done.stderr
