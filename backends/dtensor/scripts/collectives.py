"""The ops of the suite `collective`, as the calls that `dtensor.collectives` makes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sbpcheck.backends.dtensor.scripts.tensors import ARRAYS, Tensors, in_memory
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripts.source import Lines, block, paragraphs
from sbpcheck.oracle.demos.descriptions import ProgramDemo
from sbpcheck.oracle.programs.graph import Step


def collectives_alone(demo: ProgramDemo, tensors: Tensors, watchdog: Lines) -> tuple[Lines, Lines]:
    """With no DTensor: the lines that make the calls, and those that compare the result."""
    (fed,), (rows,), size = demo.fed, demo.values, demo.graph.world_size

    copy = partial(in_memory, fed=fed)

    start = [
        "# Each rank has one row.",
        ARRAYS.assignment("rows", rows),
        f"buffer = {copy('rows[rank]')}",
    ]
    calls = [line for step in demo.graph.steps for line in collective_lines(step, size, copy)]
    compared = []
    for answer in demo.answers[:1]:
        compared += [ARRAYS.assignment("expected", np.asarray(answer.value))]
        compared += [tensors.close("buffer", "expected[rank]", answer)]
    return paragraphs(start, [*watchdog, *calls]), compared


def collective_lines(step: Step, world_size: int, copy: Callable[[str], str]) -> Lines:
    """They change `buffer`. `copy` gives the source of a copy with the same strides."""
    given = step.keywords
    groups = [list(members) for members in given["groups"]]
    if step.op == "new_group":
        if "called" in given:
            raise UnsupportedError("torch.distributed names its groups itself")
        via = f", backend={given['via']!r}" if "via" in given else ""
        return [f"dist.new_group({each[0] if 'bare' in given else each}{via})" for each in groups]

    def member(name: str) -> str:
        return f"members[{given[name]}]" if len(groups) > 1 else str(groups[0][given[name]])

    by, own = f"dist.ReduceOp.{given.get('by', '').upper()}", "dist.get_rank(group)"
    if step.op == "all_reduce":
        lines = [f"dist.all_reduce(buffer, {by}, group)"]
    elif step.op == "all_gather":
        lines = [f"dist.all_gather(list(buffer), {copy(f'buffer[{own}]')}, group)"]
    elif step.op == "reduce_scatter":
        slot = f"buffer.narrow(0, {own}, 1)"
        lines = [f"dist.reduce_scatter_tensor({slot}, {copy('buffer')}, {by}, group)"]
    elif step.op == "all_to_all":
        lines = [f"dist.all_to_all_single(buffer, {copy('buffer')}, group=group)"]
    elif step.op == "broadcast":
        lines = [f"dist.broadcast(buffer, {member('root')}, group)"]
    elif step.op == "reduce":
        sent = f"sent = buffer if rank == {member('root')} else {copy('buffer')}"
        lines = [sent, f"dist.reduce(sent, {member('root')}, {by}, group)"]
    else:
        lines = block(
            f"if rank == {member('root')}", [f"dist.send(buffer, {member('peer')}, group)"]
        )
        lines += block(
            f"if rank == {member('peer')}", [f"dist.recv(buffer, {member('root')}, group)"]
        )

    if len(groups) > 1:
        inside = ["group = dist.new_group(members)", *block("if rank in members", lines)]
        return block(f"for members in {groups}", inside)
    on_all = len(groups[0]) == world_size
    return [
        f"group = dist.new_group({groups[0]})",
        *(lines if on_all else block(f"if rank in {groups[0]}", lines)),
    ]
