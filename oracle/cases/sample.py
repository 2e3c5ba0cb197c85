"""Samples: the cases that a slow mode runs."""

from msgspec import Struct


class Sample(Struct, frozen=True):
    """The smoke level, and these. A case's id alone decides whether it is among them."""

    one_in: int = 0  # of all others; or none
    tags: tuple[str, ...] = ()  # every case with one of them
