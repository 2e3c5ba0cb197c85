"""Telling OneFlow's deliberate refusals from its internal errors, by their words."""

import re

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_NO_KERNEL = re.compile(r"Cannot find the kernel matching.*?op_type_name: (\w+)", re.DOTALL)
_REFUSALS = {
    "random source op only support broadcast or split": "OneFlow draws no partial",
    "Input tensor dim must greater than normalized dim": "layer_norm needs a batch dimension",
    "Only support floating or integral data type": "clamp does not take this dtype",
    r"blob_name: \S+ shape: \S+ cannot be splitted by parallel_num": (
        "a graph splits no dimension into more parts than its length"
    ),
    # Only an op that works in place has its result's layout given.
    r"^[\w-]+ has no maching sbp after flitering valid sbp list": (
        "an op cannot work in place in this layout"
    ),
}


def refusal(error: Exception) -> str | None:
    message = _COLOURS.sub("", str(error))
    if missing := _NO_KERNEL.search(message):
        return f"OneFlow has no CPU kernel of {missing[1]} for these dtypes"
    return next((why for words, why in _REFUSALS.items() if re.search(words, message)), None)
