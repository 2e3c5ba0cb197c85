"""What a backend does on one device where frameworks differ. Sharding must not change it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct


class Outside(NamedTuple):
    """What becomes of an index past the end, and of a negative one. None is undeclared."""

    large: str | None = None
    negative: str | None = None


class Conventions(Struct, frozen=True, kw_only=True):
    """A backend's declarations. A case that needs one which is left out is unsupported.

    The keys of `large_index` and `negative_index` are, in order of precedence, an op with its
    indices' number of dimensions (`gather/1d`), an op (`gather`), and `*`.
    """

    large_index: Mapping[str, Literal["refuse", "clamp", "zero"]] = {}
    negative_index: Mapping[str, Literal["refuse", "wrap", "clamp", "zero"]] = {}
    # For a slice that does not fit. A negative start always counts from the end.
    start: Literal["refuse", "clamp"] | None = None
    integer_sum: Literal["i64", "same"] = "i64"
    argmax: Literal["i64", "i32"] = "i64"
    # What a rank adds up f16 and bf16 in: f32, or the same dtype. The latter widens the noise.
    accumulation: Literal["f32", "same"] = "f32"
    # Whether one seed gives the same global random tensor in every layout.
    layout_invariant_rng: bool = False
    # What a token loader rounds when it splits a file's sequences.
    token_split: Literal["boundaries", "counts"] | None = None

    def outside(self, op: str, index_ndim: int) -> Outside:
        def declared(table: Mapping[str, str]) -> str | None:
            return table.get(f"{op}/{index_ndim}d") or table.get(op) or table.get("*")

        return Outside(declared(self.large_index), declared(self.negative_index))
