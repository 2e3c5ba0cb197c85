"""A training case through PyTorch's own wrappers, schedules, optimizers, scaler and clipping."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from sbpcheck.backends.dtensor.collectives import group_of
from sbpcheck.backends.dtensor.stage_plan import uses_fully_shard
from sbpcheck.backends.dtensor.stages import Stage
from sbpcheck.backends.dtensor.translation import from_torch_dtype, to_numpy, to_torch_dtype
from sbpcheck.backends.protocol import Reading, UnsupportedError, World
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.layout import B, Layout, P
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.optimizers import Adam
from sbpcheck.oracle.training.progress import Microbatch, Progress

_STATE = {"momentum": "momentum_buffer", "first moment": "exp_avg", "second moment": "exp_avg_sq"}
_NEVER = 2**30  # steps, after which the loss scale would grow


class Machinery:
    def __init__(self, run: Training, fed: Mapping[str, DTensor], world: World) -> None:
        self._graph, self._run, self._world = run.graph, run, world
        self._device = torch.device(world.device, *world.gpus)
        self._stage = stage = Stage(run, fed, world.device)
        self._piped = len(stage.meshes) > 1
        self._sharded = uses_fully_shard(run)
        if world.shares_gpus and (self._piped or self._sharded):
            raise UnsupportedError(
                "pipelining and fully_shard need NCCL on GPUs, and so a GPU a rank"
            )
        self._data_ranks = Layout(
            P if a in run.data_axes else B for a in range(stage.plan.mesh.ndim)
        )
        self._module = self._data_parallel()
        self._optimizer = self._make_optimizer()
        self._scaler = torch.amp.GradScaler(
            world.device, run.loss_scale, growth_interval=_NEVER, enabled=run.loss_scale != 1
        )
        self._factor = 1.0  # from a rank's summed loss to what the machinery then averages
        self._schedule = self._make_schedule() if self._piped else None

    def step(self, microbatches: Sequence[Microbatch[DTensor]]) -> Progress[Any]:
        run, progress = self._run, Progress[Any]()
        averaged = self._data_ranks.parts(self._stage.plan.mesh, P) * len(microbatches)
        self._factor = averaged / (sum(map(self._terms, microbatches)) if run.mean else 1)
        self._module.zero_grad()
        losses = self._pipe(microbatches) if self._piped else self._accumulate(microbatches)
        if losses:
            share = torch.stack(losses).detach().sum() / averaged
            progress.loss = self._reading(share, layout=self._data_ranks)

        parameters = self._parameters()
        if self._optimizer:
            self._scaler.unscale_(self._optimizer)
        for name, parameter in parameters.items():
            if parameter.grad is None:
                raise RuntimeError(f"backward leaves {name} without a gradient")
            progress.gradients[name] = self._reading(parameter.grad.clone())
        if run.clip:
            progress.norm = self._reading(self._clip([*parameters.values()]))
        if self._optimizer:
            self._scaler.step(self._optimizer)
            self._scaler.update()
            progress.state = dict(self._state())
        buffers = {x.name: self._graph.values[x.number].type for x in run.buffers}
        for name, x in self._stage.variables().items():
            progress.variables[name] = self._reading(x, buffers.get(name))
        return progress

    def evaluate(self, microbatch: Microbatch[DTensor]) -> Any:
        assert self._run.evaluation is not None
        self._module.eval()
        with torch.no_grad(), self._autocast():
            result = self._module(*self._inputs(microbatch))
        return self._reading(result, self._graph.values[self._run.evaluation].type)

    def _data_parallel(self) -> nn.Module:
        stage, axes = self._stage, self._run.data_axes
        if not axes:
            return stage
        # Every rank makes every group, as torch asks.
        groups = {
            tuple(line): group_of(tuple(line)) for m in stage.meshes for line in m.groups(axes)
        }
        if not self._parameters():
            return stage
        if self._sharded:
            fully_shard(stage, mesh=stage.along(*axes), reshard_after_forward=self._run.zero > 2)
            return stage
        (own,) = (group for line, group in groups.items() if self._world.ranks[0] in line)
        # Groups keep moving statistics of their own, which rank 0's must not replace.
        return DistributedDataParallel(stage, process_group=own, broadcast_buffers=False)

    def _make_optimizer(self) -> Any:
        parameters, chosen = [*self._parameters().values()], self._run.optimizer
        kind: Any = torch.optim.Adam if isinstance(chosen, Adam) else torch.optim.SGD
        settings: dict[str, Any] = (
            {"betas": chosen.betas, "eps": chosen.eps}
            if isinstance(chosen, Adam)
            else {"momentum": chosen.momentum}
        )
        if not parameters:
            return None
        if self._run.zero == 1 and not self._sharded:
            group = self._stage.along(self._run.data_axes[-1]).get_group()
            return ZeroRedundancyOptimizer(parameters, kind, group, lr=chosen.rate, **settings)
        return kind(parameters, lr=chosen.rate, **settings)

    def _make_schedule(self) -> Any:
        stage, count = self._stage, self._run.accumulate
        across = stage.along(-1).get_group()
        piece = PipelineStage(
            self._module, stage.plan.index, len(stage.meshes), self._device, group=across
        )
        schedule = Schedule1F1B if count >= len(stage.meshes) else ScheduleGPipe
        return schedule(piece, count, loss_fn=self._loss)

    def _accumulate(self, microbatches: Sequence[Microbatch[DTensor]]) -> list[Tensor]:
        losses = []
        for microbatch in microbatches:
            # From ZeRO's stage 2 on, no rank keeps a whole gradient between microbatches.
            with self._reducing(microbatch is microbatches[-1] or self._run.zero > 1):
                with self._autocast():
                    output = self._module(*self._inputs(microbatch))
                    losses.append(self._loss(output, self._target(microbatch)))
                self._scaler.scale(losses[-1] / len(microbatches)).backward()  # type: ignore[no-untyped-call, unused-ignore]
        return losses

    def _pipe(self, microbatches: Sequence[Microbatch[DTensor]]) -> list[Tensor]:
        """The schedule takes the whole batch, and cuts it up itself."""
        assert self._schedule is not None
        losses: list[Tensor] = []
        if self._stage.plan.index == 0:
            self._schedule.step(*map(torch.cat, zip(*map(self._inputs, microbatches), strict=True)))
        else:
            self._schedule.step(target=torch.cat([*map(self._target, microbatches)]), losses=losses)
        return losses

    def _loss(self, output: Tensor, target: Tensor) -> Tensor:
        return self._stage.summed_loss(output, target) * self._factor

    def _clip(self, parameters: list[Tensor]) -> Tensor:
        if not self._piped:
            return _whole(nn.utils.clip_grad_norm_(parameters, self._run.clip))
        # PyTorch leaves it to its users to add up the stages.
        own = nn.utils.get_total_norm([x.grad for x in parameters if x.grad is not None])
        dtype = to_torch_dtype(self._graph.values[self._run.loss].type.dtype)
        square = _whole(own).to(self._device, dtype) ** 2
        dist.all_reduce(square, group=self._stage.along(-1).get_group())
        nn.utils.clip_grads_with_norm_(parameters, self._run.clip, square.sqrt())
        return square.sqrt()

    def _state(self) -> Iterator[tuple[str, list[Any]]]:
        """`ZeroRedundancyOptimizer` gives each parameter's whole state to one rank."""
        shared_out = isinstance(self._optimizer, ZeroRedundancyOptimizer)
        state = (self._optimizer.optim if shared_out else self._optimizer).state
        mesh = Mesh((1,), self._world.ranks) if shared_out else None
        for name, parameter in self._parameters().items():
            if own := state.get(parameter):
                parts = (own[_STATE[part]] for part in self._run.optimizer.state)
                yield name, [self._reading(part, mesh=mesh) for part in parts]

    @contextmanager
    def _reducing(self, wanted: bool) -> Iterator[None]:
        module = self._module
        if isinstance(module, FSDPModule):
            module.set_requires_gradient_sync(wanted)
        waits = isinstance(module, DistributedDataParallel) and not wanted
        with module.no_sync() if waits else nullcontext():  # type: ignore[operator, unused-ignore]
            yield

    def _autocast(self) -> Any:
        half = any(value.type.dtype == np.float16 for value in self._graph.values)
        return torch.autocast(self._world.device, torch.float16, enabled=half)

    def _parameters(self) -> dict[str, Tensor]:
        return {n: x for n, x in self._stage.variables().items() if isinstance(x, nn.Parameter)}

    def _terms(self, microbatch: Microbatch[DTensor]) -> int:
        loss = self._graph.values[self._run.loss]
        assert isinstance(loss, Step)
        counted = self._run.targets is not None
        return microbatch.count if counted else self._graph.operand_types(loss)[0].size

    def _inputs(self, microbatch: Microbatch[DTensor]) -> list[Tensor]:
        return [microbatch.fields[number].to_local() for number in self._stage.plan.entries]

    def _target(self, microbatch: Microbatch[DTensor]) -> Tensor:
        """A schedule wants one even for a loss that has none."""
        number = self._stage.plan.target
        return torch.zeros(1) if number is None else microbatch.fields[number].to_local()

    def _reading(
        self,
        x: Tensor,
        known: TensorType | None = None,
        layout: Layout | None = None,
        mesh: Mesh | None = None,
    ) -> Any:
        """A plain tensor claims to be a shard of `known`, or else whole or in `layout`."""
        if isinstance(x, DTensor):
            return x.detach()
        mesh, dtype, (rank,) = (
            mesh or self._stage.plan.mesh,
            from_torch_dtype(x.dtype),
            self._world.ranks,
        )
        own = TensorType(dtype, tuple(x.shape), mesh, layout or Layout.broadcast(mesh))
        claimed = replace(known, dtype=dtype) if known else own
        return Reading(Sharded(claimed, {rank: to_numpy(x)}, devices={rank: str(x.device)}))


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x
