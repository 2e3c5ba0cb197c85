"""How fast the machine is right now, by fixed work that no backend has a part in."""

import statistics
import time


class Pacer:
    def pace(self, ranks: int) -> float:
        return statistics.median(_loop() for _ in range(5))


def _loop() -> float:
    began = time.perf_counter()
    sorted({str(number): number for number in range(1000)})
    return time.perf_counter() - began
