"""A user's parallel model on one mesh, or its checkpoint from one mesh to another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbpcheck.oracle.calls.baseline import Baseline
from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.inputs import WantedInput
from sbpcheck.oracle.cases.named import NamedCase
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.demos.descriptions import CheckDemo, Demo
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.models.axes import ONE_DEVICE, NamedMesh, checkpoint_id, model_id
from sbpcheck.oracle.models.tasks import Worlds
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class ModelCase(NamedCase):
    """It takes several runs, each of which depends on those before it."""

    on: NamedMesh
    data: str = DEFAULT_RECIPE
    seed: int = 0

    conducts_itself = True

    @property
    def name(self) -> str:
        return f"{self.called}/{model_id(self.on)}"

    @property
    def types(self) -> Sequence[TensorType]:
        """Its tensors are not known before it runs, so this one stands for its mesh."""
        return [TensorType(np.dtype(bool), (), self.on.grid, None)]

    @property
    def fed_types(self) -> list[TensorType]:
        return []

    def default_modes(self, own: Sequence[str], of_calls: Sequence[str]) -> Sequence[str]:
        return of_calls

    def _own_tags(self) -> Iterable[str]:
        return ["grad"]

    def wanted_inputs(self) -> Iterator[WantedInput]:
        return iter(())

    def own_feed(self, rule: str, baseline_of: Callable[[CallName, int], Baseline]) -> Feed:
        return Feed([], [], rule)

    def conduct(self, worlds_of: Callable[[CallName], Worlds]) -> Verdict:
        from sbpcheck.oracle.models.judging import judge_model  # The id parser does without it.

        return judge_model(worlds_of(self.called), self.on, self.seed)

    def execute(self, rank: Rank) -> NativeRecords:
        raise TypeError(f"{self.id} conducts its own runs")

    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
        raise TypeError(f"{self.id} conducts its own runs")

    def simpler(self, rule: str) -> Iterator[Case]:
        if self.seed:
            yield self.with_data(self.data, 0)
        yield from (replace(self, on=mesh) for mesh in _smaller(self.on) if mesh.size > 1)

    def demo(self, feed: Feed, verdict: Verdict) -> Demo:
        return CheckDemo(verdict, self.called, self._meshes(), (), self.world_size, self.seed)

    @property
    def shrinks_for_script(self) -> bool:
        return True

    def _meshes(self) -> dict[str, dict[str, int] | None]:
        """As the arguments of its check."""
        return {"mesh": _as_argument(self.on)}

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        yield self.id
        yield (
            f"On mesh {self.on}, the loss, gradients, buffers and weights of {self.called} must be "
            "those of one device."
        )


@dataclass(frozen=True)
class CheckpointCase(ModelCase):
    """It saves on the mesh `on`."""

    dst: NamedMesh | None = None

    @property
    def name(self) -> str:
        return f"{self.called}/{checkpoint_id(self.on, self.dst)}"

    @property
    def types(self) -> Sequence[TensorType]:
        meshes = filter(None, [self.on, self.dst])
        return [TensorType(np.dtype(bool), (), mesh.grid, None) for mesh in meshes]

    def _own_tags(self) -> Iterable[str]:
        return ["mesh_change"] * (self.on != self.dst)

    def conduct(self, worlds_of: Callable[[CallName], Worlds]) -> Verdict:
        from sbpcheck.oracle.models.checkpoints import judge_checkpoint

        return judge_checkpoint(worlds_of(self.called), self.on, self.dst, self.seed)

    def simpler(self, rule: str) -> Iterator[Case]:
        yield from super().simpler(rule)
        yield from (replace(self, dst=mesh) for mesh in (_smaller(self.dst) if self.dst else ()))

    def _meshes(self) -> dict[str, dict[str, int] | None]:
        return {"src": _as_argument(self.on), "dst": _as_argument(self.dst) if self.dst else None}

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        yield self.id
        target = f"mesh {self.dst}" if self.dst else "one device"
        yield f"What {self.called} saves on mesh {self.on} must load exactly on {target}."


def parse_model(called: CallName, given: dict[str, str]) -> ModelCase:
    """From the `NAME=VALUE` parts of its id, without `data=` and `seed=`."""
    if given.keys() == {"mesh"}:
        return ModelCase(called, NamedMesh.parse(given["mesh"]))
    if given.keys() != {"src", "dst"}:
        raise InputError(
            "a model needs mesh=, and a checkpoint src= and dst=; write it like "
            "user/NAME/mesh=dp:2,tp:2"
        )
    dst = None if given["dst"].lower() == ONE_DEVICE else NamedMesh.parse(given["dst"])
    return CheckpointCase(called, NamedMesh.parse(given["src"]), dst=dst)


def _smaller(mesh: NamedMesh) -> Iterator[NamedMesh]:
    """What divides among some ranks also does among a divisor of them."""
    for axis, size in enumerate(mesh.shape):
        yield from (mesh.with_size(axis, n) for n in range(1, size) if not size % n)


def _as_argument(mesh: NamedMesh) -> dict[str, int]:
    return dict(zip(mesh.names, mesh.shape, strict=True))
