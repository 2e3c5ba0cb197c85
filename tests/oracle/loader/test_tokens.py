"""Megatron's files, and the loader on them."""

import struct
import tracemalloc

import numpy as np
import pytest

from sbpcheck.oracle import InputError, TokenFile, TokenLoader, assemble
from sbpcheck.oracle.loader.files import write_tokens

SEQUENCES = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9], [10, 11]]


def write(folder, sequences=SEQUENCES, code=8, dtype="<u2", documents=None, end=b""):
    """From the format's description, and not through the product's own writer."""
    lengths, size = [len(each) for each in sequences], np.dtype(dtype).itemsize
    offsets = [size * sum(lengths[:n]) for n in range(len(lengths))]
    documents = documents or list(range(len(lengths) + 1))
    tables = f"<QBQQ{len(lengths)}i{len(lengths)}q{len(documents)}q"
    index = struct.pack(
        tables, 1, code, len(lengths), len(documents), *lengths, *offsets, *documents
    )
    (folder / "text.idx").write_bytes(b"MMIDIDX\0\0" + index + end)
    np.array([token for each in sequences for token in each], dtype).tofile(folder / "text.bin")
    return folder / "text"


def batches(*arguments, **options):
    return [shards[0].tolist() for shards in TokenLoader(*arguments, **options)]


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        *zip(range(1, 9), ["u1", "i1", "i2", "i4", "i8", "f4", "f8", "u2"], strict=True),
        (6, "f8"),
        (7, "f4"),
    ],
)
def test_every_dtype_code(tmp_path, code, dtype):
    file = TokenFile(write(tmp_path, code=code, dtype=dtype))
    assert file.dtype == np.dtype(dtype)
    assert [each.tolist() for each in file] == SEQUENCES


def test_the_writer_gives_the_same_bytes(tmp_path):
    write_tokens(tmp_path / "ours", [np.array(each) for each in SEQUENCES], np.dtype("u2"))
    write(tmp_path)
    for end in (".idx", ".bin"):
        assert (tmp_path / f"ours{end}").read_bytes() == (tmp_path / f"text{end}").read_bytes()


def test_documents_of_several_sequences_a_multimodal_index_and_a_files_own_name(tmp_path):
    prefix = write(tmp_path, documents=[0, 2, 5], end=bytes(5))
    assert [each.tolist() for each in TokenFile(f"{prefix}.bin")] == SEQUENCES


def test_samples_overlap_by_one_token_and_run_on_into_the_next_epoch(tmp_path):
    assert batches(write(tmp_path), 3, 5, 2) == [
        [[1, 2, 3, 4], [4, 5, 6, 7]],
        [[7, 8, 9, 10], [10, 11, 1, 2]],
    ]


@pytest.mark.parametrize(
    ("rounding", "firsts", "counts"),
    [("counts", [0, 3, 6], [3, 3, 3]), ("boundaries", [0, 3, 7], [3, 4, 3])],
)
def test_the_two_roundings_of_a_split(tmp_path, rounding, firsts, counts):
    prefix = write(tmp_path, [[n] for n in range(10)])
    for index, (first, count) in enumerate(zip(firsts, counts, strict=True)):
        split = {"split_sizes": (1, 1, 1), "split_index": index, "rounding": rounding}
        assert batches(prefix, count, 1, 1, **split) == [[[*range(first, first + count), first]]]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("mesh", "layout"), [(3, "S0"), ("2x2", "S1,S0"), ("2x2", "B,S0")])
def test_every_layout_and_a_resumed_loader_give_the_same_batches(tmp_path, shuffle, mesh, layout):
    arguments = (write(tmp_path), 4, 20, 4)
    loader = TokenLoader(*arguments, shuffle=shuffle, mesh=mesh, layout=layout, start=2)
    got = [assemble(shards, mesh, layout).tolist() for shards in loader]
    assert len(loader) == 3
    assert got == batches(*arguments, shuffle=shuffle)[2:]


