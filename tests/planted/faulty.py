"""Variants of `sim` that return wrong results, as `--backend faulty:NAME`."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from sbpcheck.backends import Sim, UnsupportedError
from sbpcheck.oracle import Layout, Mesh, Partial, Sharded
from sbpcheck.oracle.judge.conventions import Outside


def with_shard(tensor, rank, shard):
    return Sharded(tensor.type, {**tensor.shards, rank: np.asarray(shard)})


class Spoiler(Sim):
    """Computes the right result of `op`, and then spoils it."""

    op = "cast"

    def apply(self, op, *operands, **arguments):
        result = super().apply(op, *operands, **arguments)
        return self.spoil(result, *operands) if op == self.op else result


class WrongSlice(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, y.shards[0]) if y.type.mesh.size > 1 else y


class StaleReplica(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 2, np.zeros_like(y.shards[2]))


class StaleFirstReplica(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 0, np.zeros_like(y.shards[0]))


class OneUnitOff(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, np.nextafter(y.shards[1], np.float32(np.inf)))


class SwappedSummands(Spoiler):
    """Right in every sum, but the summands of replicas differ."""

    def spoil(self, y, x):
        return with_shard(with_shard(y, 2, y.shards[3]), 3, y.shards[2])


class ChangedShardDtype(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, y.shards[1].astype(np.float64))


class ChangedDtype(Spoiler):
    def spoil(self, y, x):
        shards = {rank: shard.astype(np.float64) for rank, shard in y.shards.items()}
        return Sharded(replace(y.type, dtype=np.dtype(np.float64)), shards)


class ThroughSingle(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, y.shards[1].astype(np.float32).astype(y.type.dtype))


class PaddingLeft(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, np.resize(y.shards[1], y.shards[0].shape))


class OverwrittenInput(Spoiler):
    def spoil(self, y, x):
        x.shards[1][...] = 0
        return y


class WrongShape(Spoiler):
    def spoil(self, y, x):
        return Sharded(replace(y.type, shape=(1, *y.type.shape)), y.shards)


class NoCast(Spoiler):
    def spoil(self, y, x):
        return x


class NoNaN(Spoiler):
    def spoil(self, y, x):
        return with_shard(y, 1, np.nan_to_num(y.shards[1], posinf=np.inf, neginf=-np.inf))


class ImpossibleLayout(Spoiler):
    op = "gather"

    def spoil(self, y, *_):
        return Sharded(replace(y.type, layout=Layout.parse("S5")), y.shards)


class DroppedSummand(Sim):
    def apply(self, op, x, *others, **arguments):
        if Partial("sum") in x.type.layout and 1 in x.shards:
            x = with_shard(x, 1, np.zeros_like(x.shards[1]))
        return super().apply(op, x, *others, **arguments)


class IgnoredStrides(Sim):
    def place(self, tensor):
        def dense(shard):
            strides = np.empty(shard.shape, shard.dtype).strides
            return np.lib.stride_tricks.as_strided(shard, strides=strides)

        self.misread = Sharded(tensor.type, {r: dense(s) for r, s in tensor.shards.items()})
        return tensor

    def apply(self, op, x, **arguments):
        return super().apply(op, self.misread, **arguments)


class DoubledGradient(Spoiler):
    op = "prims.index_add"

    def spoil(self, y, *_):
        return Sharded(y.type, {rank: 2 * shard for rank, shard in y.shards.items()})


class IgnoredGradto(Sim):
    def ops(self):
        cast = super().ops()["cast"]
        return {"cast": lambda x, to, gradto: cast(x, to=to)}


class OverwrittenCotangent(Sim):
    def backward(self, program, inputs, wanted, cotangent):
        both = super().backward(program, inputs, wanted, cotangent)
        cotangent.shards[1][...] = 0
        return both


class LocalIndex(Spoiler):
    """Rank 1 gathers rank 0's rows, and casts between meshes are refused."""

    op = "gather"

    def spoil(self, y, *_):
        return with_shard(y, 1, y.shards[0]) if y.type.mesh != Mesh.parse(1) else y

    def apply(self, op, *operands, **arguments):
        if "mesh" in arguments:
            raise UnsupportedError("one mesh only")
        return super().apply(op, *operands, **arguments)


