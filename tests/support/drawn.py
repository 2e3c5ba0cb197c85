"""Cases of every op, from beyond the listed draws, for property tests."""

from dataclasses import replace

from hypothesis import strategies as st

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.cover import DRAWS, drawn_case
from sbpcheck.suites.versions import LISTINGS


def cases_of(op):
    numbers = st.integers(DRAWS, 10**6)
    names = numbers.map(lambda number: drawn_case(LISTINGS[op], number)).filter(bool)
    return st.builds(replace, names.map(parse_id), seed=st.integers(0, 3))
