"""Backends on make-believe GPUs, as many as `CUDA_VISIBLE_DEVICES` names."""

import os
from dataclasses import replace

from unruly import Ranks, fail

from sbpcheck.backends import Gpus, Sim


class Cards(Ranks):
    """It starts "CUDA" when it counts its GPUs, and a rank forked after that cannot start."""

    devices = ("cpu", "cuda")
    started = False

    def version(self):
        return os.environ.get("CARDS_VERSION", "1.0")

    def gpus(self):
        self.started = True
        visible = filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        return Gpus([f"Card {number}" for number in visible], {"driver": "9.9"})

    def start(self):
        assert not self.started, "cannot re-initialise CUDA in a forked subprocess"
        super().start()
        if path := os.environ.get("CARDS_LOCATIONS"):
            with open(path, "a") as file:
                print(
                    self.world.size,
                    *self.world.ranks,
                    os.environ.get("NODE", "-"),
                    self.device(),
                    file=file,
                )

    def device(self):
        return f"cuda:{self.world.gpus[0]}" if self.world.gpus else "cpu"

    def read(self, tensor):
        return replace(tensor, devices=dict.fromkeys(tensor.shards, self.device()))


class AlwaysTheFirst(Cards):
    def device(self):
        return "cuda:0"


class OnTheHost(Cards):
    def device(self):
        return "cpu"


class Reticent(Cards):
    def read(self, tensor):
        return tensor


class BrokenDriver(Cards):
    def gpus(self):
        os.abort()


class AddingCards(Sim):
    devices, gpus = Cards.devices, Cards.gpus

    def read(self, tensor):
        held = super().read(tensor)
        return replace(
            held, devices={rank: f"cuda:{self.world.gpus[rank]}" for rank in held.shards}
        )


class DeafCards(AddingCards):
    def ops(self):
        return {**super().ops(), "cast": lambda x, to: fail()}
