"""The standard level finds each planted fault, and only where its condition holds."""

import random
from functools import cache

import pytest
from in_process import verdict
from planted import FAULTS, Planted

from sbpcheck.selection.cases import Selection


@cache
def shuffled(glob):
    names = Selection([glob]).ids()
    random.Random(0).shuffle(names)
    return names


@pytest.mark.parametrize("name", FAULTS)
def test_some_cases_find_it_and_others_pass(name):
    seen = set()
    for case in shuffled(FAULTS[name].cases):
        seen.add(verdict(case, Planted(name)).status)
        if len(seen) > 1:
            break
    assert seen == {"pass", "wrong"}
