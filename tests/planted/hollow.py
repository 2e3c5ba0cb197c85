"""Backends that could get a green result without doing the work, as `--backend hollow:NAME`."""

import os
import time
from dataclasses import dataclass, replace

from sbpcheck.backends import Backend, Sim
from sbpcheck.oracle import Layout, Sharded

if os.environ.get("HOLLOW_MISSING"):
    raise ImportError("a library is missing")


class ByLength(Sim):
    """A vector whose length is in $HOLLOW_WRONG is wrong, and one in $HOLLOW_SLOW takes long."""

    def apply(self, op, *operands, **arguments):
        result = super().apply(op, *operands, **arguments)
        length = str(result.type.shape[0])
        if length in os.environ.get("HOLLOW_SLOW", "").split():
            time.sleep(25)
        if length in os.environ.get("HOLLOW_WRONG", "").split():
            return replace(result, shards={rank: -x for rank, x in result.shards.items()})
        return result


class Raising(Sim):
    """Raises the built-in exception that $HOLLOW_ERROR names, with the words after its name."""

    def apply(self, op, x, **arguments):
        kind, _, words = os.environ["HOLLOW_ERROR"].partition(" ")
        raise __builtins__[kind](f"{words} for the shape {x.type.shape}")


class WrongOrRaising(ByLength):
    """On one rank it raises, for a reason of its own."""

    def apply(self, op, x, **arguments):
        if x.type.mesh.size == 1:
            raise KeyError("no process group")
        return super().apply(op, x, **arguments)


class NeverStarts(Sim):
    def start(self):
        raise ConnectionError("no rendezvous")


class NoKernels(Backend):
    def place(self, tensor):
        return tensor

    def read(self, tensor):
        return tensor

    def seed(self, seed, generator):
        pass

    def ops(self):
        def missing(*operands, **arguments):
            raise NotImplementedError("built without kernels")

        return {"cast": missing, "randint": missing}

    def refusal(self, error):
        return str(error) if isinstance(error, NotImplementedError) else None


@dataclass
class Pending:
    tensor: Sharded


class PutsOffCasts(Sim):
    """Only a cast to B does anything, and no other's result names its layout."""

    def ops(self):
        sound = super().ops()["cast"]

        def cast(x, to):
            x = x.tensor if isinstance(x, Pending) else x
            return sound(x, to=to) if to == Layout.broadcast(x.type.mesh) else Pending(x)

        return {"cast": cast}

    def read(self, x):
        return Sharded(replace(x.tensor.type, layout=None), {}) if isinstance(x, Pending) else x
