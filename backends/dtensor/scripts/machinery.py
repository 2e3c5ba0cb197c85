"""A training run through PyTorch's own wrappers as a script, like that of `dtensor.machinery`."""

from dataclasses import replace

from sbpcheck.backends.dtensor.scripts import frame
from sbpcheck.backends.dtensor.scripts.modules import TENSOR_PARALLEL, StageWriter
from sbpcheck.backends.dtensor.scripts.tensors import ARRAYS, RULE, tolerance_arguments
from sbpcheck.backends.dtensor.scripts.training import labels, uniform
from sbpcheck.backends.dtensor.stage_plan import StagePlan, stage_meshes, uses_fully_shard
from sbpcheck.backends.scripts.forms import watchdog
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.source import Lines, block, joined, paragraphs
from sbpcheck.backends.scripts.training import IGNORED, SAMPLES, last_ignored, tolerance_of
from sbpcheck.oracle.demos.descriptions import TrainingDemo
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.training.optimizers import Adam
from sbpcheck.oracle.training.progress import LOSS, part_name

_WHOLE = """\
def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x"""


class MachineryWriter:
    def __init__(self, demo: TrainingDemo, timeout: float) -> None:
        self._demo, self._run, self._timeout = demo, demo.training, timeout
        run, subject = demo.training, demo.verdict.subject
        self._stages = [StageWriter(StagePlan(run, n)) for n in range(len(stage_meshes(run)))]
        self._plan, self._size = self._stages[0].plan, run.graph.world_size
        self._is_piped, self._is_sharded = len(self._stages) > 1, uses_fully_shard(run)
        data = ["replicas", "dp"][-len(run.data_axes) :] if run.data_axes else []
        self._data_axes = dict(zip(run.data_axes, data, strict=True))
        gradients = [LOSS, *(part_name("gradient", x.name) for x in run.parameters)]
        self._compares_weights = bool(subject and subject.name not in gradients)
        self._updates = run.steps > 1 or self._compares_weights or not subject
        self._has_half = any(x.dtype.name == "float16" for x in run.graph.types)

    def script(self) -> Script:
        definitions = paragraphs(
            [TENSOR_PARALLEL] * self._plan.is_split,
            [_WHOLE],
            *(stage.definition() for stage in self._stages),
            self._stages[-1].summed_loss(),
        )
        body = paragraphs(
            self._start(),
            ["# On one device.", *self._reference()],
            ["# In parallel.", *watchdog(self._demo.verdict, self._timeout), *self._parallelized()],
            self._training(),
            self._compared(),
        )
        wrapper = "fully_shard" if self._is_sharded else "DistributedDataParallel"
        parts = [
            *[wrapper] * bool(self._run.data_axes),
            *["ZeroRedundancyOptimizer"] * self._is_zero,
            *["parallelize_module"] * self._plan.is_split,
            *[self._schedule] * self._is_piped,
        ]
        subject = self._demo.verdict.subject
        return Script(
            frame.on_ranks(self._size, body, definitions),
            f"training with {joined(parts)}" if parts else "training",
            [],
            f"a mesh of shape {self._shape}",
            frame.setting(self._size),
            tensor=subject.name if subject else "",
            packages=["torch"],
        )

    @property
    def _shape(self) -> tuple[int, ...]:
        return (len(self._stages),) * self._is_piped + self._plan.mesh.shape

    @property
    def _is_zero(self) -> bool:
        return self._run.zero == 1 and not self._is_sharded

    @property
    def _schedule(self) -> str:
        return "Schedule1F1B" if self._run.accumulate >= len(self._stages) else "ScheduleGPipe"

    @property
    def _terms(self) -> int:
        """By which the summed loss of a whole batch is divided."""
        run = self._run
        loss = self._plan.step(run.loss)
        size = run.graph.operand_types(loss)[0 if run.targets is None else 1].size
        return size * run.accumulate - sum(last_ignored(self._demo)) if run.mean else 1

    def _start(self) -> Lines:
        run, types = self._run, self._run.graph.types
        axes = ["pp"] * self._is_piped
        axes += [self._data_axes.get(axis, "tp") for axis in range(self._plan.mesh.ndim)]
        dtype = types[run.parameters[0].number].dtype
        converted = f".to({ARRAYS.dtype(dtype)})" * (dtype.name != "float32")
        made = ", ".join(f"{stage.name}()" for stage in self._stages)
        lines = [
            f'mesh = init_device_mesh("cpu", {self._shape}, mesh_dim_names={tuple(axes)})',
            *['stage = mesh.get_local_rank("pp")'] * self._is_piped,
            "torch.manual_seed(0)",
            f"reference = {f'nn.Sequential({made})' if self._is_piped else made}{converted}",
            f"module = copy.deepcopy(reference{'[stage]' * self._is_piped})",
            "# Their first dimension counts the microbatches.",
        ]
        for field in run.fields:
            spec = types[field.number]
            spec = replace(spec, shape=(run.accumulate, *spec.shape))
            made = labels(spec, field.below) if field.below else uniform(spec, SAMPLES)
            lines.append(f"{field.name} = {made}")
        for at, count in enumerate(last_ignored(self._demo)):
            lines += [f"{run.names[run.targets or 0]}[{at}, :{count}] = {IGNORED}"] if count else []
        return lines

    def _fields(self, form: str) -> tuple[str, str]:
        """The model's inputs and the target, with each name put into `form`."""
        names, target = self._run.names, self._stages[-1].plan.target
        inputs = ", ".join(form.format(names[n]) for n in self._plan.entries)
        return inputs, "None" if target is None else form.format(names[target])

    def _reference(self) -> Lines:
        inputs, target = self._fields("{}.flatten(0, 1)")
        mean = f" / {self._terms}" * (self._terms != 1)
        loss = [f"loss = summed_loss(reference({inputs}), {target}){mean}"]
        clip = [f"nn.utils.clip_grad_norm_(reference.parameters(), {self._run.clip:g})"] * bool(
            self._run.clip
        )
        step = [
            *self._autocast(loss),
            "loss.backward()",
            *[*clip, "optimizer.step()"] * self._updates,
        ]
        return [
            *[f"optimizer = {self._optimizer('reference')}"] * self._updates,
            *self._steps("reference", step),
        ]

    def _parallelized(self) -> Lines:
        lines = []
        if self._plan.is_split:
            styles = [stage.styles() for stage in self._stages]
            plan = f"[{', '.join(styles)}][stage]" if self._is_piped else styles[0]
            lines += [
                'module.mesh = mesh["tp"]',
                f"parallelize_module(module, module.mesh, {plan})",
                "distribute_module(module, module.mesh)",
                *self._stages[0].ties("module"),
            ]
        axes = ", ".join(map(repr, self._data_axes.values()))
        group = (
            f"mesh[{axes}]._flatten().get_group()"
            if len(self._data_axes) > 1
            else f"mesh.get_group({axes})"
        )
        if not axes:
            wrapping = []
        elif self._is_sharded:
            resharding = f"reshard_after_forward={self._run.zero > 2}"
            wrapping = [f"fully_shard(module, mesh=mesh[{axes}], {resharding})"]
        else:
            lines += [f"group = {group}", *["wrapped = module"] * self._has_bare_stage]
            wrapping = ["wrapped = DistributedDataParallel(module, process_group=group)"]
        wrapping += [f"optimizer = {self._optimizer('module')}"] * self._updates
        lines += self._with_parameters(wrapping)
        scale = self._run.loss_scale
        return lines + [f'scaler = torch.amp.GradScaler("cpu", {scale:g})'] * (scale != 1)

    @property
    def _has_bare_stage(self) -> bool:
        return not all(stage.places for stage in self._stages)

    def _with_parameters(self, lines: Lines) -> Lines:
        return (
            block("if list(module.parameters())", lines)
            if lines and self._has_bare_stage
            else lines
        )

    def _training(self) -> Lines:
        run, count = self._run, self._run.accumulate
        is_ddp = bool(run.data_axes) and not self._is_sharded
        wrapped, data_ranks = "wrapped" if is_ddp else "module", self._plan.mesh.size
        for axis in self._plan.model_axes:
            data_ranks //= self._plan.mesh.shape[axis]
        averaged = data_ranks * count  # The machinery averages over data ranks and microbatches.
        factor = f" * {averaged}" * (averaged != 1) + f" / {self._terms}" * (self._terms != 1)
        total = f"summed_loss(output, target{', module.mesh' * self._plan.is_split}){factor}"
        lines = [
            *self._own_rows(),
            "",
            *block("def loss_fn(output, target)", [f"return {total}"]),
            "",
        ]
        if self._is_piped:
            inputs, target = self._fields("{}.flatten(0, 1)")
            target = f"torch.zeros({count})" if target == "None" else target
            where = 'torch.device("cpu"), group=mesh.get_group("pp")'
            piece = f"PipelineStage({wrapped}, stage, {len(self._stages)}, {where})"
            lines += [
                f"piece = {piece}",
                f"schedule = {self._schedule}(piece, {count}, loss_fn=loss_fn)",
            ]
            step = [
                *block("if stage == 0", [f"schedule.step({inputs})"]),
                *block("else", [f"schedule.step(target={target})"]),
            ]
        else:
            step = self._accumulation(wrapped, is_ddp)
        return [*lines, *self._steps("module", step + self._update() * self._updates)]

    def _accumulation(self, wrapped: str, is_ddp: bool) -> Lines:
        count = self._run.accumulate
        inputs, target = self._fields("{}[i]" if count > 1 else "{}[0]")
        loss = f"loss / {count}" if count > 1 else "loss"
        loss = f"scaler.scale({loss})" if self._run.loss_scale != 1 else f"({loss})"
        lines = [
            *self._autocast([f"loss = loss_fn({wrapped}({inputs}), {target})"]),
            f"{loss}.backward()",
        ]
        if count == 1:
            return lines
        if self._is_sharded and self._run.zero <= 1:
            lines = [f"module.set_requires_gradient_sync(i == {count - 1})", *lines]
        elif is_ddp:
            lines = block(
                f"with wrapped.no_sync() if i < {count - 1} else contextlib.nullcontext()", lines
            )
        return block(f"for i in range({count})", lines)

    def _update(self) -> Lines:
        limit, is_scaled = self._run.clip, self._run.loss_scale != 1
        clip = [f"nn.utils.clip_grad_norm_(module.parameters(), {limit:g})"] * bool(limit)
        if limit and self._is_piped:
            clip = [
                "grads = [param.grad for param in module.parameters()]",
                "square = whole(nn.utils.get_total_norm(grads)) ** 2",
                'dist.all_reduce(square, group=mesh.get_group("pp"))',
                f"nn.utils.clip_grads_with_norm_(module.parameters(), {limit:g}, square.sqrt())",
            ]
        if is_scaled:
            return [
                "scaler.unscale_(optimizer)",
                *clip,
                "scaler.step(optimizer)",
                "scaler.update()",
            ]
        return [*clip, *self._with_parameters(["optimizer.step()"])]

    def _own_rows(self) -> Lines:
        """Each rank keeps its part of each microbatch."""
        lines, latest = list[str](), None
        for field in self._run.fields:
            spec = self._run.graph.types[field.number]
            spans = (regions(spec, RULE)[rank][0] for rank in spec.mesh.ranks)
            ends = [(span.start, span.stop) for span in spans]
            if len(set(ends)) > 1:
                place = f"rank % {len(ends)}" if self._is_piped else "rank"
                lines += [f"start, stop = {ends}[{place}]"] * (ends != latest)
                lines.append(f"{field.name} = {field.name}[:, start:stop]")
                latest = ends
        return lines

    def _compared(self) -> Lines:
        run, subject = self._run, self._demo.verdict.subject
        reference = "reference" + "[stage]" * self._is_piped
        part = "" if self._compares_weights else ".grad"
        unscaled = f" / {run.loss_scale:g}" * (run.loss_scale != 1 and not self._updates)
        options = tolerance_arguments(tolerance_of(run))
        pair = f"whole(param{part}){unscaled}, {reference}.get_parameter(name){part}"
        close = f"torch.testing.assert_close({pair}{options})"
        places = [
            own[0]
            for stage in self._stages
            for name, own in stage.places.items()
            if subject and subject.name.endswith(name)
        ]
        inside = block(f"if name == {places[0]!r}", [close]) if places else [close]
        return block("for name, param in module.named_parameters()", inside)

    def _steps(self, module: str, step: Lines) -> Lines:
        several = self._run.steps > 1
        return (
            block(f"for _ in range({self._run.steps})", [f"{module}.zero_grad()", *step])
            if several
            else step
        )

    def _autocast(self, lines: Lines) -> Lines:
        return (
            block('with torch.autocast("cpu", torch.float16)', lines) if self._has_half else lines
        )

    def _optimizer(self, module: str) -> str:
        chosen = self._run.optimizer
        kind = "torch.optim.Adam" if isinstance(chosen, Adam) else "torch.optim.SGD"
        options = f"lr={chosen.rate}"
        if not isinstance(chosen, Adam) and chosen.momentum:
            options += f", momentum={chosen.momentum}"
        if module == "module" and self._is_zero:
            given = f'module.parameters(), {kind}, mesh.get_group("dp"), {options}'
            return f"ZeroRedundancyOptimizer({given})"
        return f"{kind}({module}.parameters(), {options})"