def test_a_large_file_is_mapped_and_not_read(tmp_path):
    prefix = write(tmp_path, [[7]])
    tokens = 2**30
    (tmp_path / "text.idx").write_bytes(
        b"MMIDIDX\0\0" + struct.pack("<QBQQiq2q", 1, 8, 1, 2, tokens, 0, 0, 1)
    )
    with (tmp_path / "text.bin").open("r+b") as file:
        file.truncate(2 * tokens)
    tracemalloc.start()
    got = batches(prefix, 3, tokens // 3 + 1, 1, start=tokens // 3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert got == [[[0, 7, 0, 0]]]
    assert peak < 2**20


@pytest.mark.parametrize("end", [".idx", ".bin"])
def test_a_file_cut_at_any_byte_is_called_truncated(tmp_path, end):
    path = write(tmp_path).with_suffix(end)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"text{end} is truncated"):
            TokenFile(tmp_path / "text")


def test_no_changed_byte_of_an_index_gets_past_a_clear_error(tmp_path):
    path = write(tmp_path).with_suffix(".idx")
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            batches(tmp_path / "text", 3, 8, 2)
        except InputError:
            refused += 1
    assert refused == len(whole)


@pytest.mark.parametrize(
    ("end", "data", "words"),
    [
        (".idx", b"TNTIDX\0\0" + bytes(60), "is no Megatron index"),
        (".idx", b"MMIDIDX\0\0" + struct.pack("<QBQQ", 2, 8, 0, 0), "has version 2"),
        (".idx", b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 9, 0, 0), "unknown dtype code 9"),
        (".bin", bytes(100), "does not belong to"),
        (".bin", None, "there is no file"),
    ],
)
def test_foreign_files(tmp_path, end, data, words):
    path = write(tmp_path).with_suffix(end)
    path.unlink() if data is None else path.write_bytes(data)
    with pytest.raises(InputError, match=words):
        TokenFile(tmp_path / "text")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dtype": "i8"}, "i8 cannot hold the token 300"),
        ({"mesh": 2, "layout": "P"}, "cannot be laid out as P"),
        ({"start": 3}, "no step 3 to resume"),
        ({"split_sizes": (1, 0), "split_index": 1}, "no tokens"),
        ({"split_index": 1}, "no split 1"),
        ({"split_sizes": (0,)}, "not all 0"),
        ({"shuffle": True, "num_samples": 10**13}, "keeps the order of all samples"),
        ({"rounding": "up"}, "rounding 'up' is unknown"),
    ],
)
def test_bad_arguments(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        batches(write(tmp_path, [[1, 300]]), 2, batch_size=2, **{"num_samples": 4, **options})


def test_the_command(tmp_path, sbpcheck):
    options = ["--seq-length", 2, "--batch-size", 2, "--mesh", 2, "--layout", "S0", "--start", 1]
    assert sbpcheck("tokens", write(tmp_path), *options).stdout.splitlines() == [
        f"{tmp_path}/text: 11 tokens of uint16 in 5 sequences and 5 documents",
        *["step 1, rank 0:", "  5 6 7", "step 1, rank 1:", "  7 8 9"],
    ]
    assert (
        "add --num-samples"
        in sbpcheck("tokens", tmp_path / "text", *options, "--shuffle", 1).stderr
    )
    (tmp_path / "text.bin").write_bytes(b"")
    done = sbpcheck("tokens", tmp_path / "text")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_split_rounds_a_running_float_sum_as_megatron_does(tmp_path):
    prefix = write(tmp_path, [[n] for n in range(30)])
    for index, (first, count) in enumerate([(0, 27), (27, 2), (29, 1)]):
        split = {"split_sizes": (90, 5, 5), "split_index": index, "rounding": "boundaries"}
        assert batches(prefix, count, 1, 1, **split) == [[[*range(first, first + count), first]]]
