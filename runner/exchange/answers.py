"""Reading what a runtime has left in a case's folder. It may be anything."""

import math
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sbpcheck.exchange import formats
from sbpcheck.oracle import InputError, Layout, Mesh, TensorType
from sbpcheck.oracle.judge.claims import Claim, Claims
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.programs.portable import Output, outputs_of
from sbpcheck.oracle.tensors.dtypes import DTYPES, parse_dtype
from sbpcheck.oracle.tensors.tensor import parse_shape
from sbpcheck.ranks.exceptions import first_line
from sbpcheck.ranks.outcome import message_pattern
from sbpcheck.reports.files import decode_json, read_text

_OUTPUT = re.compile(r"out\.(.*)\.safetensors")
_LONGEST_STATUS = 2**20  # bytes
_LONGEST_HEADER = 2**20
_STATUSES = {"unsupported": Status.UNSUPPORTED, "error": Status.ERROR}


class BadAnswerError(Exception):
    """An answer that breaks the format. `symptom` is the same for all that break it alike."""

    def __init__(self, file: str, cause: str, symptom: str) -> None:
        super().__init__(f"{file} {cause}")
        self.verdict = Verdict(Status.ADAPTER_ERROR, first_line(self), symptom=symptom)


@dataclass(frozen=True)
class Raised:
    verdict: Verdict
    step: int | None


def has_answer(folder: Path) -> bool:
    return folder.is_dir() and not folder.is_symlink() and any(_answer_files(folder))


def _answer_files(folder: Path) -> Iterator[str]:
    names = (path.name for path in folder.iterdir())
    return (name for name in names if name == formats.STATUS or _OUTPUT.fullmatch(name))


def read_answer(folder: Path, graph: Graph) -> Raised | dict[str, Claims] | None:
    """By name, what the ranks say of each tensor; or None if there is no answer yet."""
    if folder.is_symlink():
        raise BadAnswerError(folder.name, "is a link; make it a folder", "a link")
    try:
        names = sorted(_answer_files(folder)) if folder.exists() else []
        if formats.STATUS not in names:
            return _Outputs(folder, graph).read(names) if names else None
        if len(names) > 1:
            cause = f"stands beside {names[0]}; remove one of the two"
            raise BadAnswerError(_label(folder / formats.STATUS), cause, "two answers")
        return _read_status(folder / formats.STATUS)
    except OSError as error:
        file = _label(Path(error.filename)) if error.filename else folder.name
        raise BadAnswerError(file, f"cannot be read: {error.strerror}", "unreadable") from None


