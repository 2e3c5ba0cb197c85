"""Which process starts each rank, and on which GPU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError

DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class DeviceRequest:
    """What `--device` and `--share-gpus` ask for."""

    kind: str = "cpu"
    gpus: tuple[int, ...] = ()  # none named: all that are visible
    shared: bool = False

    @staticmethod
    def parse(text: str, shared: bool = False) -> "DeviceRequest":
        kind, colon, numbers = "".join(text.lower().split()).partition(":")
        if kind not in DEVICES or (kind == "cpu" and colon):
            raise InputError(
                f"unknown device {text!r}; use cpu or cuda, or name GPUs as in cuda:1,3"
            )
        if colon and not re.fullmatch("[0-9]{1,4}(,[0-9]{1,4})*", numbers):
            raise InputError(f"{text!r} names no GPUs; write it like cuda:1 or cuda:1,3")
        gpus = tuple(map(int, numbers.split(","))) if colon else ()
        if len(set(gpus)) < len(gpus):
            raise InputError(f"{text!r} names a GPU twice; name each once, and add --share-gpus")
        if shared and kind != "cuda":
            raise InputError("--share-gpus is for GPUs; add --device cuda, or drop it")
        return DeviceRequest(kind, gpus, shared)


@dataclass(frozen=True)
class Slot:
    """A process that can start ranks: the runner, or another one that torchrun started."""

    host: str
    gpus: int  # how many it sees
    # Under torchrun: the rank of its host's first process, and its own place on that host.
    node: int = 0
    local_rank: int | None = None


@dataclass(frozen=True)
class RankLocation:
    slot: int
    gpu: int | None


def rank_locations(slots: Sequence[Slot], device: DeviceRequest) -> list[RankLocation]:
    """In the order in which ranks take them. Hosts take turns, so small meshes span them."""
    order = sorted(range(len(slots)), key=lambda n: (slots[n].local_rank or 0, slots[n].node))
    return [RankLocation(n, gpu) for n in order for gpu in _gpus_of(slots[n], device)]


def locate_ranks(
    size: int, available: Sequence[RankLocation], device: DeviceRequest
) -> list[RankLocation]:
    """The location of each rank of a world."""
    if device.kind == "cuda" and size > len(available) and not device.shared:
        count = len(available)
        raise CannotRunError(
            f"it needs more GPUs than the {count} of this run; "
            f"leave such cases out with --max-ranks {count}, or add --share-gpus"
        )
    return [available[rank % len(available)] for rank in range(size)]


def _gpus_of(slot: Slot, device: DeviceRequest) -> Sequence[int | None]:
    if device.kind == "cpu":
        return [None]
    gpus = device.gpus or tuple(range(slot.gpus))
    if not slot.gpus or max(gpus) >= slot.gpus:
        lacking = f"no cuda:{max(gpus)}" if slot.gpus else "no GPU"
        raise CannotRunError(
            f"{slot.host} has {lacking}: it sees {slot.gpus}, numbered from 0 after "
            "CUDA_VISIBLE_DEVICES; check that variable and the driver"
        )
    if slot.local_rank is None:
        return gpus
    if slot.local_rank >= len(gpus) and not device.shared:
        raise CannotRunError(
            f"{slot.host} has more processes than its {len(gpus)} GPUs; "
            f"use --nproc-per-node {len(gpus)}, or add --share-gpus"
        )
    return [gpus[slot.local_rank % len(gpus)]]
