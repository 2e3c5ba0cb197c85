"""The part of the adapter that writes scripts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.multiprocessing.spawn import start_processes

from sbpcheck.backends.checking import Checking
from sbpcheck.backends.dtensor.compiling import COMPILERS
from sbpcheck.backends.dtensor.devices import LOOPBACK
from sbpcheck.backends.dtensor.scripts import frame, tensors
from sbpcheck.backends.dtensor.scripts.calls import call_scripts
from sbpcheck.backends.dtensor.scripts.machinery import MachineryWriter
from sbpcheck.backends.dtensor.scripts.programs import program_scripts
from sbpcheck.backends.dtensor.scripts.training import training_script
from sbpcheck.backends.protocol import Backend, UnsupportedError
from sbpcheck.backends.scripts.checks import registered_script
from sbpcheck.backends.scripts.protocol import Operand, Script, Scripted, ops_of
from sbpcheck.backends.user_calls import find_call
from sbpcheck.oracle.calls.signature import LIBRARY
from sbpcheck.oracle.demos.descriptions import CallDemo, CheckDemo, Demo, ProgramDemo
from sbpcheck.oracle.tensors.tensor import TensorType

_TERMS = {"is split": "is sharded", "a cast": "a redistribution", "the cotangent": "grad_output"}


class TorchScripts(Backend[Any], Scripted):
    arrays, terms = tensors.ARRAYS, _TERMS

    @abstractmethod
    def _check_own_code(self, ops: Iterable[str]) -> None: ...

    def scripts(self, demo: Demo, timeout: float) -> Iterator[Script]:
        compiler = COMPILERS.get(self.world.mode)
        if isinstance(demo, CheckDemo) and demo.called.suite != LIBRARY:
            yield registered_script(self, demo)
            return
        self._check_own_code(ops_of(demo))
        if isinstance(demo, ProgramDemo):
            yield from program_scripts(demo, compiler, timeout)
        elif isinstance(demo, CallDemo):
            assert isinstance(self, Checking)
            yield from call_scripts(find_call(self, demo.called), demo, compiler, timeout)
        elif isinstance(demo, CheckDemo):
            from sbpcheck.backends.dtensor.scripts.library import library_scripts

            yield from library_scripts(demo, timeout)
        elif demo.training.native and compiler:
            raise UnsupportedError("the adapter runs PyTorch's machinery in eager mode only")
        elif demo.training.native:
            yield MachineryWriter(demo, timeout).script()
        else:
            yield training_script(demo, compiler, timeout)

    def operand(self, name: str, tensor: TensorType) -> Operand:
        return tensors.operand(name, tensor)

    def setting(self, size: int) -> str:
        return frame.setting(size)

    def script_environment(self) -> Mapping[str, str]:
        return {"GLOO_SOCKET_IFNAME": LOOPBACK}

    def forking_scripts(self) -> AbstractContextManager[object]:
        forking = partial(start_processes, start_method="fork")
        return mock.patch.object(torch.multiprocessing, "spawn", forking)
