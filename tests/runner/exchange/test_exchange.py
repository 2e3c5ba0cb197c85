"""Exporting cases, and judging the files with which they are answered."""

import json
import os
import shutil

import cases_schema
import conditional
import numpy as np
import pytest
from answering import answer_all, cases_in
from folders import SAMPLES
from in_process import verdict
from safetensors.numpy import load_file, save, save_file

from sbpcheck.exchange.exporting import export
from sbpcheck.exchange.judging import Judge, listed_cases, read_runtime
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id

GATHER = "cast/2/f32:4x6:S0/to=B"
RANDOM = "randint/2/low=0/high=1000/out=i64:40x6:S0"


def exported(folder, *names, rule="balanced"):
    export(map(parse_id, names), rule, folder)
    return [folder / case["folder"] for case in cases_in(folder)]


def judged(folder):
    judge = Judge(folder, read_runtime(folder).conventions)
    return [judge.result(*each) for each in listed_cases(folder)]


def test_the_smoke_level_through_files_has_the_statuses_of_a_direct_run(sbpcheck, tmp_path):
    done = sbpcheck("export", "--level", "smoke", "--out", tmp_path / "files")
    assert "only programs can be exported, and the suite train has none" in done.stdout
    answer_all(tmp_path / "files")
    assert sbpcheck("judge", tmp_path / "files", "--out", tmp_path / "judged").returncode == 0
    sbpcheck("run", "--level", "smoke")
    direct = {k: v for k, v in sbpcheck.statuses().items() if not k.startswith(("train", "data"))}
    assert sbpcheck.statuses(tmp_path / "judged") == direct
    assert len(direct) > 1000


@pytest.mark.parametrize("backend", [conditional.LosesASummand, conditional.Scaled])
def test_a_faulty_runtime_gets_the_verdicts_of_a_direct_run(tmp_path, backend):
    names = [
        "cast/2x2/f32:4x4:P,S0/to=B,B/grad=B,B/sgd=0.5",
        "cast/2/f32:4x2:S0/to=S1/+gather/i32:4:B/axis=0",
        "add/2/f32:4:S0/scalar=2/inplace=1",
        "gather/2/f32:4:S0/i64:4:B/axis=0/data=index-too-large",
        "norm/2/bf16:4x6:S0/ord=inf",
        "cast/2/f32:4:S0/to=B/mesh=2@2-3",
        "cast/2/f32:4:P/to=B",
        "mean/2/f32:4x6:S0",
    ]
    exported(tmp_path, *names)
    answer_all(tmp_path, backend)
    results, direct = judged(tmp_path), [verdict(name, backend()) for name in names]
    assert [(x.status, x.aspect) for x in results] == [(x.status, x.aspect) for x in direct]
    assert "wrong" in [x.status for x in results]


def test_answers_are_gated_as_they_arrive(sbpcheck, tmp_path):
    first, second = exported(files := tmp_path / "files", GATHER, "cast/2/f32:4:P/to=B")
    judge = ("judge", files, "--out", sbpcheck.out)
    answer_all(files, conditional.LosesASummand)
    second.rename(tmp_path / "late")
    assert sbpcheck(*judge).returncode == 3
    assert list(sbpcheck.statuses().values()) == ["pass", "not_run"]
    (tmp_path / "late").rename(second)
    done = sbpcheck(*judge)
    assert (done.returncode, f"in {second.name}/out.*.safetensors" in done.stdout) == (1, True)
    assert "sbpcheck explain cast/2/f32:4:P/to=B --rule balanced" in done.stdout
    assert "<failure" in (sbpcheck.out / "junit.xml").read_text()
    sbpcheck("expect", sbpcheck.out, tmp_path / "known.toml")
    assert sbpcheck(*judge, "--expect", tmp_path / "known.toml").returncode == 0
    site = sbpcheck("report", sbpcheck.out, "--out", tmp_path / "site")
    assert (site.returncode, "sim-through-files" in site.stdout) == (0, True)
    assert set(load_file(first / "in.1.safetensors")) == {"_0"}


def rewriting(shards=None, types=None):
    def rewrite(path):
        save_file(shards or load_file(path), path, {"_1": "f32:4x6:B"} if types is None else types)

    return rewrite


def linking(path):
    path.rename(outside := path.parents[1] / "outside")
    path.symlink_to(outside)


def with_header(header):
    text = json.dumps({"__metadata__": {"_1": "f32:4x6:B"}, "_1": header}).encode()
    return lambda path: path.write_bytes(len(text).to_bytes(8, "little") + text)


ONES = np.ones((4, 6), np.float32)