def _label(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _size(path: Path) -> int:
    """Reading a link could leave the folder, and reading a pipe may never end."""
    found = path.lstat()
    if not stat.S_ISREG(found.st_mode):
        raise BadAnswerError(_label(path), "is a link or no plain file", "no plain file")
    return found.st_size


def _read_status(path: Path) -> Raised:
    if _size(path) > _LONGEST_STATUS:
        raise BadAnswerError(_label(path), f"has over {_LONGEST_STATUS:,} bytes", "bad status")
    cure = 'write it like {"status": "unsupported", "reason": "no bf16"}'
    try:
        said = decode_json(Path(), read_text(path), formats.Outcome, None, cure)
    except InputError as error:
        cause = str(error).partition(": ")[2]
        raise BadAnswerError(_label(path), f"is no status: {cause}", "bad status") from None
    if not (status := _STATUSES.get(said.status.strip().lower())):
        cause = f"has the status {said.status[:40]!r}; use {' or '.join(_STATUSES)}"
        raise BadAnswerError(_label(path), cause, "bad status")
    reason = first_line(said.reason or "") or "the runtime gives no reason"
    more = [*map(first_line, (said.reason or "").strip().splitlines()[1:5]), f"in {_label(path)}"]
    details = tuple(more) if status == Status.ERROR else ()
    return Raised(Verdict(status, reason, details, message_pattern(reason)), said.step)


class _Outputs:
    def __init__(self, folder: Path, graph: Graph) -> None:
        self._folder, self._size = folder, graph.world_size
        self._known = {output.name: output for output in outputs_of(graph)}

    def read(self, files: list[str]) -> dict[str, Claims]:
        ranks = {formats.output_file(rank): rank for rank in range(self._size)}
        for name in (name for name in files if name not in ranks):
            cause = f"is of no rank of this case, which has the ranks 0 to {self._size - 1}"
            raise BadAnswerError(_label(self._folder / name), cause, "no such rank")
        answered: dict[str, Claims] = {}
        for name in files:
            for tensor, claim in self._claims(self._folder / name, ranks[name]).items():
                answered.setdefault(tensor, {})[ranks[name]] = claim
        for output in (x for x in self._known.values() if x.is_required or x.name in answered):
            for rank in sorted(set(output.type.mesh.ranks) - answered.get(output.name, {}).keys()):
                path = self._folder / formats.output_file(rank)
                if path.name not in files:
                    raise BadAnswerError(_label(path), "is missing", "a missing rank")
                raise BadAnswerError(_label(path), f"lacks {output.name}", "a missing tensor")
        return answered

    def _claims(self, path: Path, rank: int) -> dict[str, Claim]:
        size, label = _size(path), _label(path)
        with path.open("rb", buffering=0) as start:
            header = int.from_bytes(start.read(8), "little")
        if size >= 8 and header > _LONGEST_HEADER:
            cause = f"has {size:,} bytes, and claims a header of {header:,}"
            raise BadAnswerError(label, cause, "no safetensors")
        try:
            with safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
                types = file.metadata() or {}
                return {name: self._claim(label, file, name, types, rank) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            cause = f"is cut off, or is no safetensors file: {error}"
            raise BadAnswerError(label, cause, "no safetensors") from None

    def _claim(
        self, label: str, file: Any, name: str, types: Mapping[str, str], rank: int
    ) -> Claim:
        if not (output := self._known.get(name)):
            wanted = ", ".join(x.name for x in self._known.values() if x.is_required)
            cause = f"has the unknown name {name[:40]!r}; the outputs are {wanted}"
            raise BadAnswerError(label, cause, "an unknown name")
        if rank not in output.type.mesh.ranks:
            cause = f"has {name}, whose mesh does not have rank {rank}"
            raise BadAnswerError(label, cause, "off the mesh")
        claimed, header = _claimed_type(label, output, types), file.get_slice(name)
        if (stored := header.get_dtype().lower()) not in DTYPES:
            cause = f"has {name} as {header.get_dtype()}; use one of {', '.join(DTYPES)}"
            raise BadAnswerError(label, cause, "an unknown dtype")
        dtype, shape = parse_dtype(stored), tuple(header.get_shape())
        try:
            if math.prod(shape) <= output.type.size:
                return Claim(claimed, _as_numbers(file.get_tensor(name)))
            # The judge needs no more than its shape to know that it is wrong.
            return Claim(claimed, np.broadcast_to(np.zeros((), dtype), shape))
        except (ValueError, OverflowError):
            cause = f"gives {name} a shape that no array can have"
            raise BadAnswerError(label, cause, "an impossible shape") from None


def _as_numbers(shard: Any) -> Any:
    """In C, every byte but 0 is true."""
    return shard.view(np.uint8).astype(bool) if shard.dtype == bool else shard


def _claimed_type(label: str, output: Output, types: Mapping[str, str]) -> TensorType:
    if output.name not in types:
        cause = f"has no type for {output.name} in its metadata; {_type_example(output)}"
        raise BadAnswerError(label, cause, "no type")
    text = types[output.name]
    try:
        return _parse_type(text, output.type.mesh)
    except ValueError as error:
        why = f" ({error.cause})" if isinstance(error, InputError) else ""
        cause = f"claims the type {text[:60]!r} for {output.name}{why}; {_type_example(output)}"
        raise BadAnswerError(label, cause, "a bad type") from None


@lru_cache(maxsize=16)  # Every rank of a case claims the same.
def _parse_type(text: str, mesh: Mesh) -> TensorType:
    dtype, shape, layout = (part.strip() for part in text.split(":"))
    bare = TensorType(parse_dtype(dtype), parse_shape(shape), mesh, None)
    return bare.laid_out(Layout.parse(layout))


def _type_example(output: Output) -> str:
    layout = output.type.layout or Layout.broadcast(output.type.mesh)
    return f'write it like "{output.name}": "{replace(output.type, layout=layout)}"'
