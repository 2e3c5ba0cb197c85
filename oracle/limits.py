"""Sizes past which input is refused at once, before anything is allocated."""

MAX_RANKS = 1024
MAX_DIMENSIONS = 8  # of a tensor, and of a mesh
MAX_STEPS = 256
# Counted over all ranks and all values of a case, as if every rank held everything.
MAX_ELEMENTS = 2**28
