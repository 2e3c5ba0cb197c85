"""Sizes past which input is refused at once, before anything is allocated."""

MAX_RANKS = 1024
MAX_DIMENSIONS = 8  # of a tensor, and of a mesh
MAX_STEPS = 256
# Counted over all ranks and all values of a case, as if every rank held everything.
MAX_ELEMENTS = 2**28
MAX_TIMED_ELEMENTS = 2**33  # 1 GB of f32, its result and two more like them, on 8 GPUs
MAX_PLANNED_ELEMENTS = 2**60  # A plan holds no data.
MAX_CALL_ELEMENTS = 2**20  # of the examples of `check`, whose noise takes 32 runs that are all kept
MAX_CALL_RANKS = 64
MAX_MODEL_AXES = 4
# A model's elements, times its steps, times four more than its ranks, for one device's own runs.
MAX_MODEL_ELEMENTS = 2**30
