"""Backends from outside sbpcheck: the tutorial's package, and mistakes in entry points."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from folders import DOCS

TUTORIAL = (DOCS / "tutorial.md").read_text()
FILES = dict(re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", TUTORIAL, re.DOTALL))


def with_path(folder):
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def test_the_tutorial_from_a_package_of_its_own(sbpcheck, tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    source.mkdir(), work.mkdir()
    for name, text in FILES.items():
        (source / name).write_text(text)
    assert len(FILES["tiny_adapter.py"].splitlines()) < 80
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True
    )

    commands = re.findall(r"(?m)^\$ sbpcheck (.*?)(?:  # exits (\d))?$", TUTORIAL)
    runs = [sbpcheck(*shlex.split(line), cwd=work, env=with_path(site)) for line, _ in commands]
    shown = [int(code or 0) for _, code in commands]
    assert [run.returncode for run in runs] == shown == [1, 0, 0], runs[0].stderr
    assert re.search(r"(?m)^wrong  .*$", TUTORIAL)[0] in runs[0].stdout
    results = sbpcheck.results(work / "run")
    assert results["backend"]["name"] == "tiny"
    casts = {case["status"] for case in results["cases"] if case["suite"] == "cast"}
    assert casts == {"pass", "unsupported"}
    failed = [case for case in results["cases"] if case["status"] not in casts]
    assert all("relu" in case["id"] and case["status"] == "wrong" for case in failed)


def register(site, package, line):
    folder = site / f"{package}-1.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(f"[sbpcheck.backends]\n{line}\n")


@pytest.mark.parametrize(
    ("lines", "name", "code", "words"),
    [
        (["Mine = faulty:Chunked"], "mine", 0, "mine 0.1"),
        (["mine = faulty : Chunked [extra]"], "MINE", 0, "MINE 0.1"),
        (["sim = unruly:DiesOnLoad"], "sim", 0, "sim 0.1"),
        (["mine = faulty:Chunked"], "mien", 2, "mpi, mine or module:Class"),
        (["mine = faulty:Chunked", "mine = unruly:Slow"], "mine", 2, "faulty:Chunked or unruly"),
        (["mine = faulty"], "mine", 2, "write it as module:Class"),
        (["mine = nowhere:Mine"], "mine", 2, "there is no module 'nowhere'"),
        (["mine = json:loads"], "mine", 2, "has no Backend called loads"),
    ],
)
def test_entry_points(sbpcheck, tmp_path, lines, name, code, words):
    for number, line in enumerate(lines):
        register(tmp_path / "site", f"package{number}", line)
    arguments = ["cast/2/f32:4:S0/to=B", "--backend", name]
    done = sbpcheck("run", *arguments, env=with_path(tmp_path / "site"))
    assert done.returncode == code
    assert words in done.stdout + done.stderr
