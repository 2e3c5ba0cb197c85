import numpy as np
import pytest

from sbpcheck.oracle import InputError, Mesh


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        (4, "4"),
        (np.int64(4), "4"),
        ((2, 3), "2x3"),
        ([2, 2, 2], "2x2x2"),
        ("(2, 2)", "2x2"),
        ("[2,3]", "2x3"),
        ("(4,)", "4"),
        (" 2 X 3 ", "2x3"),
        ("4@0-3", "4"),
        ("2x2@4,5,6,7", "2x2@4-7"),
        ("4@3-0", "4@3,2,1,0"),
        ("4@0-1, 4-5", "4@0,1,4,5"),
        ("1@3", "1@3"),
    ],
)
def test_forms(given, canonical):
    assert str(Mesh.parse(given)) == canonical
    assert Mesh.parse(given) == Mesh.parse(canonical)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a mesh"),
        ("2x", "not a mesh"),
        ("-2", "not a mesh"),
        ("2.5", "not a mesh"),
        ("٢", "not a mesh"),
        ("2x0", "axis of size 0"),
        ("2@", "no rank"),
        ("2@0,0", "rank 0 twice"),
        ("2x2@4-6", "names 3 ranks; name 4"),
        ("99999x99999", "past the limit"),
        ("2@0-999999999", "past the limit"),
        ("x".join("1" * 9), "9 axes"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(InputError, match=cause):
        Mesh.parse(text)


def test_ranks_fill_the_grid_in_row_major_order():
    mesh = Mesh.parse("2x3@5,4,3,2,1,0")
    assert mesh.coordinates[2] == (1, 0)
    assert mesh.groups([0]) == [[5, 2], [4, 1], [3, 0]]
    assert mesh.groups([1]) == [[5, 4, 3], [2, 1, 0]]