@pytest.mark.parametrize(
    ("spoil", "status", "words"),
    [
        (os.unlink, "adapter_error", "out.1.safetensors is missing"),
        (lambda p: p.write_bytes(p.read_bytes()[:-5]), "adapter_error", "is cut off"),
        (lambda p: p.write_bytes(b""), "adapter_error", "is cut off"),
        (lambda p: p.write_bytes((2**35).to_bytes(8, "little")), "adapter_error", "34,359,738,368"),
        (lambda p: p.write_bytes(save({})), "adapter_error", "out.1.safetensors lacks _1"),
        (rewriting({"_1": ONES.astype(np.float64)}), "wrong", "rank 1 holds a shard of dtype f64"),
        (rewriting({"_1": ONES.astype(np.uint32)}), "adapter_error", "has _1 as U32"),
        (rewriting({"_1": np.ones((40, 60), np.float32)}), "wrong", "shard of shape 40x60"),
        (rewriting({"_1": ONES, "y": ONES}), "adapter_error", "the unknown name 'y'"),
        (rewriting(types={}), "adapter_error", "has no type for _1"),
        (rewriting(types={"_1": "float[4, 6]"}), "adapter_error", 'like "_1": "f32:4x6:B"'),
        (rewriting(types={"_1": "f32:4x6:S7"}), "adapter_error", "claims the type 'f32:4x6:S7'"),
        (rewriting(types={"_1": "f32:999999999x999999999:B"}), "wrong", "has shape 999999999x"),
        (rewriting(types={"_1": "f32:4x6:P"}), "wrong", "has layout P, want B"),
        (
            with_header({"dtype": "F32", "shape": [2**30, 4], "data_offsets": [0, 2**34]}),
            "adapter_error",
            "is cut off",
        ),
        (
            with_header({"dtype": "F32", "shape": [0, 2**62, 2], "data_offsets": [0, 0]}),
            "adapter_error",
            "out.1.safetensors",
        ),
        (linking, "adapter_error", "is a link"),
        (lambda p: (p.unlink(), os.mkfifo(p)), "adapter_error", "no plain file"),
        (lambda p: shutil.copy(p, p.with_name("out.2.safetensors")), "adapter_error", "of no rank"),
        (lambda p: p.with_name("status.json").touch(), "adapter_error", "remove one of the two"),
        (lambda p: linking(p.parent), "adapter_error", "is a link; make it a folder"),
        (lambda p: (shutil.rmtree(p.parent), p.parent.touch()), "adapter_error", "cannot be read"),
    ],
)
def test_a_bad_answer_fails_its_own_case_alone(tmp_path, spoil, status, words):
    folder, _ = exported(tmp_path / "files", GATHER, "cast/2/f32:4:S0/to=B")
    answer_all(tmp_path / "files")
    spoil(folder / "out.1.safetensors")
    bad, good = judged(tmp_path / "files")
    assert (bad.status, good.status) == (status, "pass")
    assert words in bad.reason
    assert folder.name in bad.reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_status_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    (folder,) = exported(tmp_path, GATHER)
    text = '\n{\n\t"reason": "naïve – no casts",\n\t"status": " Unsupported"\n}\n\n'  # noqa: RUF001
    (folder / "status.json").write_bytes(text.replace("\n", end).encode(encoding))
    (result,) = judged(tmp_path)
    assert (result.status, result.reason) == ("unsupported", "naïve – no casts")  # noqa: RUF001


@pytest.mark.parametrize("text", ["", '{"status": "pass"}', '{"status": 1}', "[" * 10_000])
def test_a_runtime_cannot_grade_itself_or_garble_its_status(tmp_path, text):
    (folder,) = exported(tmp_path, GATHER)
    (folder / "status.json").write_text(text)
    (result,) = judged(tmp_path)
    assert (result.status, result.reason[:32]) == ("adapter_error", f"{folder.name}/status.json")


def test_an_error_passes_only_at_the_step_that_must_be_refused(tmp_path):
    (folder,) = exported(tmp_path, "relu/2/f32:4:S0/+gather/i64:4:B/axis=0/data=index-too-large")
    (tmp_path / "runtime.json").write_text('{"conventions": {"large_index": {"*": "refuse"}}}')
    for step, status in ((0, "error"), (1, "pass"), (None, "pass")):
        (folder / "status.json").write_text(json.dumps({"status": "error", "step": step}))
        assert judged(tmp_path)[0].status == status


