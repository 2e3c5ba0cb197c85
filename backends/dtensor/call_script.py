"""A script that makes one call of torch's op database, on plain tensors and on DTensors."""

from collections.abc import Sequence
from functools import reduce
from string import Template

import torch

from sbpcheck.backends.call_source import arguments_source, trials_source
from sbpcheck.backends.checking import Attempt, Call
from sbpcheck.backends.dtensor.translation import to_placements
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.transcription import array_literal
from sbpcheck.oracle.calls.one_device import Inputs
from sbpcheck.oracle.tensors.dtypes import Array

_SCRIPT = Template("""\
import tempfile
from datetime import timedelta
from math import inf, nan

import torch
import torch.distributed as dist
from torch import device
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._pytree import tree_leaves
$lookup
PLACEMENTS = $placements
WANTED = $wanted  # the tensors whose gradients are compared
# Each has the whole tensors, each rank's shard of the partial ones, and the cotangents.
TRIALS = [
$trials
]


def call(x):
    return $call


def run(tensors, cotangents, lay_out):
    leaves = [tensors[n].requires_grad_() for n in WANTED]
    results = tree_leaves(call(tensors))
    yield from (whole(y) for y in [*results, *tensors])
    inexact = [y for y in map(torch.as_tensor, filter(is_number, results)) if is_inexact(y)]
    if pairs := [(y, lay_out(c, y)) for y, c in zip(inexact, cotangents) if y.requires_grad]:
        ends, starts = zip(*pairs)
        yield from map(whole, torch.autograd.grad(ends, leaves, starts, allow_unused=True))


def is_number(y):
    return isinstance(y, torch.Tensor | int | float | complex)


def is_inexact(y):
    return y.is_floating_point() or y.is_complex()


def whole(y):
    if not isinstance(y, DTensor):
        return y.detach().clone() if torch.is_tensor(y) else y
    full = y.detach().full_tensor()
    assert full.shape == y.shape, f"it claims the shape {y.shape}, and holds {full.shape}"
    return full


def like(cotangent, y):
    if not isinstance(y, DTensor):
        return cotangent
    placements = [p if type(p) is Shard else Replicate() for p in y.placements]
    return distribute_tensor(cotangent, y.device_mesh, placements)


def main(rank, folder):
    store, patience = f"file://{folder}/store", timedelta(seconds=30)
    dist.init_process_group("gloo", store, patience, world_size=$size, rank=rank)
    mesh = DeviceMesh("cpu", $mesh)
    for tensors, summands, cotangents in TRIALS:
        sharded = [
            DTensor.from_local(own[rank], mesh, placements, shape=x.shape, stride=x.stride())
            if own
            else distribute_tensor(x.clone(), mesh, placements)
            for x, own, placements in zip(tensors, summands, PLACEMENTS)
        ]
        expected = list(run(tensors, cotangents, lambda cotangent, y: cotangent))
        for actual, right in zip(run(sharded, cotangents, like), expected):
            torch.testing.assert_close(actual, right, rtol=1e-3, atol=1e-4, equal_nan=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), $size, start_method="fork")
""")
_LOOKUP = """\
from torch.testing._internal.common_methods_invocations import $database

OP = next(op for op in $database if op.full_name == $name)"""


def write(
    call: Call, attempts: Sequence[Attempt], wholes: Sequence[Inputs], wanted: Sequence[int]
) -> str:
    types = [x.type for x in attempts[0].inputs]
    mesh, (function, lookup) = types[0].mesh, _function(call)
    if any(x.known_layout.is_strided() for x in types):
        raise UnsupportedError("the script has no strided shards")
    placements = [list(to_placements(x.known_layout, mesh, x.shape)) for x in types]
    return _SCRIPT.substitute(
        lookup=lookup,
        placements=repr(placements).replace("Partial(sum)", "Partial()"),
        wanted=list(wanted),
        trials=trials_source(attempts, wholes, bool(wanted), _tensor),
        call=f"{function}({arguments_source(call)})",
        size=mesh.size,
        mesh=torch.tensor(mesh.ranks).reshape(mesh.shape).tolist(),
    )


def _function(call: Call) -> tuple[str, str]:
    """Its public name; or if the database wraps it, its entry and the lines that find that."""
    name = call.signature.call.name
    for parts in (name.split("."), name.split(".")[:-1]):
        for home, text in ((torch, "torch"), (torch.Tensor, "torch.Tensor")):
            if reduce(lambda x, part: getattr(x, part, None), parts, home) is call.function:  # type: ignore[arg-type, return-value]
                return ".".join([text, *parts]), ""
    database, entry, attribute = call.settings["entry"]
    return f"OP.{attribute}", Template(_LOOKUP).substitute(database=database, name=repr(entry))


def _tensor(x: Array) -> str:
    if x.dtype.kind == "c":
        return f"torch.complex({_tensor(x.real)}, {_tensor(x.imag)})"
    made = f"tensor({array_literal(x)}" if x.size else f"empty({x.shape}"
    return f"torch.{made}{f', dtype=torch.{x.dtype.name}' * (x.dtype.name != 'float32')})"
