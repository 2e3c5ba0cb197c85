"""`sim`: a real SBP implementation on numpy, whose shards move only through counted collectives."""

from sbpcheck.backends.sim.adapter import Sim

__all__ = ["Sim"]
