"""The docs' commands work, and their links lead somewhere.

Each `$ ` line of a console block runs in a shell of its own, in order, in one new folder for each
page. It must exit with 0, or as its comment `# exits 1` says, and print each line shown under it
except `...`. The folder starts with `tests/samples/`, and with each block that names a file, in a
first line `# name.py` or in `<!-- file: name.json -->` above it. Commands anywhere else are only
checked for their names and options.
"""

import configparser
import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pages
import pytest
import typer
from folders import DOCS, ROOT, SAMPLES

from sbpcheck.cli import app

PROGRAM = typer.main.get_command(app)
# And how a command shows its need.
FRAMEWORKS = {
    "torch": r"\b(dtensor|torch)",
    "jax": r"\bjax",
    "accelerate": r"\baccelerate",
    "megatron": r"\bmegatron",
}
TIMEOUT = 120
# tests/backends/test_outside.py installs the tutorial's package, and runs its commands.
RUN_HERE = [path for path in pages.PAGES if path != DOCS / "tutorial.md"]


def name_of(path):
    return path.stem


def shell(line, folder):
    """The exit code and the output of a line."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=folder,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=TIMEOUT)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output


def lacks_framework(line):
    return any(re.search(sign, line) and not find_spec(name) for name, sign in FRAMEWORKS.items())


def run_page(page, folder):
    """Run a page's console blocks. Returns the lines that had to be skipped."""
    shutil.copytree(SAMPLES, folder / "tests" / "samples")
    for name, text in pages.files(page).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    skipped = []
    for block in pages.console_blocks(page):
        assert block, "a console block has no line that starts with `$ `"
        for command in block:
            if lacks_framework(command.line):
                skipped.append(command.line)
                break  # The rest of the block may need what it writes.
            code, output = shell(command.line, folder)
            assert code == command.exit_code, f"`{command.line}` exits with {code}:\n{output}"
            for line in command.output:
                shown = re.search(rf"(?<!\w){re.escape(line)}(?!\w)", output)
                assert shown, f"`{command.line}` does not print `{line}`:\n{output}"
    return skipped


def simple_commands(page):
    for line in pages.shell_lines(page):
        # A | with no spaces around it separates the choices in a synopsis.
        yield from re.split(r"&&|;| \|\|? ", re.sub(r"(^|\s)#.*", "", line))


def unknown_usage(page):
    """The commands and options of sbpcheck that a page uses and that do not exist."""
    unknown = []
    for line in simple_commands(page):
        call = re.search(r"(?:^|[\s/])sbpcheck +(\S.*)", line)
        if not call or re.search(r"\b(install|import)\b|-p sbpcheck", line):
            continue
        name, *words = call[1].split()
        if name.startswith("-"):
            command, words = PROGRAM, [name, *words]
        elif not (command := PROGRAM.commands.get(name)):
            unknown.append(name)
            continue
        known = {"--help"}.union(*(p.opts + p.secondary_opts for p in command.params))
        options = [re.match(r"\[?(--?[a-zA-Z][\w-]*)", word) for word in words]
        unknown += [option[1] for option in options if option and option[1] not in known]
    return unknown


def unknown_environments(page):
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    lists = re.findall(r"\btox (?:run )?-e ?([\w,-]+)", "\n".join(simple_commands(page)))
    names = [name for names in lists for name in names.split(",")]
    return [name for name in names if name != "NAME" and f"testenv:{name}" not in tox]


def broken_links(path):
    broken = []
    for link in pages.relative_links(path.read_text()):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in pages.anchors(target.read_text())):
            broken.append(link)
    return broken


@pytest.mark.parametrize("path", RUN_HERE, ids=name_of)
def test_console_blocks(path, tmp_path):
    if skipped := run_page(path.read_text(), tmp_path):
        pytest.skip(f"the rest passed, but a framework is missing for: {'; '.join(skipped)}")


@pytest.mark.parametrize("path", pages.PAGES, ids=name_of)
def test_commands_options_and_environments_exist(path):
    assert unknown_usage(path.read_text()) == []
    assert unknown_environments(path.read_text()) == []


@pytest.mark.parametrize("path", pages.PAGES, ids=name_of)
def test_links_resolve(path):
    assert broken_links(path) == []


def test_the_readme_links_to_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert {ROOT / link for link in pages.relative_links(table)} == set(DOCS.glob("*.md"))


def console(*lines):
    return "\n".join(["```console", *lines, "```", ""])


def test_a_pages_files_and_earlier_commands_are_there(tmp_path):
    page = '```python\n# a.py\nprint(6 * 7)\n```\n<!-- file: b.json -->\n```json\n{"b": 1}\n```\n'
    page += console("$ python a.py \\", "  > c.txt", "$ test -d tests/samples")
    page += console("$ cat b.json c.txt", '{"b": 1}', "...", "42", "$ exit 3  # exits 3")
    assert run_page(page, tmp_path) == []


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["$ false"], "exits with 1"),
        (["$ false | cat"], "exits with 1"),
        (["$ true  # exits 1"], "exits with 0"),
        (["$ echo 14 pass", "4 pass"], "does not print"),
        (["$ echo one", "$ echo two", "one"], "does not print"),
        (["sbpcheck run"], "no line that starts with"),
    ],
)
def test_a_wrong_console_block_fails(tmp_path, lines, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_page(console(*lines), tmp_path)


def test_only_a_block_whose_framework_is_missing_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(FRAMEWORKS, "not_installed", "--backend absent")
    page = console("$ false --backend absent", "$ false") + console("$ touch ran")
    assert run_page(page, tmp_path) == ["false --backend absent"]
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("page", "unknown"),
    [
        ("Use `sbpcheck\nrnu`.", ["rnu"]),
        ("`sbpcheck --version`, `sbpcheck --nope`", ["--nope"]),
        ("`sbpcheck list [ID|GLOB] [--device NAME]`", ["--device"]),
        ("```sh\npip install . && .venv/bin/sbpcheck run \\\n  --levl=smoke\n```", ["--levl"]),
        ("```sh\ntorchrun --nnodes 2 -m sbpcheck run --nope | head -n 1\n```", ["--nope"]),
        ("```yaml\n- run: sbpcheck merge a --to b  # not --this\n```", ["--to"]),
        ("Text.\n\n    sbpcheck run -x\n", ["-x"]),
    ],
)
def test_unknown_usage_is_found(page, unknown):
    assert unknown_usage(page) == unknown


def test_an_unknown_environment_is_found():
    assert unknown_environments("`tox -e lint,lnit`\n```sh\ntox -e no -- x\n```") == ["no", "lnit"]


def test_broken_links_are_found(tmp_path):
    (tmp_path / "b.md").write_text("# The `run` command, again\n```sh\n# comment\n```\n")
    links = ["b.md#the-run-command-again", "#top", "b.md#comment", "c.md", "#gone"]
    (tmp_path / "a.md").write_text("# Top\n" + " ".join(f"[`x`]({link})" for link in links))
    assert broken_links(tmp_path / "a.md") == links[2:]
