"""A module's output is right in any arrangement, and in no other values."""

import numpy as np
import pytest

from sbpcheck.oracle.models.arrangements import Expected, Form, describe, find_form

X, OTHER = np.random.default_rng(0).normal(size=(2, 4, 6, 8))
WANT = Expected(X, 2.0**-9, 2.0**-7)
LINE, GRID = [("tp", 2)], [("dp", 2), ("tp", 2)]


@pytest.mark.parametrize(
    ("outputs", "axes", "form"),
    [
        ([X, X], LINE, Form.IN_ORDER),
        ([X[:, :4], X[:, 4:]], LINE, Form.IN_ORDER),
        ([None, X.reshape(24, 8)], LINE, Form.IN_ORDER),
        ([X[:2, ..., :4], X[:2, ..., 4:], X[2:, ..., :4], X[2:, ..., 4:]], GRID, Form.IN_ORDER),
        ([X - OTHER, OTHER], LINE, Form.SUMMANDS),
        ([(X - OTHER)[:2], OTHER[:2], X[2:], 0 * X[2:]], GRID, Form.SUMMANDS),
        ([X[..., ::2], X[..., 1::2]], LINE, Form.PERMUTED),
        ([X.T, X.T], LINE, Form.PERMUTED),
        ([X, OTHER], LINE, Form.WRONG),
        ([X[:2], X[:2]], LINE, Form.WRONG),
        ([OTHER, OTHER], LINE, Form.WRONG),
        ([X, X * np.nan], LINE, Form.WRONG),
    ],
)
def test_forms(outputs, axes, form):
    assert find_form(outputs, axes, [], WANT).form == form


def test_an_output_of_another_size_cannot_be_compared():
    assert find_form([X[:, :5], X[:, :5]], LINE, [], WANT) is None


def test_one_stage_speaks_for_a_pipeline():
    assert find_form([OTHER, X], [("pp", 2)], ["pp"], WANT).form == Form.IN_ORDER


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ([3 * X, 3 * X], "it is 3 times too large"),
        ([X[:2] / 2, X[2:] / 2], "it is 2 times too small"),
        ([X + OTHER[0, 0]] * 2, "as when each rank adds the bias"),
        ([X, OTHER], "replicas differ"),
    ],
)
def test_what_the_numbers_show(outputs, words):
    assert words in next(describe(find_form(outputs, LINE, [], WANT).assembly, WANT))
