"""The numbers that `sim` draws."""

import numpy as np
import pytest

from sbpcheck.oracle.ops.primitives.sampling import _into_range

HALVES = [0, 1, 2**32 - 1, 2**32, 2**63 + 12345, 2**64 - 1]


@pytest.mark.parametrize("count", [1, 7, 2**32 - 1, 2**32, 2**32 + 1, 2**63])
@pytest.mark.parametrize("low", [0, -5, -(2**63)])
def test_a_draw_is_the_exact_remainder_of_128_bits(low, count):
    pairs = [(upper, lower) for upper in HALVES for lower in HALVES]
    drawn = _into_range(*np.array(pairs, np.uint64).T, low, low + count)
    assert drawn.tolist() == [(upper * 2**64 + lower) % count + low for upper, lower in pairs]
