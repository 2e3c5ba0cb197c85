"""Variants of `sim` with one fault each in training or in loading."""

from dataclasses import replace

from sbpcheck.backends import Sim
from sbpcheck.oracle import Layout, Sharded
from sbpcheck.oracle.tensors.layout import B, P
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.training.loop import Loop

# By name: the backend, a listed case that catches it, and how that case's reason starts.
FAULTS = {}


def planted(case, reason):
    def register(faulty):
        looping = issubclass(faulty, Loop)
        backend = type(faulty.__name__, (Sim,), {"_loop": faulty}) if looping else faulty
        FAULTS[faulty.__name__] = backend, case, reason
        return backend

    return register


@planted("train/global-norm", "step 1: rank 2 holds all of the global norm")
class ReplicaCountedTwice(Loop):
    def square(self, parameter, gradient):
        """Every rank adds the squares that it holds."""
        mesh = gradient.type.mesh
        summed = gradient.type.resized(()).laid_out(Layout([P] * mesh.ndim))
        local = Sharded(summed, {rank: (x * x).sum() for rank, x in gradient.shards.items()})
        return self.ops.apply("cast", local, to=Layout.broadcast(mesh))


@planted("train/global-norm", "step 1: rank 0 holds rows 0-2 of first.up.weight")
class NormForEachStage(Loop):
    """The norm that it reports is right, so only the update shows it."""

    def clipped(self, gradients, norm):
        clipped = {}
        for parameters in self.stages().values():
            squares = self._sum([self.square(p, gradients[p.name]) for p in parameters])
            own = self.ops.apply("clamp", self.ops.apply("sqrt", squares), low=self.training.clip)
            excess = self._times(own, 1 / self.training.clip)
            clipped |= {
                p.name: self.ops.apply("div", gradients[p.name], excess) for p in parameters
            }
        return clipped


@planted("train/global-norm/parallel=mp/clip=1000", "step 1: rank 0 holds rows 0-2 of first.up")
class SmallNormScaledUp(Loop):
    def clipped(self, gradients, norm):
        excess = self._times(norm, 1 / self.training.clip)
        return {name: self.ops.apply("div", x, excess) for name, x in gradients.items()}


@planted(
    "train/reshape-under-accumulation/steps=3/data=ignored", "step 1: rank 1 holds all of the loss"
)
class MicrobatchMeansAveraged(Loop):
    def weights(self, microbatches):
        return [1 / len(microbatches) if self.training.mean else 1] * len(microbatches)


@planted("train/pipeline", "step 1: rank 0 holds all of the gradient of first.weight")
class RescaledAtEachAccumulation(Loop):
    def added(self, total, gradient):
        return super().added(total and self._times(total, 1 / self.training.accumulate), gradient)


@planted("train/tied-weights", "step 1: rank 0 holds all of the momentum of weight")
class TiedWeightUpdatedTwice(Loop):
    def update(self, gradients):
        self.steps_done += 1
        by_name = {parameter.name: parameter for parameter in self.training.parameters}
        for name in (name for layer in self.training.layers for name in layer.variables):
            self.update_one(by_name[name], gradients[name])


@planted("train/zero", "step 1: rank 0 holds all of the gradient of linear.weight")
class LossScaleKept(Loop):
    def unscaled(self, gradient):
        return gradient


@planted(
    "train/zero/via=native", "step 1: ranks 0 and 1 both hold the same elements of the momentum"
)
class StateNotSplit(Loop):
    def update_one(self, parameter, gradient):
        super().update_one(replace(parameter, state=Layout([B] * len(parameter.state))), gradient)


@planted("train/pod/replicas=2/steps=2", "step 2: rank 0 holds all of embedding.weight")
class StepsNotCounted(Loop):
    def update(self, gradients):
        self.steps_done = 0
        super().update(gradients)


@planted("train/zero", "step 2: rank 0 holds columns 0-3 of the momentum of linear.weight")
class MomentumForgotten(Loop):
    def update(self, gradients):
        self.state.clear()
        super().update(gradients)


@planted("train/zero/stage=3", "after the last step: rank 0 holds rows 0-1 of the evaluation")
class EvaluationReadsStaleWeights(Loop):
    def update(self, gradients):
        self.stale = dict(self.variables)
        super().update(gradients)

    def evaluate(self, microbatch):
        self.variables = self.stale
        return super().evaluate(microbatch)


@planted(
    "train/grouped-batch-norm", "step 1: ranks 0, 1, 2, 3 hold the summands of all of the loss"
)
class StatisticsOfOneRank(Sim):
    def apply(self, op, *operands, **arguments):
        if op != "batch_norm" or len(operands) == 5:
            return super().apply(op, *operands, **arguments)
        x, *affine = operands
        spans = dict.fromkeys(region[0] for region in regions(x.type, self.split_rule).values())
        parts = [self.apply("prims.slice_along", x, axis=0, span=span) for span in spans]
        normalised = [Sim.apply(self, op, part, *affine) for part in parts]
        return self.apply(
            "cast", self.apply("prims.concatenate", *normalised, axis=0), to=x.type.layout
        )


@planted("data/gpt-loader", "rank 1 holds rows 2-3 of the batch in step 0")
class SameSamplesTwice(Sim):
    def token_batches(self, prefix, loading):
        for batch in super().token_batches(prefix, loading):
            first = next(iter(batch.shards.values()))
            yield Sharded(batch.type, dict.fromkeys(batch.shards, first))


@planted("data/gpt-loader/shuffle=1", "on rank ")
class SeedForEachRank(Sim):
    def token_batches(self, prefix, loading):
        runs = (
            Sim().token_batches(prefix, replace(loading, seed=loading.seed + r)) for r in (0, 1)
        )
        for batches in zip(*runs, strict=True):
            yield Sharded(loading.batch, {r: x.shards[r] for r, x in enumerate(batches)})


@planted(
    "data/gpt-loader/samples=32/shuffle=1/resume=1", "rank 0 holds rows 0-1 of the batch in step 1"
)
class ResumeStartsOver(Sim):
    def token_batches(self, prefix, loading):
        return super().token_batches(prefix, replace(loading, start=0))


@planted("data/gpt-loader/layout=B/shuffle=1", "rank 0 holds all of the batch in step 0")
class OrderDependsOnLayout(Sim):
    def token_batches(self, prefix, loading):
        seed = loading.seed + 2 * (loading.batch.layout == Layout([B]))
        return super().token_batches(prefix, replace(loading, seed=seed))


@planted("data/gpt-loader/shuffle=1", "all 3 batches are the same as with no shuffle")
class NeverShuffled(Sim):
    def token_batches(self, prefix, loading):
        return super().token_batches(prefix, replace(loading, shuffle=False))


@planted("data/gpt-loader/shuffle=1", "all 3 batches are the same for two seeds")
class SeedIgnored(Sim):
    def token_batches(self, prefix, loading):
        return super().token_batches(prefix, replace(loading, seed=0))


@planted(
    "data/gpt-loader/shuffle=1", "on rank 0, row 0 of a plain run's batch in step 1 has the token"
)
class FirstBatchForEver(Sim):
    def token_batches(self, prefix, loading):
        return [next(super().token_batches(prefix, loading))] * loading.steps


@planted(
    "data/gpt-loader/shuffle=1/split=1,1,1/index=2",
    "on rank 0, row 0 of a plain run's batch in step 0 has",
)
class TrainingSplitForAll(Sim):
    def token_batches(self, prefix, loading):
        return super().token_batches(prefix, replace(loading, split_index=0))
