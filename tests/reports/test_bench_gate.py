"""The regression gate, on made-up runs and on a stored one."""

import json

import numpy as np
import pytest
from folders import DOCS, SAMPLES

from sbpcheck.oracle import InputError
from sbpcheck.reports.bench_gate import compare, comparison_lines
from sbpcheck.reports.benchmarks import Benchmarks, Measurement, Round, read_benchmarks
from sbpcheck.reports.results import BackendInfo

SAMPLE = SAMPLES / "bench-1.json"
COUNT = 60


def made_up(seed, slowed=(), slowdown=1.0, rounds=5, disturbed=0.25):
    """Series of 6 sizes. A share of the rounds is disturbed, and then up to 3 times as slow."""
    random = np.random.default_rng(seed)

    def noise():
        return random.uniform(1, 1.1) * (random.uniform(1, 3) if random.random() < disturbed else 1)

    def measurement(n):
        seconds = 1e-3 * (n + 1) * slowdown * (2 if n in slowed else 1)
        return Measurement(
            id=f"case {n}",
            mode="eager",
            op="cast",
            series=f"series {n // 6}",
            mesh="4",
            source="S0",
            size=1024,
            status="pass",
            rounds=[
                Round(seconds * noise(), slowdown * random.uniform(1, 1.1)) for _ in range(rounds)
            ],
        )

    every = list(map(measurement, range(COUNT)))
    backend = BackendInfo("sim", "1", "cpu")
    return Benchmarks(format=1, complete=True, backend=backend, measurements=every)


def slower(found):
    return [change.name for change in found.changes if change.slower]


@pytest.mark.parametrize("slowdown", [0.5, 1, 2])
def test_it_is_quiet_on_the_same_code_at_any_machine_speed(slowdown):
    codes = [
        compare(made_up(n), made_up(n + 100, slowdown=slowdown)).exit_code() for n in range(10)
    ]
    assert codes == [0] * 10


@pytest.mark.parametrize("slowdown", [0.5, 1, 2])
def test_it_names_the_one_benchmark_that_takes_twice_as_long(slowdown):
    for n in range(5):
        found = compare(made_up(n, disturbed=0.1), made_up(n + 100, [n], slowdown, rounds=10))
        assert (found.exit_code(), slower(found)) == (1, [f"case {n}"])


def test_a_busy_base_counts_against_none_that_it_did_not_slow():
    base = made_up(0, slowed=range(COUNT // 2))
    for each in (each for m in base.measurements for each in m.rounds):
        each.fixed_work *= 2
    assert slower(compare(base, made_up(1))) == []


def test_one_lucky_round_of_the_base_convicts_nothing():
    base, new = made_up(0, [0], disturbed=0), made_up(1, [0], disturbed=0)
    base.measurements[0].rounds[0].fastest /= 2
    found = compare(base, new)
    assert (found.exit_code(), found.suspects()) == (0, {("case 0", "eager")})


def test_a_slowdown_of_everything_does_not_pass_for_noise():
    found = compare(made_up(0), made_up(1, range(COUNT), disturbed=0.7))
    assert (found.exit_code(), slower(found)[0]) == (1, "the whole run")


def test_a_series_shows_what_is_too_noisy_to_tell_of_its_members():
    found = compare(made_up(0), made_up(1, range(6), disturbed=0.6))
    assert "series 0" in slower(found)
    assert {(f"case {n}", "eager") for n in range(6)} <= found.suspects()
    assert any(line.startswith("too noisy to tell") for line in comparison_lines(found))


def test_noise_widens_the_limit_and_rounds_narrow_it():
    def limit(**options):
        return compare(made_up(0), made_up(1, **options)).benchmarks[0].limit

    assert limit(disturbed=0.6) > limit(disturbed=0.6, rounds=15) >= limit(disturbed=0) == 1.5
    assert limit(disturbed=0, rounds=1) > 2


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        ("wrong", 1, "passed, and now do not (1):"),
        ("unsupported", 1, "passed, and now do not (1):"),
        ("not_run", 3, "passed, and are now missing (1):"),
        (None, 0, "passed, and are now missing (1):"),
    ],
)
def test_what_passed_and_no_longer_does(status, code, words):
    new = made_up(0)
    if status:
        new.measurements[0].status = status
    else:
        del new.measurements[0]
    found = compare(made_up(0), new)
    assert (found.exit_code(), words in comparison_lines(found)) == (code, True)


def test_runs_that_cannot_rule_out_a_regression():
    unfinished, other = made_up(0), read_benchmarks(SAMPLE)
    unfinished.complete = False
    assert compare(made_up(0), unfinished).exit_code() == 3
    assert compare(made_up(0), other).exit_code() == 3
    other.backend.device = "cuda"
    with pytest.raises(InputError, match="the base ran on cpu, and this run on cuda"):
        compare(made_up(0), other)


def test_more_bytes_are_a_regression():
    new = read_benchmarks(SAMPLE)
    max(new.measurements, key=lambda m: m.sent_bytes or 0).sent_bytes *= 2
    found = compare(read_benchmarks(SAMPLE), new)
    assert (found.exit_code(), "send more (1):" in comparison_lines(found)) == (1, True)


def test_the_first_format_still_opens_with_fields_of_later_releases(tmp_path):
    run = json.loads(SAMPLE.read_text())
    run["measurements"] = [each | {"joules": 1} for each in run["measurements"]]
    (tmp_path / "bench.json").write_text(json.dumps(run | {"weather": "fine"}))
    found = compare(read_benchmarks(SAMPLE), read_benchmarks(tmp_path))
    assert {change.ratio for change in found.changes} == {1.0}
    assert {m.status for m in found.new.measurements} == {"pass", "unsupported"}


@pytest.mark.parametrize(
    ("change", "words"),
    [({"samples": [0]}, r"measurements\[1\].samples"), ({}, "is there twice")],
)
def test_a_damaged_file(tmp_path, change, words):
    run = json.loads(SAMPLE.read_text())
    run["measurements"][1] = run["measurements"][0] | change
    (tmp_path / "bench.json").write_text(json.dumps(run))
    with pytest.raises(InputError, match=words):
        read_benchmarks(tmp_path)


def test_the_manual_has_every_field():
    page = (DOCS / "benchmarks.md").read_text()
    fields = [
        name for part in (Benchmarks, Measurement, Round) for name in part.__struct_encode_fields__
    ]
    assert [name for name in fields if f"`{name}`" not in page] == []
