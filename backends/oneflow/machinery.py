"""A training case through `nn.Graph`: its stages, accumulation, ZeRO, optimizers and clipping."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import oneflow as flow

from sbpcheck.backends.oneflow.stages import Stage
from sbpcheck.backends.oneflow.translation import Tensor, to_placement, to_sbp
from sbpcheck.backends.protocol import UnsupportedError, World
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.optimizers import Adam
from sbpcheck.oracle.training.progress import Microbatch, Progress

_Graph: Any = flow.nn.Graph
_STATE = {"momentum": "momentum", "first moment": "m", "second moment": "v"}


class _Pipeline(_Graph):  # type: ignore[misc]
    """The value `last`, from the fields. With an optimizer it is a loss, and a call is a step."""

    def __init__(self, stages: Sequence[Stage], fields: Sequence[int], last: int) -> None:
        super().__init__()
        self.fields, self.last = fields, last
        self.stages = flow.nn.ModuleList(stages)
        for at, stage in enumerate(stages if len(stages) > 1 else ()):
            self.stages[at].to(flow.nn.graph.GraphModule).set_stage(at, to_placement(stage.mesh))

    def build(self, *fields: Tensor, weight: Tensor | None = None) -> Tensor:
        known = dict(zip(self.fields, fields, strict=True))
        for stage in self.stages:
            outputs = stage(*(known[number] for number in stage.entries), last=self.last)
            known.update(zip(stage.exits or [self.last], outputs, strict=True))
        result = known[self.last] if weight is None else known[self.last] * weight.reshape(())
        if self.training:
            result.backward()
        return result


class Machinery:
    def __init__(self, training: Training, variables: Mapping[str, Tensor], world: World) -> None:
        if any(layer.kind == "batch_norm" for layer in training.layers):
            raise UnsupportedError("OneFlow's SyncBatchNorm needs GPUs")
        # `enable_amp` would raise nothing, and the case would pass with no half precision in it.
        if any(value.type.dtype == np.float16 for value in training.graph.values):
            raise UnsupportedError(f"OneFlow's AMP leaves every op on {world.device} in f32")
        if any(x.dtype != flow.float32 for x in variables.values()):
            raise UnsupportedError("a graph's optimizers take f32 only")
        self._run, self._steps_done = training, 0
        meshes = dict.fromkeys(value.type.mesh for value in training.graph.values)
        self._stages = [Stage(training, mesh, variables) for mesh in meshes]
        self._fields = [field.number for field in training.fields]
        self._graph: Any = None

    def step(self, microbatches: Sequence[Microbatch[Tensor]]) -> Progress[Tensor]:
        run = self._run
        batch = [self._batch(number, microbatches) for number in self._fields]
        weights = {"weight": self._weights(microbatches)} if run.accumulate > 1 else {}
        with _settings_restored():
            if self._graph is None:
                self._graph = self._make_graph()
            losses = self._graph(*batch, **weights)
        progress = Progress(losses.mean() if weights else losses)
        held = self._graph.state_dict()
        for at, stage in enumerate(self._stages):
            for n, parameter in enumerate(stage.own):
                names = (f"stages.{at}.held.{n}-{_STATE[part]}" for part in run.optimizer.state)
                progress.state[parameter.name] = [held[name] for name in names]
                progress.variables[parameter.name] = stage.held[n]
        self._steps_done += 1
        if self._steps_done == run.steps:
            self._free()
        return progress

    def evaluate(self, microbatch: Microbatch[Tensor]) -> Tensor:
        """In a second graph, of the parameters as the first has left them."""
        assert self._run.evaluation is not None
        self._graph = _Pipeline(self._stages, self._fields, self._run.evaluation)
        result = self._graph(*(microbatch.fields[number] for number in self._fields))
        self._free()
        return result

    def _make_graph(self) -> Any:
        run = self._run
        graph = _Pipeline(self._stages, self._fields, run.loss)
        graph.add_optimizer(self._make_optimizer())
        if run.accumulate > 1:
            graph.config.set_gradient_accumulation_steps(run.accumulate)
        if run.zero:
            graph.config.enable_zero(stage=run.zero, shard_min_size=1)
        if run.loss_scale != 1:
            graph.set_grad_scaler(flow.amp.StaticGradScaler(run.loss_scale))
        return graph

    def _make_optimizer(self) -> Any:
        chosen = self._run.optimizer
        group: dict[str, Any] = {"params": [x for stage in self._stages for x in stage.held]}
        if self._run.clip:
            group |= {"clip_grad_max_norm": self._run.clip, "clip_grad_norm_type": 2.0}
        if isinstance(chosen, Adam):
            return flow.optim.Adam([group], chosen.rate, chosen.betas, chosen.eps)
        return flow.optim.SGD([group], chosen.rate, chosen.momentum)

    def _batch(self, number: int, microbatches: Sequence[Microbatch[Tensor]]) -> Tensor:
        """A graph takes the whole batch, and cuts each rank's shard of it into microbatches."""
        parts, spec = [each.fields[number] for each in microbatches], self._run.graph.types[number]
        if len(parts) == 1:
            return parts[0]
        wholes = [part.to_global(sbp=to_sbp(Layout.broadcast(spec.mesh))) for part in parts]
        spans = sorted({(rows.start, len(rows)) for rows, *_ in regions(spec, "balanced").values()})
        batch = flow.cat([whole.narrow(0, *span) for span in spans for whole in wholes])
        return batch.to_global(sbp=to_sbp(spec.known_layout))

    def _weights(self, microbatches: Sequence[Microbatch[Tensor]]) -> Tensor:
        """A graph averages its microbatches' losses, so users weigh those that count otherwise."""
        total, mesh = sum(each.count for each in microbatches), self._stages[-1].mesh
        shares = [each.count / total if self._run.mean else 1.0 for each in microbatches]
        return flow.tensor(
            np.array(shares) * len(shares),
            dtype=flow.float32,
            placement=to_placement(mesh),
            sbp=to_sbp(Layout.broadcast(mesh)),
        )

    def _free(self) -> None:
        """Freeing a graph is a collective, so it must not be left to each rank's own collector."""
        self._graph = None
        gc.collect()


@contextmanager
def _settings_restored() -> Iterator[None]:
    """ZeRO and accumulation change settings of the process, which later cases must not inherit."""
    chained = os.environ.get("ENABLE_LOGICAL_CHAIN")
    try:
        yield
    finally:
        flow.boxing.nccl.enable_use_compute_stream(False)
        flow.boxing.nccl.disable_group_boxing_by_dst_parallel(False)
        os.environ.pop("ENABLE_LOGICAL_CHAIN", None)
        os.environ.update({} if chained is None else {"ENABLE_LOGICAL_CHAIN": chained})
