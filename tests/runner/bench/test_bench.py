"""`sbpcheck bench`. No test here depends on how fast the machine is."""

import json
import os
import signal
import time
from itertools import product

import numpy as np
import pytest
from conftest import wait_until
from folders import SAMPLES
from typer.testing import CliRunner
from unruly import Ranks

from sbpcheck.backends import Conventions, Sim
from sbpcheck.bench.benchmark import Benchmark
from sbpcheck.bench.choice import Choice, parse_sizes
from sbpcheck.bench.collectives import collective_of
from sbpcheck.bench.data import PERIOD, feed_for
from sbpcheck.cli import app
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.gate.expectations import Gate
from sbpcheck.oracle import InputError, Mesh
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.plans.traffic import least_bytes
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.ranks.session import Session
from sbpcheck.reports.benchmarks import read_benchmarks
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.results import read_results
from sbpcheck.suites import benchmarks
from sbpcheck.suites.axes import layouts

NAP = 0.005


class OneSlowRank(Ranks):
    def cast(self, x, to):
        time.sleep(NAP * (self.world.ranks == (1,)))
        return x


class GoesWrong(Sim):
    """Right until it places its second tensor."""

    placed = 0

    def place(self, tensor):
        self.placed += 1
        return tensor

    def repeatable(self, program, inputs):
        return super().repeatable(program if self.placed == 1 else list, inputs)


def benchmark_of(session, name, mode="eager"):
    return Benchmark(session, Gate(None, session.backend), parse_id(name), mode)


def types_of(name):
    case = parse_id(name)
    return case.fed_types[0], case.steps[0].type


def test_the_time_is_the_slowest_ranks():
    with Session("test_bench:OneSlowRank") as session:
        (benchmark := benchmark_of(session, "cast/3/f32:4:B/to=B")).run_round()
    made = benchmark.measurement
    assert min(made.samples) >= NAP
    assert made.quartiles[0] <= made.median <= made.quartiles[1]
    assert (made.raw_median, made.sent_bytes) == (None, None)


def test_one_wrong_round_takes_all_times_away():
    with Session("test_bench:GoesWrong") as session:
        (benchmark := benchmark_of(session, "cast/2/f32:4:S0/to=B")).run_round()
        assert benchmark.measurement.bus_bandwidth
        benchmark.run_round()
    made = benchmark.measurement
    assert (made.status, made.samples, made.rounds, made.least_bytes) == ("wrong", [], [], 16)
    assert {made.median, made.bus_bandwidth, made.raw_median, made.sent_bytes} == {None}
    assert not benchmark.is_due(2)


def test_a_run_with_a_wrong_result_and_a_base(sbpcheck):
    wrong, right = "cast/2/f32:4:S0/to=S0", "reshape/2/f32:4x4:S0/shape=16"
    base = json.loads((SAMPLES / "bench-1.json").read_text())
    like = next(each for each in base["measurements"] if each["status"] == "pass")
    # Nothing is that fast, so it stays a suspect.
    base["measurements"] = [like | {"id": right, "rounds": [{"fastest": 1e-12}]}]
    sbpcheck.out.mkdir()
    (sbpcheck.out / "bench.json").write_text(json.dumps(base))

    folders = ["--out", sbpcheck.out, "--compare", sbpcheck.out]
    done = sbpcheck("bench", wrong, right, "--backend=faulty:WrongSlice", "--rounds=2", *folders)
    assert done.returncode == 1
    assert f"wrong  {wrong}" in done.stdout
    assert "slower (1):" in done.stdout
    first, second = read_benchmarks(sbpcheck.out).measurements
    assert (first.status, first.median, second.status) == ("wrong", None, "pass")
    assert len(second.rounds) > 2
    assert all(each.fixed_work for each in second.rounds)
    assert json.loads((sbpcheck.out / "previous" / "bench.json").read_text()) == base


def test_an_interrupted_run_keeps_what_it_timed(sbpcheck):
    names = ["cast/2/f32:4:S0/to=B", "cast/2/f32:512:S0/to=B"]
    options = ["--backend", "faulty:HangsAtLength", "--out", sbpcheck.out]

    def statuses():
        return [each.status for each in read_benchmarks(sbpcheck.out).measurements]

    with sbpcheck.start("bench", *names, *options) as process:
        wait_until(lambda: (sbpcheck.out / "bench.json").exists() and "pass" in statuses())
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err, statuses()) == (3, "", ["pass", "not_run"])
    assert "the run is incomplete" in out


