"""What stands behind the benchmarks' pytest items: the same choice and method as in `bench`."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pytest

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.bench.benchmark import ROUNDS, Benchmark
from sbpcheck.bench.choice import Choice
from sbpcheck.bench.rounds import default_timeout, plan
from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import chosen_expectations
from sbpcheck.oracle import InputError
from sbpcheck.pytest_plugin.problems import end_unless_passed, problem_of
from sbpcheck.ranks.devices import DeviceRequest
from sbpcheck.ranks.session import Session
from sbpcheck.reports.benchmarks import Measurement
from sbpcheck.selection.cases import split_names

# pytest-benchmark keeps the samples itself, and the series is its group.
_LEFT_OUT = ("samples", "rounds", "series")


class BenchmarkItems:
    """The chosen benchmarks by the names of their items; or the `problem` that leaves none."""

    def __init__(self, config: pytest.Config) -> None:
        self.named: dict[str, Benchmark] = {}
        self.measured: list[Measurement] = []
        self.problem = problem_of(lambda: self._open(config))

    def time(self, name: str) -> tuple[Sequence[float], str, dict[str, Any]]:
        benchmark = self.named[name]
        for number in range(ROUNDS):
            if benchmark.is_due(number):
                benchmark.run_round()
        self.measured.append(made := benchmark.measurement)
        end_unless_passed(made.status, made.reason, made.expected)
        fields = msgspec.structs.asdict(made).items()
        figures = {k: v for k, v in fields if k not in _LEFT_OUT and v not in (None, "")}
        return made.samples, made.series, figures

    def _open(self, config: pytest.Config) -> None:
        if not config.pluginmanager.hasplugin("benchmark"):
            raise CannotRunError("these items need pytest-benchmark; pip install 'sbpcheck[bench]'")
        option = config.option
        if option.sbp_cases or option.sbp_tag:
            raise InputError("--sbp-cases and --sbp-tag choose no benchmarks; use --sbp-case")
        cases = Choice(
            option.sbp_case,
            option.sbp_suite,
            option.sbp_mesh,
            option.sbp_sizes,
            option.sbp_max_ranks,
            DeviceRequest.parse(option.sbp_device, option.sbp_share_gpus).kind,
        ).cases()
        backend = DEFAULT if option.sbp_backend is None else option.sbp_backend
        timeout = default_timeout(cases) if option.sbp_timeout is None else option.sbp_timeout
        modes = split_names(option.sbp_mode)
        session = Session(backend, option.sbp_device, modes, timeout, option.sbp_share_gpus)
        config.add_cleanup(session.ranks.close)
        _, expectations = chosen_expectations(
            option.sbp_expect, backend, lambda: session.backend.version
        )
        gate = Gate(expectations, session.backend)
        # Not by the modes of this run: a stored one is compared by these names.
        several = len(session.backend.modes) > 1
        self.named = {
            each.measurement.id + (f"-{each.mode}" if several else ""): each
            for each in plan(session, gate, cases)
        }
