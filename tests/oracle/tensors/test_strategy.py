import numpy as np
import pytest

from sbpcheck.oracle import InputError, from_strategy, scatter


@pytest.mark.parametrize(
    ("strategy", "options", "mesh", "layouts"),
    [
        (((2, 1), (1, 2)), {}, "2x2", ["S0,B", "B,S1"]),
        (((2, 1), (1, 2)), {"dims": "ik,kj"}, "2x2", ["S0,B", "B,S1"]),
        (((1, 2), (2, 1)), {"dims": "ik,kj"}, "2", ["S1", "S0"]),
        (((2, 4), (4, 3)), {"dims": "ik, kj"}, "2x4x3", ["S0,S1,B", "B,S0,S1"]),
        (((2, 1), (2, 1)), {}, "2", ["S0", "S0"]),
        (((3,), (2, 3)), {}, "2x3", ["B,S0", "S0,S1"]),
        ([[4, 1], []], {}, "4", ["S0", "B"]),
        (((2, 1),), {"ranks": 8}, "2x4", ["S0,B"]),
        (((1, 1), ()), {"ranks": 4}, "4", ["B", "B"]),
        (((),), {}, "1", ["B"]),
    ],
)
def test_converts(strategy, options, mesh, layouts):
    got, laid_out = from_strategy(strategy, **options)
    assert (str(got), list(map(str, laid_out))) == (mesh, layouts)
    for pieces, layout in zip(strategy, laid_out, strict=True):
        shards = scatter(np.zeros([12] * len(pieces)), got, layout, "even")
        assert {shard.shape for shard in shards} == {tuple(12 // count for count in pieces)}


@pytest.mark.parametrize(
    ("strategy", "options", "words"),
    [
        ((2, 1), {}, "is no strategy"),
        ((), {}, "is no strategy"),
        ("((2, 1),)", {}, "is no strategy"),
        (((2, 0),), {}, "0 in .* is no number of pieces"),
        (((2.0,),), {}, "no number of pieces"),
        (((True,),), {}, "no number of pieces"),
        (((2,), (3,)), {}, "into 2 and into 3"),
        (((2, 2),), {"ranks": 6}, "multiple of 4 ranks"),
        (((2, 2),), {"ranks": 0}, "multiple of 4 ranks"),
        (((2, 2),), {"dims": "i"}, "does not fit"),
        (((2, 2),), {"dims": "ii"}, "does not fit"),
        (((64, 64),), {}, "past the limit"),
    ],
)
def test_refuses(strategy, options, words):
    with pytest.raises(InputError, match=words):
        from_strategy(strategy, **options)
