"""Telling OneFlow's deliberate refusals from its internal errors, by their words."""

import re

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_NO_KERNEL = re.compile(r"Cannot find the kernel matching.*?op_type_name: (\w+)", re.DOTALL)
_DTYPE = "the op does not take this dtype"
_NO_PARTIAL = "OneFlow draws no partial"
_IN_PLACE = "the op cannot work in place in this layout"
_REFUSALS = {
    "random source op only support broadcast or split": _NO_PARTIAL,
    r"sbp->has_broadcast_parallel\(\)\s+File \S+random_functor.cpp": _NO_PARTIAL,  # in a graph
    "Input tensor dim must greater than normalized dim": "layer_norm needs a batch dimension",
    "Only support floating or integral data type": _DTYPE,  # clamp
    "Can only calculate the mean of floating types": _DTYPE,
    r"vector_norm\(\): only supports floating point": _DTYPE,
    # Of an input or a cast. If an op's own choice of layout fails this check, that is an error.
    r"(?s)(dispatch_stateful_ops|global_cast)\.cpp.* in CheckOpBlobSplitability\s+Error Type": (
        "a graph splits no dimension into more parts than its length"
    ),
    # Only an op that works in place has its result's layout given.
    r"^[\w-]+ has no maching sbp after flitering valid sbp list": _IN_PLACE,
    "^Empty sbp signature after filtering for ": _IN_PLACE,
}


def refusal(error: Exception) -> str | None:
    message = _COLOURS.sub("", str(error))
    if missing := _NO_KERNEL.search(message):
        return f"OneFlow has no CPU kernel of {missing[1]} for these dtypes"
    return next((why for words, why in _REFUSALS.items() if re.search(words, message)), None)
