"""The adapter of `sim`. Its native tensor is `Sharded` itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sbpcheck.backends.protocol import Backend, Program
from sbpcheck.backends.sim import benchmarking, engine
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.loader.batches import Samples
from sbpcheck.oracle.loader.files import TokenFile
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.ops.registry import OPS, interpret
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.programs.setups import SETUPS
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import Sharded
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Engine, Loop
from sbpcheck.oracle.training.progress import Trainer


class Sim(Backend[Sharded]):
    name = "sim"
    runs_side_by_side = survives_errors = True
    conventions = Conventions(
        large_index={"*": "refuse", "gather": "zero", "gather_along": "clamp"},
        negative_index={"*": "wrap", "nll": "refuse", "cross_entropy": "refuse"},
        start="clamp",
        layout_invariant_rng=True,
        token_split="boundaries",
    )
    strided_splits = True
    setups = tuple(SETUPS)  # It has no state that they could change.
    _loop: type[Loop[Sharded]] = Loop

    def __init__(self) -> None:
        self._network = Network()
        self._recorder = TapeEngine[Sharded](lambda *call, **named: self.apply(*call, **named))
        # The seed and the number of draws since, of the global stream and of the generator's.
        self._streams = {False: (0, 0), True: (1, 0)}

    def version(self) -> str:
        return version("sbpcheck")

    def place(self, tensor: Sharded) -> Sharded:
        return tensor

    def read(self, tensor: Sharded) -> Sharded:
        return tensor

    def ops(self) -> Mapping[str, Callable[..., Sharded]]:
        return {name: partial(self._step, name) for name in OPS}

    def seed(self, seed: int, generator: bool) -> None:
        self._streams[generator] = (seed, 0)

    def backward(
        self,
        program: Program[Sharded],
        inputs: Sequence[Sharded],
        wanted: Sequence[int],
        cotangent: Sharded,
    ) -> tuple[list[Sharded], list[Sharded]]:
        return self._recorder.backward(program, inputs, wanted, cotangent)

    def raw_collective(self, tensor: Sharded, kind: str, axis: int) -> Callable[[], object]:
        return benchmarking.raw_collective(self._network, tensor, kind, axis)

    def bytes_sent(self) -> tuple[int, str] | None:
        return self._network.bytes_sent.total(), "counted by sim's network, message by message"

    def apply(self, op: str, *operands: Sharded, **arguments: Any) -> Any:
        """Every op goes through here, and then each primitive that it or its gradient is made of.

        Override it to plant a fault.
        """
        run_primitive = partial(engine.run, self.split_rule, self._network)
        return interpret(self.apply, run_primitive, op, *operands, **arguments)

    def detach(self, tensor: Sharded) -> Sharded:
        return tensor

    def trainer(
        self,
        training: Training,
        engine: Engine[Sharded],
        variables: Mapping[str, Sharded],
        one: Sharded,
    ) -> Trainer[Sharded]:
        """The loop is its own machinery too. That is handed whole parameters, and splits them."""
        laid_out = {
            x.name: self.apply(
                "cast", variables[x.name], to=training.graph.values[x.number].type.layout
            )
            for x in training.variables
        }
        return self._loop(training, engine, laid_out, one)

    def token_batches(self, prefix: Path, loading: Loading) -> Iterator[Sharded]:
        """Each rank reads its own part of a batch, and no more."""
        samples = Samples(TokenFile(prefix), loading, self.conventions.token_split or "boundaries")
        held = regions(loading.batch, self.split_rule)
        for step in range(loading.start, loading.steps):
            shards = {
                rank: samples.read(step, held[rank]) for rank in self._network.served([*held])
            }
            yield Sharded(loading.batch, shards)

    def _step(self, name: str, *operands: Sharded, **arguments: Any) -> Any:
        op = OPS[name]
        if op.conventions:
            arguments |= op.conventions(
                self.conventions, self.split_rule, *(x.type for x in operands)
            )
        if op.drawn is not None:
            generator = bool(arguments.get("generator"))
            seed, calls = self._streams[generator]
            self._streams[generator] = (seed, calls + 1)
            arguments["key"] = f"{seed}/{calls}"
        result = self._recorder.apply(name, *operands, **arguments)
        return self._overwrite(operands[0], result) if arguments.get("inplace") else result

    def _overwrite(self, target: Sharded, result: Sharded) -> Sharded:
        fitted = self.apply("cast", result, to=target.type.layout)
        for rank, shard in target.shards.items():
            shard[...] = fitted.shards[rank]
        return target
