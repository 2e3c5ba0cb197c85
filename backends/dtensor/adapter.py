"""The adapter of `dtensor`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
import torch._dynamo  # DTensor imports it on first use; here, that is once and not once a rank.
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor.parallel import loss_parallel

from sbpcheck.backends.dtensor import benchmarking, checkpoints, plan_caches, setups
from sbpcheck.backends.dtensor.calls import CALLS, LOSSES, classes_of
from sbpcheck.backends.dtensor.checking import TorchChecking
from sbpcheck.backends.dtensor.collectives import COLLECTIVES
from sbpcheck.backends.dtensor.compiling import COMPILERS, Compiler, NeedsTensorsError, Pending
from sbpcheck.backends.dtensor.devices import find_gpus, gpu_is_spoiled, join
from sbpcheck.backends.dtensor.models.adapter import TorchModels
from sbpcheck.backends.dtensor.refusals import leaves_state, reason_of
from sbpcheck.backends.dtensor.scripts.adapter import TorchScripts
from sbpcheck.backends.dtensor.steps import Ops, Steps, is_built_in, untraced
from sbpcheck.backends.dtensor.translation import (
    contiguous_strides,
    from_device_mesh,
    from_placements,
    from_torch_dtype,
    off_mesh_shape,
    to_numpy,
    to_placement,
    to_placements,
    to_torch,
    to_torch_dtype,
)
from sbpcheck.backends.protocol import Gpus, Program, UnsupportedError
from sbpcheck.backends.scripts.protocol import check_own_code
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.tensors.dtypes import DType
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Engine
from sbpcheck.oracle.training.progress import Trainer


def _redistribute(x: DTensor, placements: Sequence[Placement], async_op: bool) -> DTensor:
    return x.redistribute(placements=placements, async_op=async_op)


def _target(x: DTensor | Pending, layout: Layout) -> tuple[Placement, ...]:
    if not layout.is_strided():
        return tuple(map(to_placement, layout))
    if isinstance(x, Pending):  # What a strided shard means depends on the shape.
        raise NeedsTensorsError
    return to_placements(layout, from_device_mesh(x.device_mesh), tuple(x.shape))


def _eager_only(*_operands: Any, **_arguments: Any) -> DTensor:
    raise UnsupportedError("the adapter calls torch.distributed's collectives in eager mode only")


def partial_fc_sample(weight: DTensor, labels: DTensor, samples: int) -> DTensor:
    raise UnsupportedError("PyTorch has no op that samples classes")


@contextmanager
def _in_parallel(wanted: bool) -> Iterator[None]:
    """`loss_parallel()`, which by itself leaves its handlers to the next case if this raises."""
    context = loss_parallel() if wanted else nullcontext()
    context.__enter__()
    try:
        yield
    finally:
        context.__exit__(None, None, None)


class DTensorBackend(TorchChecking, TorchModels, TorchScripts):
    name = "dtensor"
    split_rule = "chunk"
    process_per_rank = True
    devices = ("cpu", "cuda")
    modes = ("eager", *COMPILERS)
    strided_splits = runs_side_by_side = survives_errors = True
    safe_imports = (
        f"{__package__}.machinery",
        "sympy",
        "torch._subclasses",
        "torch.distributed",
        "torch.utils._sympy",
        "torch.utils.serialization",
    )
    setups = setups.SETUPS
    conventions = Conventions(
        large_index={"*": "refuse"},
        negative_index={"*": "refuse", "gather": "wrap", "gather/1d": "refuse"},
        start="refuse",
        # On CUDA it promises equal replicas and independent shards, but not this.
        layout_invariant_rng=False,
    )

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass's ops are compiled, and their errors judged, as the adapter's own are."""
        super().__init_subclass__(**options)
        given = cls.ops

        def ops(self: DTensorBackend) -> Ops:
            return self._steps.watched(given(self), built_in=False)

        cls.ops = untraced(ops)  # type: ignore[method-assign]

    def __init__(self) -> None:
        self._device = torch.device("cpu")
        self._classes_split = self._keeps_plans = False
        self._setup = ""
        self._steps = Steps()

    def version(self) -> str:
        return str(torch.__version__)

    def gpus(self) -> Gpus:
        return find_gpus()

    def start(self) -> None:
        torch.set_num_threads(1)
        self._kept = join(self.world)
        self._device = torch.device("cuda", *self.world.gpus) if self.world.gpus else self._device
        self._generator = torch.Generator(self._device)

    @contextmanager
    def set_up(self, setup: str) -> Iterator[None]:
        with setups.settings(setup):
            self._setup = setup
            try:
                yield
            finally:
                self._setup = ""

    @untraced
    def ops(self) -> Ops:
        losses = {name: self._loss(CALLS[name]) for name in LOSSES}
        calls = {name: self._as_step(call) for name, call in CALLS.items()}
        own: dict[str, Callable[..., Any]] = {
            "cast": self._cast,
            "checkpoint": self._checkpoint,
            "astype": self._astype,
            "randint": self._randint,
            "partial_fc_sample": partial_fc_sample,
        }
        collectives = dict.fromkeys(COLLECTIVES, _eager_only) if self._compiler else COLLECTIVES
        return self._steps.watched({**calls, **collectives, **losses, **own}, built_in=True)

    def seed(self, seed: int, generator: bool) -> None:
        # One seed on every rank, as DTensor's documentation asks.
        if self.world.gpus and dtensor._random._rng_tracker is None:
            # Or its first draw would broadcast to all ranks, also those that are off the mesh.
            everyone = setups.device_mesh(Mesh.parse(self.world.size), "cuda", "")
            dtensor._random.manual_seed(seed, everyone)
            tracker: Any = dtensor._random._rng_tracker
            tracker._device = self._device  # It takes the rank's number for that of its GPU.
        (self._generator.manual_seed if generator else torch.manual_seed)(seed)

    def place(self, tensor: Sharded) -> DTensor:
        if not self._keeps_plans:
            plan_caches.forget()
        self._classes_split = False
        spec = tensor.type
        (shard,) = tensor.shards.values() or [np.zeros(off_mesh_shape(spec), spec.dtype)]
        return DTensor.from_local(
            to_torch(shard, self._device),
            self._device_mesh(spec.mesh),
            to_placements(spec.known_layout, spec.mesh, spec.shape),
            run_check=False,
            shape=torch.Size(spec.shape),
            stride=tensor.strides or contiguous_strides(spec.shape),
        )

    def read(self, tensor: DTensor) -> Sharded:
        mesh, rank = from_device_mesh(tensor.device_mesh), self.world.ranks[0]
        shape, order = tuple(tensor.shape), getattr(tensor._spec, "shard_order", None)
        layout = from_placements(tensor.placements, order, mesh, shape)
        spec = TensorType(from_torch_dtype(tensor.dtype), shape, mesh, layout)
        if self.world.gpus:  # A device-side assert must fail this case, and not a later one.
            torch.cuda.synchronize()
        if rank not in mesh.ranks:
            return Sharded(spec, {}, devices={})
        local = tensor._local_tensor  # what `to_local()` returns, with no detour through autograd
        return Sharded(spec, {rank: to_numpy(local)}, devices={rank: str(local.device)})

    def forward(self, program: Program[Any], inputs: Sequence[Any]) -> list[Any]:
        return self.repeatable(program, inputs)()

    def backward(
        self, program: Program[Any], inputs: Sequence[Any], wanted: Sequence[int], cotangent: Any
    ) -> tuple[list[Any], list[Any]]:
        leaves = [inputs[position].requires_grad_() for position in wanted]
        outputs = self.forward(program, inputs)
        # Not `.grad`: storing a gradient may copy it into the leaf's strides and another layout.
        seen = [*inputs, *outputs, cotangent]
        plan_caches.forget_in_backward(outputs[-1])
        with _in_parallel(self._classes_split), self._steps.backward_pass(seen):
            return outputs, list(torch.autograd.grad(outputs[-1], leaves, cotangent))

    def repeatable(self, program: Program[Any], inputs: Sequence[Any]) -> Callable[[], list[Any]]:
        if not self._compiler:
            return partial(program, inputs)
        compiler = Compiler(self._compiler)
        try:
            graph = self._steps.as_one_graph(program, inputs, compiler)
        except NeedsTensorsError:
            return partial(self._steps.step_by_step, program, inputs, compiler)
        return _in_parallel(self._classes_split)(graph)

    def synchronize(self, tensors: Sequence[Any]) -> None:
        benchmarking.synchronize(tensors, self.world)

    def raw_collective(self, tensor: Any, kind: str, axis: int) -> Callable[[], object] | None:
        return benchmarking.raw_collective(tensor, kind, axis, self.world)

    def bytes_sent(self) -> tuple[int, str] | None:
        return benchmarking.bytes_sent(self.world)

    def refusal(self, error: Exception) -> str | None:
        return reason_of(error)

    def spoils_ranks(self, error: Exception) -> bool:
        if self._compiler or leaves_state(error):
            return True
        return bool(self.world.gpus) and gpu_is_spoiled(error)

    def detach(self, tensor: DTensor) -> Any:
        return tensor.detach()

    def trainer(
        self, training: Training, engine: Engine[Any], variables: Mapping[str, Any], one: Any
    ) -> Trainer[Any]:
        if training.native:
            if self._compiler:
                raise UnsupportedError("the adapter runs PyTorch's machinery in eager mode only")
            # Importing it at the top would slow the start of every run.
            from sbpcheck.backends.dtensor.machinery import Machinery

            return Machinery(training, variables, self.world)
        if len({value.type.mesh for value in training.graph.values}) > 1:
            raise UnsupportedError(
                "DTensor has no casts between meshes; via=native runs the stages"
            )
        return super().trainer(training, engine, variables, one)

    def _check_own_code(self, ops: Iterable[str]) -> None:
        check_own_code(self, DTensorBackend, ops, lambda op: is_built_in(self.ops().get(op), op))

    @property
    def _compiler(self) -> str | None:
        return COMPILERS.get(self.world.mode)

    def _place_for_call(self, tensor: Sharded, keep_plans: bool) -> DTensor:
        self._keeps_plans = keep_plans
        try:
            with self.set_up(setups.NAMED):
                return self.place(tensor)
        finally:
            self._keeps_plans = False

    def _device_mesh(self, mesh: Mesh) -> DeviceMesh:
        return setups.device_mesh(mesh, self.world.device, self._setup)

    def _as_step(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(call)(partial(self._steps.run, call))

    @untraced
    def _cast(
        self, x: Any, to: Layout, mesh: Mesh | None = None, gradto: Layout | None = None
    ) -> Any:
        if mesh is not None:
            # Its documentation rules this out, and the call does not always refuse.
            raise UnsupportedError(
                "DTensor redistributes within one DeviceMesh: "
                "Cross device mesh comm not supported yet"
            )
        if gradto is not None and self._steps.compiling:
            raise UnsupportedError("gradto= is a hook on a node, and a compiled graph is one node")
        async_op = self._setup == "async"
        y = self._steps.run(_redistribute, x, placements=_target(x, to), async_op=async_op)
        if gradto is not None and y.grad_fn is not None:
            forced = _target(x, gradto)
            y.grad_fn.register_hook(lambda given, _: (_redistribute(given[0], forced, async_op),))
        return y

    @untraced
    def _checkpoint(self, x: DTensor, to: Layout, mesh: Mesh | None = None) -> DTensor:
        checkpoints.check_supported(self.world, compiled=bool(self._compiler))
        mesh = mesh or from_device_mesh(x.device_mesh)
        spec = TensorType(from_torch_dtype(x.dtype), tuple(x.shape), mesh, to)
        rank, native = self.world.ranks[0], self._device_mesh(mesh)
        target = checkpoints.stale_target(spec, native, rank, self._device)
        return checkpoints.save_and_load(x, target, self.world)

    def _astype(self, x: Any, dtype: DType) -> Any:
        return self._steps.run(lambda x, dtype: x.to(dtype), x, dtype=to_torch_dtype(dtype))

    def _loss(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """A loss that runs under `loss_parallel()`, backward too, if its classes are split."""

        @wraps(call)
        def loss(x: Any, *others: Any, **arguments: Any) -> Any:
            split = False
            if isinstance(x, DTensor):  # Within a graph, the layout is not known beforehand.
                classes = classes_of(x.ndim, arguments)
                split = any(placement.is_shard(classes) for placement in x.placements)
            self._classes_split |= split
            with _in_parallel(split):
                return self._steps.run(call, x, *others, **arguments)

        return loss

    def _randint(self, low: int, high: int, out: TensorType, generator: int = 0) -> Any:
        if out.known_layout.partial_axes():
            raise UnsupportedError("DTensor's *_like factories turn Partial into Replicate")
        # DTensor has no factory for these, so users give the layout by example.
        like = dtensor.empty(
            out.shape,
            dtype=to_torch_dtype(out.dtype),
            device_mesh=self._device_mesh(out.mesh),
            placements=to_placements(out.known_layout, out.mesh, out.shape),
        )
        if not generator:
            return self._steps.run(lambda like: torch.randint_like(like, low, high), like)
        if self._steps.compiling:
            raise UnsupportedError("Dynamo does not trace a generator object")
        if hasattr(torch.ops.aten.randint_like, "low_generator_dtype"):  # not in torch 2.8
            return torch.randint_like(like, low, high, generator=self._generator)
        return like.random_(low, high, generator=self._generator)
