"""How a pytest session ends. Skipped items look green to pytest, even if nothing was judged."""

import msgspec

from sbpcheck.reports import benchmarks, results


class Ending(msgspec.Struct):
    """What one process has to say. The workers of pytest-xdist send theirs to the controller."""

    cases: list[results.CaseResult] = []
    measurements: list[benchmarks.Measurement] = []
    problem: tuple[str, int] | None = None  # why there are no items, and the exit code for that

    def encoded(self) -> bytes:
        """One case of each outcome is enough for the exit code."""
        alike = {(case.status, bool(case.surprise), case.refused): case for case in self.cases}
        return msgspec.json.encode(msgspec.structs.replace(self, cases=list(alike.values())))

    def add(self, encoded: bytes) -> None:
        other = msgspec.json.decode(encoded, type=Ending)
        self.cases += other.cases
        self.measurements += other.measurements
        self.problem = self.problem or other.problem

    def exit_code(self) -> int:
        of_cases = results.exit_code(self.cases) if self.cases else 0
        return of_cases or (benchmarks.exit_code(self.measurements) if self.measurements else 0)
