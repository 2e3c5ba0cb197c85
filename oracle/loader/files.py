"""Megatron's `PREFIX.idx` and `PREFIX.bin`."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import Array, DType

_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_HEADER = struct.Struct("<9sQBQQ")  # and the dtype's code, the sequences and the document indices
INTEGER_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
# Megatron-LM and OneFlow disagree on which of these is f32, so the size of the tokens decides.
_FLOAT_CODES = (6, 7)
_AGAIN = "copy or build the pair of files again"


class TokenFile(Sequence[Array]):
    """The sequences of a pair of files, each a read-only array on the mapped file.

    Raises `InputError` unless the two files are whole and belong together.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.prefix = _prefix(os.fspath(prefix))
        index_path, data_path = (Path(self.prefix + end) for end in (".idx", ".bin"))
        code, self.lengths, offsets, self.documents = _read_index(index_path)
        data = _mapped(data_path)
        self.dtype = _dtype(code, data.size, int(self.lengths.sum(dtype=np.int64)))
        self._starts, misaligned = np.divmod(offsets, self.dtype.itemsize)
        if (misaligned != 0).any() or (offsets < 0).any():
            raise InputError(f"{index_path} has an offset that is no token's; {_AGAIN}")
        ends = self._starts.astype(np.uint64) + self.lengths.astype(np.uint64)
        if (wanted := int(ends.max(initial=0)) * self.dtype.itemsize) != data.size:
            state = "is truncated" if data.size < wanted else f"does not belong to {index_path}"
            raise InputError(
                f"{data_path} {state}: it has {data.size:,} bytes, and the index "
                f"describes {wanted:,}; {_AGAIN}"
            )
        self._tokens = data.view(self.dtype)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, number: int) -> Array:  # type: ignore[override]
        start = int(self._starts[number])
        return self._tokens[start : start + int(self.lengths[number])]


def write_tokens(prefix: Path, sequences: Sequence[Array], dtype: DType) -> None:
    """Each sequence as a document of its own."""
    code = next(code for code, name in INTEGER_CODES.items() if np.dtype(name) == dtype)
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * dtype.itemsize
    header = _HEADER.pack(_MAGIC, _VERSION, code, len(lengths), len(lengths) + 1)
    tables = (lengths, offsets, np.arange(len(lengths) + 1, dtype="<i8"))
    Path(f"{prefix}.idx").write_bytes(header + b"".join(table.tobytes() for table in tables))
    stored = (np.asarray(sequence, INTEGER_CODES[code]).tobytes() for sequence in sequences)
    Path(f"{prefix}.bin").write_bytes(b"".join(stored))


def _prefix(text: str) -> str:
    """Either file's own name will do."""
    named = text.endswith((".idx", ".bin")) and not os.path.exists(text + ".idx")
    return text[:-4] if named else text


def _mapped(path: Path) -> Array:
    try:
        if not path.is_file():
            raise InputError(f"there is no file {path}; give the prefix of a .idx and a .bin file")
        return np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def _read_index(path: Path) -> tuple[int, Array, Array, Array]:
    """The dtype's code, and the lengths, byte offsets and document indices."""
    data = _mapped(path)
    if not _MAGIC.startswith(start := data[: len(_MAGIC)].tobytes()):
        raise InputError(
            f"{path} is no Megatron index: it starts with {start!r}, not {_MAGIC!r}; "
            "build it with Megatron-LM's mmap implementation"
        )
    if data.size < _HEADER.size:
        raise InputError(f"{path} is truncated: its {data.size} bytes hold no header; {_AGAIN}")
    _, version, code, count, documents = _HEADER.unpack(data[: _HEADER.size].tobytes())
    if version != _VERSION:
        raise InputError(f"{path} has version {version}; use an index of version {_VERSION}")
    if code not in (*INTEGER_CODES, *_FLOAT_CODES):
        raise InputError(f"{path} has the unknown dtype code {code}; use a code from 1 to 8")
    edges = [_HEADER.size + size for size in (0, 4 * count, 12 * count, 12 * count + 8 * documents)]
    # A multimodal index ends with one more byte for each sequence.
    if data.size not in (edges[-1], edges[-1] + count):
        state = "is truncated" if data.size < edges[-1] else "is too long"
        raise InputError(
            f"{path} {state}: it has {data.size:,} bytes, and its header describes "
            f"{edges[-1]:,}; {_AGAIN}"
        )
    lengths, offsets, firsts = (
        data[edges[n] : edges[n + 1]].view(name) for n, name in enumerate(("<i4", "<i8", "<i8"))
    )
    if (lengths < 0).any():
        raise InputError(f"{path} has a sequence of negative length; {_AGAIN}")
    if (firsts < 0).any() or (firsts > count).any() or (firsts[1:] < firsts[:-1]).any():
        raise InputError(f"{path} has document indices that are out of order or range; {_AGAIN}")
    return code, lengths, offsets, firsts


def _dtype(code: int, size: int, tokens: int) -> DType:
    return np.dtype(INTEGER_CODES.get(code) or ("<f4" if size <= 4 * tokens else "<f8"))
