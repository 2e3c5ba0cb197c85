"""The part of the adapter that runs models."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from sbpcheck.backends.dtensor.compiling import COMPILERS
from sbpcheck.backends.dtensor.devices import repeatable_kernels
from sbpcheck.backends.dtensor.models.batches import split_batch
from sbpcheck.backends.dtensor.models.building import Workshop
from sbpcheck.backends.dtensor.models.training import train
from sbpcheck.backends.models import ModelCall, ModelChecking
from sbpcheck.backends.protocol import Backend, UnsupportedError
from sbpcheck.oracle.calls.signature import LIBRARY, CallName, Signature
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.tasks import Answer, Build, Count, Hold, Task, Train


class TorchModels(Backend[Any], ModelChecking):
    _device: torch.device

    def check_batch(self, call: ModelCall, mesh: NamedMesh) -> None:
        split_batch(call.batch, mesh.data_size(call.data_axes), exactly=True)

    def library_types(self) -> list[str]:
        from sbpcheck.backends.dtensor.transformers_suite import models

        return models.model_types()

    def library_model(self, name: str) -> ModelCall:
        from sbpcheck.backends.dtensor.transformers_suite import models

        signature, build = Signature(CallName(LIBRARY, name)), partial(models.build, name)
        return ModelCall(signature, build, models.parallelize, models.batch(), models.loss)

    def perform(self, call: ModelCall, task: Task) -> Answer:
        if self.world.mode in COMPILERS:
            raise UnsupportedError("a model runs as it is written; compile it in parallelize")
        workshop = Workshop(call, self.world, self._device)
        kernels = repeatable_kernels(self.world) if self.world.size == 1 else nullcontext()
        with kernels, torch.inference_mode(False), torch.enable_grad():  # whatever the caller set
            if isinstance(task, Count):
                return workshop.count()
            if isinstance(task, Build):
                return workshop.describe(task.seed)
            if isinstance(task, Train):
                return train(workshop, task)
            if isinstance(task, Hold) and call.loss:
                return workshop.model(task.start, task.mesh, task.seed).held()
            from sbpcheck.backends.dtensor.models import saving  # Its imports are slow.

            return saving.hold(workshop, task) if isinstance(task, Hold) else saving.read(task)
