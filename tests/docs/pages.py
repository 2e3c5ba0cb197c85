"""Reading the docs: their code blocks, commands, links and anchors."""

import re
from dataclasses import dataclass

from folders import DOCS, ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

_FENCE = re.compile(
    r"^(?:<!-- file: (?P<file>\S+) -->\s*\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)
_INLINE_CODE = re.compile(r"`((?:[^`\n]|\n(?!\n))+)`")


@dataclass(frozen=True)
class Command:
    """A `$ ` line of a console block, with the output that is shown under it."""

    line: str
    exit_code: int
    output: list[str]


def files(page):
    """By name, the text of each fenced block that says which file it is."""
    found = {}
    for block in _FENCE.finditer(page):
        comment = re.match(r"# ([\w./-]+\.\w+)\n", block["text"])
        if name := block["file"] or (comment and comment[1]):
            found[name] = block["text"]
    return found


def console_blocks(page):
    """The commands of each console block."""
    return [
        [_command(text) for text in re.split(r"(?m)^\$ ", _joined(block["text"]))[1:]]
        for block in _FENCE.finditer(page)
        if block["language"] == "console"
    ]


def _command(text):
    line, *output = (line.strip() for line in text.splitlines())
    code = re.search(r"#(?:[^#]*;)?\s*exits (?:with )?(\d+)[^#]*$", line)
    return Command(line, int(code[1]) if code else 0, [x for x in output if x not in ("", "...")])


def _joined(text):
    return text.replace("\\\n", " ")


def shell_lines(page):
    """Every line that may hold a command: in blocks of any kind, and in inline code."""
    lines = [command.line for block in console_blocks(page) for command in block]
    for block in _FENCE.finditer(page):
        if block["language"] in ("sh", "yaml"):
            lines += _joined(block["text"]).splitlines()
    prose = _FENCE.sub("", page)
    lines += re.findall(r"(?m)^    (\S.*)$", prose)
    return lines + [" ".join(code.split()) for code in _INLINE_CODE.findall(prose)]


def relative_links(page):
    prose = _INLINE_CODE.sub("code", _FENCE.sub("", page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", link)]


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    names = []
    for heading in re.findall(r"(?m)^#+ (.*)$", _FENCE.sub("", page)):
        words = re.sub(r"\]\(.*?\)", "", heading).strip().lower()
        names.append(re.sub(r"[^\w -]", "", words).replace(" ", "-"))
    repeats = [names[:number].count(name) for number, name in enumerate(names)]
    return {f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)}