class Opaque(Sim):
    """Right, but it returns gathers in a layout with no SBP form."""

    opaque = None

    def apply(self, op, *operands, **arguments):
        result = super().apply(op, *operands, **arguments)
        self.opaque = result if op == "gather" else self.opaque
        return result

    def read(self, tensor):
        hidden = tensor is self.opaque
        return Sharded(replace(tensor.type, layout=None), {}) if hidden else tensor


class OpaqueAndWrong(LocalIndex, Opaque):
    def spoil(self, y, *operands):
        self.opaque = super().spoil(y, *operands)
        return self.opaque


class Chunked(Sim):
    split_rule = "chunk"


class Even(Sim):
    split_rule = "even"


class TwoModes(WrongSlice):
    modes = ("eager", "lazy")

    def spoil(self, y, x):
        return super().spoil(y, x) if self.world.mode == "lazy" else y


class RefusesSplits(Sim):
    def apply(self, op, *operands, **arguments):
        if "S" in str(arguments.get("to")):
            raise UnsupportedError("no <S> ```\x00\x1b[2J & | *here*")
        return super().apply(op, *operands, **arguments)


class CachesByShape(Spoiler):
    """It keeps its first result for each type, so a case is wrong only after another."""

    def start(self):
        self.cache = {}

    def spoil(self, y, x):
        return self.cache.setdefault(y.type, y)


class WrongOnce(WrongSlice):
    """Wrong in the first cast that any of its processes makes."""

    def spoil(self, y, x):
        try:
            Path(os.environ["FAULTY_ONCE"]).touch(exist_ok=False)
        except FileExistsError:
            return y
        return super().spoil(y, x)


class AllOpaque(Sim):
    """Right, but it can say no layout except B, even of its inputs."""

    def read(self, tensor):
        whole = tensor.type.layout == Layout.broadcast(tensor.type.mesh)
        return tensor if whole else Sharded(replace(tensor.type, layout=None), {})


class AllOpaqueAndOverwriting(OverwrittenInput, AllOpaque):
    pass


class ZeroGradient(DoubledGradient):
    def spoil(self, y, *_):
        return Sharded(y.type, {rank: np.zeros_like(shard) for rank, shard in y.shards.items()})


class AcceptsAnyIndex(Sim):
    """It gives zeros for the indices that it says it refuses, and its relu raises."""

    def apply(self, op, *operands, **arguments):
        if op == "relu":
            raise RuntimeError("planted")
        if op == "embedding":
            arguments["outside"] = Outside("zero", "zero")
        return super().apply(op, *operands, **arguments)


class HangsAtLength(Sim):
    def place(self, tensor):
        time.sleep(600 * (tensor.type.size > 256))
        return tensor


class CheckpointWithoutOffsets(Spoiler):
    """Every rank loads from the start of the saved tensor."""

    op = "checkpoint"

    def spoil(self, y, x):
        first = y.shards[y.type.mesh.ranks[0]]
        return Sharded(y.type, {rank: np.resize(first, s.shape) for rank, s in y.shards.items()})


class CheckpointOfOneSummand(Sim):
    """It takes summands for replicas, and so saves only those of the first rank."""

    def apply(self, op, *operands, **arguments):
        if op == "checkpoint" and operands[0].type.layout.partial_axes():
            (x,) = operands
            replicas = dict.fromkeys(x.shards, x.shards[x.type.mesh.ranks[0]])
            operands = [Sharded(x.type.laid_out(Layout.broadcast(x.type.mesh)), replicas)]
        return super().apply(op, *operands, **arguments)
