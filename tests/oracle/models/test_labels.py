"""Labels say where each element went, in any dtype and whatever else a rank holds."""

import numpy as np
import pytest

from sbpcheck.oracle.models.labels import Labels, positions
from sbpcheck.oracle.models.placement import locate
from sbpcheck.oracle.models.regions import name_elements
from sbpcheck.oracle.models.tasks import Held
from sbpcheck.oracle.tensors.dtypes import parse_dtype, precision


def weights(dtype):
    drawn = np.random.default_rng(0).normal
    shapes = {"a": (70, 100), "none": (0, 3), "b": (6,)}
    return {name: drawn(size=shape).astype(parse_dtype(dtype)) for name, shape in shapes.items()}


def placed(start, parallelize):
    def hold(values):
        return [Held(parallelize(values, rank)) for rank in range(2)]

    return locate(start, hold(start), hold)


def held(placement, tensor, size):
    return [(x.rank, positions(x.index, size).tolist()) for x in placement.of(tensor)]


@pytest.mark.parametrize(("dtype", "passes"), [("f64", 1), ("f32", 1), ("f16", 1), ("bf16", 2)])
def test_every_element_has_a_number_of_its_own(dtype, passes):
    labels = Labels(weights(dtype), precision(parse_dtype(dtype)) - 1)
    assert labels.passes == passes
    digits = [labels.values(digit) for digit in range(passes)]
    numbers = [labels.numbers([each[name] for each in digits]) for name in labels.tensors]
    assert np.concatenate(numbers).tolist() == list(range(1, 7007))


def test_f32_labels_go_past_the_whole_numbers_that_it_holds():
    start = {"first": np.broadcast_to(np.float32(0), 2**24), "last": np.zeros(3, np.float32)}
    labels = Labels(start, 23)
    assert labels.numbers([labels.values(0)["last"]]).tolist() == [2**24 + n for n in (1, 2, 3)]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("padding", [0, 1, 1.5, 42])
def test_a_flat_parameter_with_padding(dtype, padding):
    def flat(values, rank):
        pad = np.full(4, padding, values["b"].dtype)
        return {"flat": np.split(np.concatenate([values["a"].ravel(), pad, values["b"]]), 2)[rank]}

    placement = placed(weights(dtype), flat)
    assert held(placement, "a", 7000) == [(0, [*range(3505)]), (1, [*range(3505, 7000)])]
    assert held(placement, "b", 6) == [(1, [*range(6)])]
    assert placement.transformed == []


@pytest.mark.parametrize(
    ("load", "scale", "narrowest"),
    [
        (lambda x: x.astype(parse_dtype("bf16")), 1, "bf16"),
        (lambda x: x.astype(np.float16).astype(np.float32), 1, "f16"),
        (lambda x: x / 3, 1 / 3, "f32"),
        (lambda x: x * 2, 2, "f32"),
    ],
)
def test_a_loader_that_casts_or_scales(load, scale, narrowest):
    placement = placed(weights("f32"), lambda values, rank: {"w": load(values["b"][rank::2][::-1])})
    assert held(placement, "b", 6) == [(0, [4, 2, 0]), (1, [5, 3, 1])]
    assert [piece.scale for piece in placement.pieces] == pytest.approx([scale] * 2)
    assert placement.dtype == parse_dtype(narrowest)


def test_weights_that_are_changed_in_another_way_are_not_taken_for_labels():
    placement = placed(weights("f32"), lambda values, _: {"w": values["b"] ** 2 + 1})
    assert (placement.pieces, placement.transformed) == ([], [(0, "w"), (1, "w")])


@pytest.mark.parametrize(
    ("shape", "index", "words"),
    [
        ((4, 6), np.s_[:], "all"),
        ((4, 6), np.s_[2:], "rows 2-3"),
        ((4, 6), np.s_[::2, 5], "rows 0, 2 of column 5"),
        ((6,), np.s_[[0, 1, 4]], "elements 0-1, 4"),
        ((2, 3, 2), np.s_[:, 1], "slice 1 along dimension 1"),
        ((3, 2), np.s_[[0, 1], [0, 1]], "2 elements within rows 0-1 ([0, 0], [1, 1])"),
    ],
)
def test_elements_are_named_exactly(shape, index, words):
    mask = np.zeros(shape, bool)
    mask[index] = True
    assert name_elements(mask) == words


def test_padding_that_nothing_has_written_to():
    garbage = np.random.default_rng(1).normal

    def padded(values, rank):
        return {"w": np.concatenate([values["b"], garbage(size=10).astype(np.float32)])}

    assert held(placed(weights("f32"), padded), "b", 6) == [(0, [*range(6)]), (1, [*range(6)])]
