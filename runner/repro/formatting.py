"""From an adapter's draft of a script to ordinary, formatted Python."""

import subprocess
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from sbpcheck.backends.scripts.protocol import Script

_COLUMNS = 100
# Unused imports and variables, the order of imports, and a variable that is only returned.
_MENDED = "F401,F841,I,RET504,RUF059"
_UNDEFINED_NAME = "F821"


def formatted(script: Script, title: str, imports: Sequence[str] = ()) -> str | None:
    """None if it is no valid program. `imports` are modules that ran before the case."""
    own = [
        f"import {module}  # noqa: F401" for module in imports if f"{module}." not in script.code
    ]
    where = f", where it can import {', '.join(imports)}" * bool(imports)
    text = [
        _wrapped(f'"""{_inert(title)}.'),
        "",
        _wrapped(f"{script.setting}. Run: python repro.py{where}"),
    ]
    draft = "\n".join([*text, '"""', "", *own, script.code, ""])
    mended = _ruff(
        draft, "check", "--fix", "--unsafe-fixes", f"--select={_MENDED},{_UNDEFINED_NAME}"
    )
    return mended and _ruff(mended, "format", "--config=format.skip-magic-trailing-comma=true")


def _inert(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"""', r"\"\"\"")


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _COLUMNS, break_on_hyphens=False)


def _ruff(source: str, *words: str) -> str | None:
    options = [
        "--isolated",
        "--no-cache",
        "--quiet",
        f"--line-length={_COLUMNS}",
        "--target-version=py310",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "ruff", *words, *options, "-"],
        input=source,
        capture_output=True,
        encoding="utf-8",
        cwd=Path(__file__).parent,  # What is in the user's folder must not change the script.
    )
    return None if done.returncode else done.stdout
