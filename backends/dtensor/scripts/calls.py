"""A sample of torch's op database as a script of torch alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from sbpcheck.backends.checking import Call
from sbpcheck.backends.dtensor.scripts import frame
from sbpcheck.backends.dtensor.scripts.tensors import ARRAYS, Tensors, operand
from sbpcheck.backends.dtensor.translation import to_torch
from sbpcheck.backends.scripts.forms import Form, forms, watchdog
from sbpcheck.backends.scripts.names import describe, distinct, distributed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.samples import arguments_of, tensor_names
from sbpcheck.backends.scripts.sides import in_its_pass
from sbpcheck.backends.scripts.source import Lines, attribute, paragraphs, targets
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import CallDemo

_DATABASES = "torch.testing._internal.common_methods_invocations"
_LITERALS = ["from math import inf, nan", "from torch import device"]


def call_scripts(
    call: Call, demo: CallDemo, compiler: str | None, timeout: float
) -> Iterator[Script]:
    """The database wraps some functions. Their public names come first, and may not do."""
    for function, form, gives_dtensors in product(
        _functions(call), forms([x.type for x in demo.fed]), (True, False)
    ):
        if form.reference == "same" and (gives_dtensors or form == Form()):
            yield _Writer(call, demo, function, form, gives_dtensors, compiler, timeout).script()


def _functions(call: Call) -> Iterator[str]:
    parts = call.signature.call.name.split(".")
    found = {
        ".".join([text, *own]): function
        for own in filter(None, (parts, parts[:-1]))
        for home, text in ((torch, "torch"), (torch.Tensor, "Tensor"))
        if callable(function := attribute(home, ".".join(own)))
    }
    exact = [text for text, function in found.items() if function is call.function]
    yield from exact[:1] or [*list(found)[:1], ""]


@dataclass(frozen=True)
class _Writer:
    call: Call
    demo: CallDemo
    function: str  # as in "torch.add" or "Tensor.add_"; or empty for the database's own
    form: Form
    gives_dtensors: bool
    compiler: str | None
    timeout: float

    @cached_property
    def _names(self) -> list[str]:
        packet = getattr(torch.ops.aten, self.function.rpartition(".")[2] or "?", None)
        overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
        declared = overloads[0]._schema.arguments if overloads else []
        return tensor_names(self.call.signature, [argument.name for argument in declared])

    @cached_property
    def _results(self) -> list[tuple[str, Any]]:
        """On one device, each with the way to it, as in `[0]` or `.values`."""
        tensors = [to_torch(np.array(x)) for x in self.demo.values]
        for n in self.demo.wanted:
            tensors[n] = tensors[n].requires_grad_().clone()
        found, _ = pytree.tree_flatten_with_path(
            self.call.arguments.apply(self.call.function, tensors)
        )
        numbers = (torch.Tensor, int, float, complex)
        return [(pytree.keystr(path), x) for path, x in found if isinstance(x, numbers)]

    def script(self) -> Script:
        demo, names, mesh = self.demo, self._names, self.demo.fed[0].type.mesh
        tensors, plain, sharded = (
            Tensors(self.form, demo.verdict, mesh.size),
            list[str](),
            list[str](),
        )
        is_changed = any(x.role == "argument" for x in demo.answers) or self._is_in_place
        for n, (name, x, fed) in enumerate(zip(names, demo.values, demo.fed, strict=True)):
            own = tensors.inputs(name, x, fed, "mesh", grad=n in demo.wanted, is_changed=is_changed)
            plain, sharded = plain + own[0], sharded + own[1]
        cotangents = self._cotangents()
        plain += [ARRAYS.assignment(name, x) for _, name, x in cotangents]
        body = paragraphs(
            frame.mesh_lines("mesh", mesh, mesh.size),
            [*plain, *sharded],
            [
                *self._side("expected", names, ""),
                *watchdog(demo.verdict, self.timeout),
                *self._side(
                    "actual", list(map(distributed, names)), ".full_tensor()" * self.gives_dtensors
                ),
                *frame.meeting(demo.verdict),
            ],
            [line for answer in demo.answers for line in self._compared(answer, tensors)],
        )
        database, entry, variant = self.call.settings["entry"]
        lookup = [f"op = next(op for op in {database} if op.full_name == {entry!r}).{variant}"]
        imports = [*_LITERALS, f"from {_DATABASES} import {database}"]
        title = self.function.removeprefix("torch.nn.functional.") or entry
        return Script(
            frame.on_ranks(mesh.size, body, lookup * (not self.function), imports),
            in_its_pass(title, demo.verdict, bool(demo.wanted)),
            [operand(name, x.type) for name, x in zip(names, demo.fed, strict=True)],
            frame.mesh_words(mesh),
            frame.setting(mesh.size),
            tensor=describe(demo.answers[0], names) if demo.verdict.subject else "",
            packages=["torch"],
        )

    @property
    def _is_in_place(self) -> bool:
        return bool(self.call.settings["entry"][2] == "inplace_variant")

    def _cotangents(self) -> list[tuple[str, str, Any]]:
        """For each result that has a gradient: the way to it, a variable and its value."""
        inexact = [
            (path, x)
            for path, x in self._results
            if (own := torch.as_tensor(x)).is_floating_point() or own.is_complex()
        ]
        pairs = [
            (path, cotangent)
            for (path, x), cotangent in zip(inexact, self.demo.cotangents, strict=False)
            if getattr(x, "requires_grad", False)
        ]
        names = distinct(["grad_output"] * len(pairs))
        return [(path, name, x) for (path, x), name in zip(pairs, names, strict=True)]

    def _side(self, name: str, tensors: list[str], whole: str) -> Lines:
        """The backward pass of `full_tensor` lays a gradient out as its tensor, with no partial."""
        first, *others = given = arguments_of(self.call, tensors)
        method = self.function.removeprefix("Tensor.")
        if self.compiler and name == "actual":
            callee = f"torch.{self.function}" if method != self.function else self.function or "op"
            lines = [
                f'{name} = torch.compile({callee}, backend="{self.compiler}")({", ".join(given)})'
            ]
        elif method != self.function:
            lines = [f"{name} = {first}.{method}({', '.join(others)})"]
        else:
            lines = [f"{name} = {self.function or 'op'}({', '.join(given)})"]
        if cotangents := self._cotangents():
            ends = [f"{name}{path}{whole}" for path, _, _ in cotangents]
            starts = [variable for _, variable, _ in cotangents]
            leaves = [tensors[n] for n in self.demo.wanted]
            end, start = (x[0] if len(x) == 1 else f"[{', '.join(x)}]" for x in (ends, starts))
            unused = ", materialize_grads=True" * (len(leaves) > 1 and self._has_unused)
            made = targets([self._gradient(name, n) for n in self.demo.wanted])
            lines.append(
                f"{made} = torch.autograd.grad({end}, [{', '.join(leaves)}], {start}{unused})"
            )
        return lines

    @cached_property
    def _has_unused(self) -> bool:
        tensors = [
            to_torch(np.array(x)).requires_grad_(n in self.demo.wanted)
            for n, x in enumerate(self.demo.values)
        ]
        results = pytree.tree_leaves(
            self.call.arguments.apply(self.call.function, [x.clone() for x in tensors])
        )
        total = [x.abs().sum() for x in results if getattr(x, "requires_grad", False)]
        leaves = [tensors[n] for n in self.demo.wanted]
        return any(x is None for x in torch.autograd.grad(total, leaves, allow_unused=True))

    def _gradient(self, side: str, position: int) -> str:
        return (
            f"{side}_{self._names[position]}_grad" if len(self.demo.wanted) > 1 else f"{side}_grad"
        )

    def _compared(self, answer: Answer, tensors: Tensors) -> Lines:
        is_dtensor = True
        if answer.role == "result":
            path, x = self._results[answer.number]
            actual, expected = f"actual{path}", f"expected{path}"
            is_dtensor = self.gives_dtensors and isinstance(x, torch.Tensor)
        elif answer.role == "argument":
            actual, expected = distributed(self._names[answer.number]), self._names[answer.number]
        elif self._cotangents():
            actual, expected = (
                self._gradient(side, answer.number) for side in ("actual", "expected")
            )
        else:
            return []
        if not is_dtensor:
            return [tensors.close(actual, expected, answer)]
        return tensors.compared(actual, expected, answer, "mesh")