def test_too_few_gpus_is_not_run(sbpcheck):
    names = ["cast/1/f32:1:B/to=B", "cast/2/f32:1:B/to=B"]
    options = ["--backend=on_gpus:Cards", "--device=cuda", "--rounds=1", "--out", sbpcheck.out]
    done = sbpcheck("bench", *names, *options, env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"})
    assert [m.status for m in read_benchmarks(sbpcheck.out).measurements] == ["pass", "not_run"]
    assert done.returncode == 3
    assert "--max-ranks 1" in done.stdout


def test_results_and_benchmarks_share_a_folder(tmp_path):
    results = read_results(SAMPLES / "results-1.json")
    run = read_benchmarks(SAMPLES / "bench-1.json")
    for command in ("first", "second"):
        results.command = run.command = command
        folder = Folder(tmp_path)
        folder.begin_benchmarks(run)
        folder.begin(results)
        folder.finish(results)
        folder.close()
    for path, command in ((tmp_path, "second"), (tmp_path / "previous", "first")):
        assert read_results(path).command == read_benchmarks(path).command == command
    assert read_benchmarks(tmp_path) == run


@pytest.mark.parametrize(
    ("name", "kind", "size", "factor"),
    [
        ("4/f32:16x16:P/to=B", "all_reduce", 1024, 1.5),
        ("4/f32:16x16:S1/to=B", "all_gather", 1024, 0.75),
        ("4/f32:16x16:P/to=S0", "reduce_scatter", 1024, 0.75),
        ("4/f32:16x16:S0/to=S1", "all_to_all", 256, 0.75),
        ("2x4/f32:16x16:S0,P/to=S0,B", "all_reduce", 512, 1.5),
        ("2x2/f32:16x16:S0,S0/to=S0,B", "all_gather", 512, 0.5),
    ],
)
def test_sizes_and_bus_factors_are_those_of_nccl_tests(name, kind, size, factor):
    found = collective_of(*types_of(f"cast/{name}"))
    assert (found.kind, found.size, found.bus_factor) == (kind, size, factor)


@pytest.mark.parametrize(
    "name",
    [
        "4/f32:16x16:B/to=S0",
        "4/f32:16x16:S0/to=P",
        "4/f32:15x16:S0/to=B",
        "1/f32:16x16:P/to=B",
        "2x2/f32:16x16:S0,S0/to=B,S0",
        "2x2/f32:16x16:P,P/to=B,B",
        "2/f32:16x16:S0/to=B/mesh=4",
    ],
)
def test_casts_that_are_not_one_collective(name):
    assert collective_of(*types_of(f"cast/{name}")) is None


def test_what_the_bus_carries_is_the_least_traffic():
    """But beside a B or P axis, whose groups could share the work."""
    checked = 0
    for source, target in product(layouts("2x3", 2), repeat=2):
        types = types_of(f"cast/2x3/f32:12x12:{source}/to={target}")
        shared = "P" in target or {"B", "P"} <= set(source)
        if (found := collective_of(*types)) and not shared:
            assert least_bytes(*types, "even") == round(6 * found.size * found.bus_factor)
            checked += 1
    assert checked > 20


def test_large_data_is_quick_to_make_and_still_tells_rows_apart():
    case = parse_id("cast/2x2/f32:512x256:S0,P/to=B,B")
    feed = feed_for(case, "chunk", Conventions())
    (value,), (tensor,) = feed.values, feed.tensors
    assert value.size > PERIOD
    assert (combine(tensor, "chunk") == value).all()
    assert len(np.unique(value[:, 0])) == len(value)
    assert (tensor.shards[0] != tensor.shards[1]).all()

    small = parse_id("cast/2/f32:4x4:P/to=B")
    own = make_feed(small, "chunk").values[0]
    assert (feed_for(small, "chunk", Conventions()).values[0] == own).all()


@pytest.mark.parametrize("mesh", ["1", "3", "8", "2x3"])
def test_listed_ids_are_canonical_and_split_evenly(mesh):
    names = benchmarks.listed(Mesh.parse(mesh), [1, 5000])
    cases = list(map(parse_id, names))
    assert [case.id for case in cases] == names
    assert not any(n % Mesh.parse(mesh).size for c in cases for n in c.fed_types[0].shape)


@pytest.mark.parametrize(("device", "largest"), [("cpu", 2**26), ("cuda", 2**30)])
def test_the_default_choice(device, largest):
    cases = Choice(device=device).cases()
    sizes = [case.fed_types[0].size * 4 for case in cases]
    assert (min(sizes), max(sizes)) == (1024, largest)
    assert {case.suite for case in cases} == set(benchmarks.SUITES)
    middle = [str(c.mesh) for c, n in zip(cases, sizes, strict=True) if n == 2**18]
    assert middle.count("2x2") == 16 * 16


def test_few_ranks_get_a_mesh_of_their_own():
    cases = Choice(max_ranks=1).cases()
    assert {case.world_size for case in cases} == {1}
    assert {case.suite for case in cases} == set(benchmarks.SUITES)


def test_sizes_as_people_write_them():
    assert parse_sizes(["1k - 32 KiB, 1.5MB", "100"]) == [100, 1024, 4096, 16384, 32768, 1572864]


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"sizes": ["big"]}, "is no size"),
        ({"sizes": ["0KB"]}, "is no size"),
        ({"sizes": ["1MB-1KB"]}, "run backwards"),
        ({"sizes": ["64GB"]}, "use smaller shapes"),
        ({"suites": ["randint"]}, "unknown suite"),
        ({"suites": ["loss"], "meshes": ["2x2"]}, "Only casts"),
        ({"patterns": ["nothing*"]}, "matches no benchmark"),
        ({"patterns": ["cast/2/f32:4:S0/to=B/grad=B"]}, "cannot be repeated"),
        ({"max_ranks": 0}, "use 1 or more"),
    ],
)
def test_bad_choices(choice, words):
    with pytest.raises(InputError, match=words):
        Choice(**choice).cases()


def test_a_stored_run_is_shown_and_compared(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    stored = ["bench", "--stored", str(SAMPLES / "bench-1.json")]
    shown = CliRunner().invoke(app, stored)
    assert (shown.exit_code, "(all_to_all)" in shown.output) == (0, True)
    compared = CliRunner().invoke(app, [*stored, "--compare", stored[-1]])
    assert (compared.exit_code, "the regression gate passes" in compared.output) == (0, True)
    assert CliRunner().invoke(app, [*stored, "--sizes", "1KB"]).exit_code == 2
