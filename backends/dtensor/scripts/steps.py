"""A graph's steps as lines of torch. The ops run on zeros, as only types steer them."""

from collections.abc import Mapping, Sequence

import torch

from sbpcheck.backends.dtensor import calls, checkpoints
from sbpcheck.backends.dtensor.collectives import COLLECTIVES
from sbpcheck.backends.dtensor.scripts.collectives import collective_lines
from sbpcheck.backends.dtensor.scripts.tensors import placements
from sbpcheck.backends.dtensor.translation import contiguous_strides, to_torch_dtype
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripts.sides import call_of
from sbpcheck.backends.scripts.source import Lines, block
from sbpcheck.backends.scripts.transcription import Dialect, Transcript
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType

_TORCH = Dialect(
    "torch",
    {},
    is_tensor=lambda value: isinstance(value, torch.Tensor),
    literal=lambda value: '"cpu"' if isinstance(value, torch.device) else None,
)


class Steps:
    def __init__(self, graph: Graph, meshes: Mapping[Mesh, str], is_compiled: bool = False) -> None:
        self._graph, self._meshes, self._is_compiled = graph, meshes, is_compiled
        self._transcript = Transcript(_TORCH)
        self._calls = self._transcript.load(calls).CALLS
        # For each loss whose classes may be split, the source of whether they are.
        self._splits: list[str] = []

    def lines(
        self,
        steps: Sequence[tuple[int, Step]],
        variables: Mapping[int, str],
        kept: Sequence[int],
        sharded: bool,
    ) -> Lines:
        """On plain tensors a move changes nothing, and gets a line only if its value is `kept`."""
        names, lines, self._splits = dict(variables), list[str](), []
        for number, step in steps:
            name, operands = names[number], [names[n] for n in step.operands]
            if step.op in self._calls:
                own = self.call(name, step, operands)
                lines += self._loss(step, operands[0], own) if sharded else own
            elif sharded:
                lines += self._distributed(name, step, operands[0])
            elif number in kept:
                lines.append(f"{name} = {operands[0]}")
            else:
                names[number] = operands[0]
        return lines

    def call(self, name: str, step: Step, operands: Sequence[str], **changed: object) -> Lines:
        terms = [
            self._transcript.term(torch.zeros(x.shape, dtype=to_torch_dtype(x.dtype)), text)
            for x, text in zip(self._graph.operand_types(step), operands, strict=True)
        ]
        try:
            result = self._calls[step.op](*terms, **step.keywords | changed)
        except (IndexError, RuntimeError):  # One device refuses it, or lacks a kernel.
            result = None
        return self._transcript.lines(name, result)

    def title(self, step: Step) -> str:
        """What users call it."""
        if step.op == "cast":
            return f"redistribute to {placements(step.type)}"
        if step.op == "checkpoint":
            return f"a checkpoint that is loaded as {placements(step.type)}"
        if step.op == "attention":
            return "the math kernel of scaled_dot_product_attention"
        if step.op == "update_slice" and step.keywords.get("inplace"):
            return "Tensor.copy_ into Tensor.narrow"
        if step.op not in self._calls:
            return "torch.randint_like" if step.op == "randint" else f"dist.{step.op}"
        called = call_of("\n".join(self.call("y", step, ["Tensor"] * len(step.operands))))
        return called.removeprefix("torch.nn.functional.") or step.op

    def in_parallel(self, lines: Lines) -> Lines:
        """Under `loss_parallel()`, if a loss of the latest sharded lines needs that."""
        return _under_loss_parallel(lines, self._splits)

    def _loss(self, step: Step, x: str, lines: Lines) -> Lines:
        if step.op not in calls.LOSSES:
            return lines
        spec = self._graph.values[step.operands[0]].type
        classes = calls.classes_of(spec.ndim, step.keywords)
        if self._is_compiled:  # Within a graph, only an input's layout is known beforehand.
            known = step.operands[0] in self._graph.inputs
            self._splits += ["True"] * (known and Split(classes) in spec.known_layout)
            return lines
        if spec.layout:
            self._splits += (own := ["True"] * (Split(classes) in spec.layout))
            return _under_loss_parallel(lines, own)
        self._splits.append(split := f"{x}_has_split_classes")
        test = f"{split} = any(p.is_shard({classes}) for p in {x}.placements)"
        return [test, *_under_loss_parallel(lines, [split])]

    def _distributed(self, name: str, step: Step, x: str) -> Lines:
        if step.op == "cast":
            return self._cast(name, x, step)
        if step.op == "checkpoint":
            return self._checkpoint(name, x, step.type)
        if step.op in COLLECTIVES and not self._is_compiled:
            return [
                f"buffer = {x}.to_local()[0].clone()",
                *collective_lines(step, self._graph.world_size, lambda part: f"{part}.clone()"),
                f"{name} = DTensor.from_local(buffer[None], {x}.device_mesh, [Shard(0)])",
            ]
        raise UnsupportedError(f"the adapter has no {step.op} in this mode")

    def _cast(self, name: str, x: str, step: Step) -> Lines:
        if "mesh" in step.keywords:
            raise UnsupportedError("DTensor redistributes within one DeviceMesh")

        def call(tensor: str, layout: Layout) -> str:
            waiting = ", async_op=True" * (self._graph.setup == "async")
            where = placements(step.type.laid_out(layout))
            return f"{tensor}.redistribute(placements={where}{waiting})"

        lines = [f"{name} = {call(x, step.keywords['to'])}"]
        if gradto := step.keywords.get("gradto"):
            hook = f"{name}.grad_fn.register_hook(lambda grads, _: ({call('grads[0]', gradto)},))"
            lines += [hook] * (step.operands[0] in self._graph.ancestors(varying=True))
        return lines

    def _checkpoint(self, name: str, x: str, target: TensorType) -> Lines:
        if self._is_compiled:
            raise UnsupportedError(checkpoints.EAGER_ONLY)
        shapes = [checkpoints.local_shape(target, rank) for rank in range(self._graph.world_size)]
        shape = shapes[0] if len(set(shapes)) == 1 else f"{shapes}[rank]"
        whole = f"shape={target.shape}, stride={contiguous_strides(target.shape)}"
        where = f"{self._meshes[target.mesh]}, {placements(target)}, {whole}"
        folder = f'checkpoint_id=f"{{folder}}/{name}"'
        return [
            f'dcp.save({{"x": {x}}}, {folder})',
            f"stale = torch.full({shape}, {checkpoints.STALE}, dtype={x}.dtype)",
            f"{name} = DTensor.from_local(stale, {where})",
            f'dcp.load({{"x": {name}}}, {folder})',
        ]


def _under_loss_parallel(lines: Lines, splits: Sequence[str]) -> Lines:
    if not splits:
        return lines
    maybe = f" if {' or '.join(splits)} else contextlib.nullcontext()" * ("True" not in splits)
    return block(f"with loss_parallel(){maybe}", lines)
