"""Backends, and the protocol for adapters of your own.

The names below are public. The submodules are not.
"""

from sbpcheck.backends.protocol import Backend, Program, UnsupportedError, World
from sbpcheck.backends.sim import Sim

__all__ = ["Backend", "Program", "Sim", "UnsupportedError", "World"]
