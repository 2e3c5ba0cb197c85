"""The smallest inputs of faults that frameworks, or this suite, have been reported to have."""

from collections.abc import Iterator
from functools import partial

from sbpcheck.suites.axes import Level, Matrix
from sbpcheck.suites.matrix_builder import canonical, crossed

# By suite. Each is listed with every layout for its `?`.
_IDS = {
    "cast": (
        "cast/2x2x2/f32:2:B,P,S0/to=S0,P,B",
        "cast/2/f32:1:P/to=B/setup=planner",
        "cast/1/f32:1:B/to=P/setup=planner",
        "cast/2x1/f32:4x4:SS0,S0/to=S0,S0",
    ),
    "gather": (
        *(
            f"slice/{mesh}/f32:8:?/axis=0/start={start}/size={size}{traced}"
            for mesh, start, size in (("2", 1, 3), ("2", 3, 2), ("2", 4, 4), ("4", 1, 4))
            for traced in ("", "/traced=1")
        ),
        "embedding/2/f32:4x6:S0/i64:4:B/setup=planner",
        "update_slice/2/f32:8:?/f32:3:B/axis=0/start=2",
    ),
    "reshape": (
        "flatten/2/f32:0x3:B",
        "reshape/2/f32:3x0:S0/shape=0x3",
        "reshape/2/f32:3x0:S0/shape=0",
    ),
    "collective": (
        "all_reduce/2/f32:2x2:S0/groups=0,1/by=sum/data=strided",
        "all_reduce/3/f32:3x4x5:S0/groups=0,1,2/by=max/data=strided",
        "reduce/2/f32:2x6:S0/groups=0,1/by=sum/root=0/data=strided",
        "broadcast/2/f32:2x6:S0/groups=0,1/root=1/data=strided",
        "all_gather/2/f32:2x2x3:S0/groups=0,1/data=strided",
        "reduce_scatter/2/f32:2x2x3:S0/groups=0,1/by=sum/data=strided",
        "all_to_all/2/f32:2x2x3:S0/groups=0,1/data=strided",
    ),
    "loss": ("cross_entropy/2x2/f32:8x10:S0,S1/i64:8:S0,B/reduction=sum/setup=sliced",),
    "math": (
        "matmul/2x2/f32:4x8:?/f32:8x4:?",
        "matmul/2x2/f32:4:S0,S0/f32:4:SS0,S0",
        "matmul/2x2x2/f32:4x8:S0,S1,B/f32:8x4:B,S0,S1",
        "matmul/2x2/f32:4x8:S1,S1/f32:8x4:S0,S0/+cast/to=B,B/setup=flattened",
        "matmul/2/bf16:8x512:S1/bf16:512x8:S0",
        "add/2x2x2/f32:4x8:S0,S1,P/f32:4x8:S1,B,S0",
        "attention/2x1x2/f32:4x8x4x8:B,S1,S0/f32:4x8x6x8:B,S0,S0/f32:4x8x6x8:B,B,B",
        "batch_norm/2x2/f32:2x3:S0,S0/grad=P,P",
    ),
    "reduce": (
        "sum/2/f32:1024x1024:S0",
        "sum/2/bf16:8x8:S0",
        "sum/2x2x2/f32:4x8:S0,S1,S0",
        "mean/2/bf16:4x6:S0",
        "mean/2x2/f32:4x8:S0,S1/+cast/to=B,B/setup=flattened",
    ),
    "chain": ("add/2/f32:4:S0/scalar=-1000/+sqrt",),
}
_IDS_SINCE_8 = {
    "gather": (
        # A slice that is exactly the first shard, and parts that are empty.
        "slice/2/f32:4x6:?/axis=0/start=0/size=2",
        "concat/2/f32:0x6:?/f32:4x6:?/axis=0",
        "concat/2/f32:4x6:?/f32:0x6:?/axis=0",
    ),
}


def of_suite(suite: str) -> list[Matrix]:
    return [
        Matrix(partial(_ids, text), Level.STANDARD, since, op=text.partition("/")[0])
        for since, ids in ((5, _IDS), (8, _IDS_SINCE_8))
        for text in ids.get(suite, ())
    ]


def _ids(text: str) -> Iterator[str]:
    return canonical(crossed(text, text.split("/")[1]), coarse=True)
