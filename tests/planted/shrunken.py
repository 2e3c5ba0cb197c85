"""Backends whose results are too small, as `--backend shrunken:NAME`. No verdict may pass them."""

from dataclasses import replace

import numpy as np

from sbpcheck.backends import Sim


class Scaled(Sim):
    """Scales the last result, or with grad= the first gradient. `before` is what it was."""

    before = None

    def forward(self, program, inputs):
        *others, last = program(inputs)
        return [*others, self._scaled(last)]

    def backward(self, program, inputs, wanted, cotangent):
        outputs, (first, *others) = super().backward(program, inputs, wanted, cotangent)
        return outputs, [self._scaled(first), *others]

    def _scaled(self, x):
        self.before = x
        shards = {
            rank: np.asarray(self.change(shard), shard.dtype) for rank, shard in x.shards.items()
        }
        return replace(x, shards=shards)


class Zeros(Scaled):
    change = staticmethod(np.zeros_like)


class Halves(Scaled):
    @staticmethod
    def change(shard):
        return shard // 2 if shard.dtype.kind in "biu" else shard / 2
