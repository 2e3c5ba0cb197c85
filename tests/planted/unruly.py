"""Backends that raise, hang, die or break the protocol, as `--backend unruly:NAME`."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from sbpcheck.backends import Backend, Sample, Sim, UnsupportedError
from sbpcheck.oracle import Layout, Sharded


def hang():
    time.sleep(3600)


def fail():
    raise RuntimeError("planted \x1b[2J[bold]")


def refuse():
    raise UnsupportedError("no")


def abort():
    print("last words\n*** Check failure stack trace: ***", file=sys.stderr)
    print("    @     0x7f3a1c2e4d10  google::LogMessage::Fail()\n" * 20, file=sys.stderr)
    os.abort()


def fail_then_hang():
    if (raised := Path(os.environ["UNRULY_RAISED"])).exists():
        hang()
    raised.touch()
    fail()


def nothing():
    pass


# By name, what rank 1 does in a cast and what the others do.
ACTS = {
    "pass": (nothing, nothing),
    "all raise": (fail, fail),
    "all refuse": (refuse, refuse),
    "one raises, the rest refuse": (fail, refuse),
    "one raises": (fail, nothing),
    "one refuses": (refuse, nothing),
    "one raises, the rest block": (fail, hang),
    "one hangs": (hang, nothing),
    "one aborts": (abort, hang),
    "one is killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), fail),
    "one exits": (lambda: sys.exit(7), nothing),
    "the host is killed": (lambda: (os.kill(os.getppid(), signal.SIGKILL), os._exit(1)), nothing),
    "one aborts, the rest finish": (abort, nothing),
    "one hangs until mended": (
        lambda: os.path.exists(os.environ["UNRULY_MENDED"]) or hang(),
        nothing,
    ),
    "one is slow to refuse": (lambda: (time.sleep(1.5), refuse()), refuse),
    "one raises, then hangs": (fail_then_hang, nothing),
}


def act(name, mesh=3):
    """The id of a case in which `Ranks` does that. The tensor's length tells it what to do."""
    return f"cast/{mesh}/f32:{list(ACTS).index(name) + 1}:B/to=B"


class Ranks(Backend):
    """A process for each rank, with casts that change nothing."""

    name = "ranks"
    process_per_rank = True

    def start(self):
        if path := os.environ.get("UNRULY_PIDS"):
            with open(path, "a") as file:
                print(os.getpid(), file=file)

    def place(self, tensor):
        return tensor

    def read(self, tensor):
        return tensor

    def ops(self):
        return {"cast": self.cast}

    def cast(self, x, to):
        if x.shards:
            one, rest = list(ACTS.values())[x.type.shape[0] - 1]
            (one if self.world.ranks == (1,) else rest)()
        return x


class Disagreeing(Ranks):
    def ops(self):
        return {"gather": self.gather}

    def gather(self, x, indices, axis):
        layout = Layout.parse("P" if self.world.ranks == (1,) else "B")
        return Sharded(replace(x.type, layout=layout), x.shards)


class OnlyCasts(Sim):
    def ops(self):
        return {"cast": super().ops()["cast"]}


class HasNoOps(Sim):
    def ops(self):
        return {}


class TooFewDevices(Sim):
    def start(self):
        if self.world.size > 2:
            raise RuntimeError("only 2 devices")


class ReadsArrays(Sim):
    def read(self, tensor):
        return list(tensor.shards.values())


class ReadsLists(Sim):
    def read(self, tensor):
        return Sharded(tensor.type, {r: shard.tolist() for r, shard in tensor.shards.items()})


class MissesARank(Sim):
    def read(self, tensor):
        return Sharded(tensor.type, {0: tensor.shards[0]})


class ReadsNoType(Sim):
    def read(self, tensor):
        return Sharded(replace(tensor.type, layout="Q"), tensor.shards)


class ReturnsNothing(Sim):
    def ops(self):
        return {"cast": lambda x, to: None}


class ReturnsOneOutput(Sim):
    def forward(self, program, inputs):
        return program(inputs)[0]


class UnknownRule(Sim):
    split_rule = "ragged"


class DiesOnLoad(Sim):
    def __init__(self):
        abort()


class RaisesOnLoad(Sim):
    def __init__(self):
        fail()


class BadRefusal(Sim):
    def apply(self, *_, **__):
        fail()

    def refusal(self, error):
        return error.code


class RaisesNoUnicode(Sim):
    def apply(self, *_, **__):
        raise RuntimeError("no file \udcff")


class HangsOnLoad(Ranks):
    def __init__(self):
        self.start()
        hang()


class OneMode(Sim):
    modes = "eager"


class UnknownDefaultMode(Sim):
    default_modes = ("jit",)


class RaisesAtLength(Sim):
    def apply(self, *_, **__):
        raise RuntimeError("it failed:\n\nthe cause\n" + "more\n" * 100)


class Slow(Sim):
    """An op takes a second for each element."""

    def forward(self, program, inputs):
        time.sleep(inputs[0].type.size)
        return program(inputs)


class Sampled(Sim):
    modes = default_modes = ("eager", "slow")
    sampled_modes = MappingProxyType({"slow": Sample(4, ("subgroup",))})

    def ops(self):
        lacking = "broadcast" if self.world.mode == "slow" else ""
        return {name: call for name, call in super().ops().items() if name != lacking}


class AllModesSampled(Sim):
    sampled_modes = MappingProxyType({"eager": Sample(4)})


class SampledByNumber(Sampled):
    sampled_modes = MappingProxyType({"slow": 4})


class ReturnsAnArray(Sim):
    def read(self, tensor):
        return Sharded(tensor.type, tensor.shards)

    def ops(self):
        return {"cast": lambda x, to: x.shards[0]}


class PlacesNothing(Sim):
    def place(self, tensor):
        pass


class ListsItsOps(Sim):
    def ops(self):
        return ["cast"]


class NamesItsOps(Sim):
    def ops(self):
        return {"cast": "redistribute"}


class LooksUpNoRank(Sim):
    def read(self, tensor):
        return Sharded(tensor.type, {rank: tensor.shards[rank + 1] for rank in tensor.shards})


class Misspelt(Sim):
    def ops(self):
        return {"cast": lambda x, to: redistribute(x, to)}  # noqa: F821


class Launched(Ranks):
    """A shell stands for mpiexec."""

    def launcher(self, size):
        script = f'for n in $(seq {size}); do UNRULY_LAUNCHED=1 "$@" & done; wait'
        return [os.environ.get("UNRULY_LAUNCHER", "sh"), "-c", script, "sh"]

    def start(self):
        assert os.environ["UNRULY_LAUNCHED"]
        super().start()


class Hardy(Ranks):
    runs_side_by_side = survives_errors = True


class ChildOfHardy(Hardy):
    pass


class HardyButForThis(Ranks):
    survives_errors = True

    def spoils_ranks(self, error):
        return "planted" in str(error)


class TellsItsImports(Ranks):
    def start(self):
        super().start()
        self.had_ml_dtypes = "ml_dtypes" in sys.modules

    def cast(self, x, to):
        raise UnsupportedError(f"had ml_dtypes: {self.had_ml_dtypes}")


class ImportsLate(Ranks):
    """It imports two modules in each case, and says that one of them is safe before a fork."""

    safe_imports = ("colorsys",)

    def cast(self, x, to):
        had = [name for name in ("colorsys", "tabnanny") if name in sys.modules]
        __import__("colorsys"), __import__("tabnanny")
        raise UnsupportedError(f"had {had}")
