"""Variants of `sim` with one fault each, under one condition, as `--backend conditional:NAME`."""

import os
import time
from dataclasses import replace
from functools import partial

import numpy as np

from sbpcheck.backends import Sim
from sbpcheck.oracle import Layout, Sharded, Split


def each(x, change):
    return Sharded(x.type, {rank: np.asarray(change(shard)) for rank, shard in x.shards.items()})


class Gathering(Sim):
    """A cast that gathers a split gives zeros, if `when` says so of its operand."""

    def ops(self):
        sound = super().ops()

        def cast(x, **arguments):
            y = sound["cast"](x, **arguments)
            axes = zip(x.type.layout, x.type.mesh.shape, strict=True)
            split = any(isinstance(entry, Split) and size > 1 for entry, size in axes)
            gathers = split and y.type.layout == Layout.broadcast(y.type.mesh)
            return self.spoil(y) if gathers and self.when(x) else y

        return {**sound, "cast": cast}

    def spoil(self, y):
        return each(y, np.zeros_like)


class Uneven(Gathering):
    def when(self, x):
        return len({shard.shape for shard in x.shards.values()}) > 1


class EmptyShard(Gathering):
    def when(self, x):
        return any(shard.size == 0 for shard in x.shards.values())


class Nonsquare(Gathering):
    def when(self, x):
        return len(set(x.type.mesh.shape)) > 1


class Three(Gathering):
    def when(self, x):
        return x.type.mesh.size >= 3


class TwoCauses(Gathering):
    def when(self, x):
        return EmptyShard.when(self, x) or Nonsquare.when(self, x)


class Reversed(Gathering):
    def when(self, x):
        return True

    def spoil(self, y):
        return each(y, lambda shard: np.roll(shard, 2, -1))


class Violent(Reversed):
    """It hangs or dies as well, in ops of their own."""

    def ops(self):
        return {**super().ops(), "gelu": lambda *_, **__: os.abort(), "all": self.hang}

    def hang(self, *_, **__):
        time.sleep(3600)


class Summands(Sim):
    """relu is taken of each summand."""

    def ops(self):
        return {**super().ops(), "relu": lambda x: each(x, lambda shard: np.maximum(shard, 0))}


class Scaled(Sim):
    def forward(self, program, inputs):
        return [each(y, lambda x: x * x.dtype.type(self.world.size)) for y in program(inputs)]


class Unreduced(Sim):
    """A sum keeps the first rank's part alone."""

    def ops(self):
        sound = super().ops()["sum"]

        def total(x, **arguments):
            y = sound(x, **arguments)
            whole = replace(y.type, layout=Layout.broadcast(y.type.mesh))
            return Sharded(whole, dict.fromkeys(y.shards, y.shards[0]))

        return {"sum": total}


class LosesASummand(Sim):
    """Whatever must reduce a partial loses rank 1's part. `mean` has a fault of its own."""

    def ops(self):
        sound = super().ops()

        def reducing(op, x, **arguments):
            lost = {**x.shards, 1: np.zeros_like(x.shards[1])} if 1 in x.shards else x.shards
            is_partial = bool(x.type.layout.partial_axes())
            return sound[op](Sharded(x.type, lost) if is_partial else x, **arguments)

        def mean(x, **arguments):
            return each(sound["mean"](x, **arguments), lambda shard: 3 * shard)

        faulty = {op: partial(reducing, op) for op in ("cast", "relu", "max", "softmax")}
        return {**sound, **faulty, "mean": mean}


class OneCheckInManyOps(Sim):
    def ops(self):
        def refuse(*_operands, **_arguments):
            raise KeyError("stride")

        return {**super().ops(), **dict.fromkeys(("relu", "max", "sum"), refuse)}
