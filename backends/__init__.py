"""Backends, and the protocol for adapters of your own.

The names below are public. The submodules are not.
"""

from sbpcheck.backends.protocol import (
    Backend,
    Gpus,
    Loading,
    Meeting,
    Program,
    Sample,
    UnsupportedError,
    World,
)
from sbpcheck.backends.sim import Sim
from sbpcheck.oracle.judge.conventions import Conventions

__all__ = [
    "Backend",
    "Conventions",
    "Gpus",
    "Loading",
    "Meeting",
    "Program",
    "Sample",
    "Sim",
    "UnsupportedError",
    "World",
]