@pytest.mark.parametrize("folder", ["../outside", "/tmp", "0" * 20])
def test_no_folder_leads_elsewhere(tmp_path, folder):
    (own,) = exported(files := tmp_path / "files", GATHER)
    answer_all(files)
    own.rename(tmp_path / "outside")
    (files / "cases.jsonl").write_text(json.dumps(cases_in(files)[0] | {"folder": folder}))
    (result,) = judged(files)
    assert (result.status, "which no export does" in result.reason) == ("adapter_error", True)


def test_an_answer_to_an_older_export_is_named_and_not_judged(tmp_path):
    exported(tmp_path, GATHER, rule="chunk")
    answer_all(tmp_path)
    exported(tmp_path, GATHER)
    (result,) = judged(tmp_path)
    assert (result.status, "an export with --rule chunk" in result.reason) == ("not_run", True)


@pytest.mark.parametrize(("seeds", "status"), [((0, 1), "pass"), ((0, 0), "wrong")])
def test_one_draw_is_judged_by_the_properties_that_it_can_show(tmp_path, seeds, status):
    (folder,) = exported(tmp_path, RANDOM)
    for rank, seed in enumerate(seeds):
        shard = np.random.default_rng(seed).integers(0, 1000, (20, 6))
        save_file({"_0": shard}, folder / f"out.{rank}.safetensors", {"_0": "i64:40x6:S0"})
    (result,) = judged(tmp_path)
    assert (result.status, bool(result.details)) == (status, status == "pass")


def test_further_draws_are_judged(tmp_path):
    (folder,) = exported(tmp_path, RANDOM)
    answer_all(tmp_path)
    for path in folder.glob("out.*"):
        shards = load_file(path)
        types = dict.fromkeys(shards, "i64:40x6:S0") | {"whole_0": "i64:40x6:B"}
        save_file(shards | {"other_seed_0": shards["first_0"]}, path, types)
    assert judged(tmp_path)[0].symptom == "other seed"


def test_an_input_that_is_given_back_must_be_unchanged(tmp_path):
    (folder,) = exported(tmp_path, GATHER)
    answer_all(tmp_path)
    for path in folder.glob("out.*"):
        shards = load_file(path) | {"_0": ONES[:2]}
        save_file(shards, path, {"_0": "f32:4x6:S0", "_1": "f32:4x6:B"})
    assert "overwrote its shard of the input" in judged(tmp_path)[0].reason


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train/zero"], "train/zero cannot be exported"),
        (["cast/2/f32:5:S0/to=B", "--rule", "even"], "the split rule even cannot cut"),
        (["--suite", "opdb"], "the suite opdb needs a framework"),
        (["--suite", "data", "--level", "smoke"], "no selected case can be exported"),
    ],
)
def test_what_cannot_be_exported_is_refused(sbpcheck, tmp_path, arguments, words):
    done = sbpcheck("export", *arguments, "--out", tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            lambda text: text.replace('"format":1', '"format":2'),
            "jsonl:1: it has format 2; upgrade",
        ),
        (lambda text: text[:-40], "jsonl:1: .*export again"),
    ],
)
def test_a_list_of_cases_that_cannot_be_read(tmp_path, edit, words):
    exported(tmp_path, GATHER)
    (tmp_path / "cases.jsonl").write_text(edit((tmp_path / "cases.jsonl").read_text()))
    with pytest.raises(InputError, match=words):
        judged(tmp_path)


def test_another_file_of_that_name_is_not_replaced(tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"mine": 1}\n')
    with pytest.raises(InputError, match="would be lost"):
        exported(tmp_path, GATHER)


def test_format_1_is_judged_and_written_as_it_was(tmp_path):
    sample = SAMPLES / "export-1"
    assert [x.status for x in judged(sample)] == ["pass", "pass", "unsupported"]
    exported(tmp_path, *(case["id"] for case in cases_in(sample)))
    for stored, written in zip(cases_in(sample), cases_in(tmp_path), strict=True):
        assert stored == {key: written[key] for key in stored}
    for path in sample.glob("*/in.*"):
        again = load_file(tmp_path / path.relative_to(sample))
        assert {k: x.tolist() for k, x in load_file(path).items()} == {
            k: x.tolist() for k, x in again.items()
        }


def test_the_published_schema_is_current_and_holds_the_sample():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(cases_schema.PATH.read_text())
    assert schema["$defs"].keys() == cases_schema.schema()["$defs"].keys()
    for name, definition in cases_schema.schema()["$defs"].items():
        assert definition["required"] == schema["$defs"][name]["required"]
    for case in cases_in(SAMPLES / "export-1"):
        jsonschema.validate(case, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(case | {"folder": "../x"}, schema)
