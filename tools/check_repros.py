"""Run the script of every failure group of some stored runs, where sbpcheck cannot be imported.

    python tools/check_repros.py RUN...

Each group must have a script that passes this project's ruff, and that exits with 1 by its fault.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sbpcheck.ranks.messages import Tried
from sbpcheck.reports.results import CaseResult, read_results
from sbpcheck.repro.outputs import shows
from sbpcheck.repro.reproducing import verdict_in

RULES = Path(__file__).resolve().parents[1] / "pyproject.toml"


def lint(script: str) -> str:
    """What ruff has against it."""
    said = ""
    for words in (["check"], ["format", "--diff"]):
        command = [sys.executable, "-m", "ruff", *words, "--quiet", "--config", RULES, "-"]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        said += done.stdout + done.stderr
    return said


def run_alone(script: str, folder: Path) -> Tried:
    (folder / "repro.py").write_text(script)
    if "import sbpcheck" not in script:
        (folder / "sbpcheck.py").write_text("raise ImportError")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, folder / "repro.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        timeout=300,
    )
    return Tried(done.returncode, done.stdout.replace(f"{folder}{os.sep}", ""))


def problem_with(script: str, case: CaseResult) -> str:
    with tempfile.TemporaryDirectory() as folder:
        tried = run_alone(script, Path(folder))
    ending = "\n".join(tried.output.splitlines()[-5:])
    is_shown = shows(tried, verdict_in(case), must_raise="except Exception" in script)
    return lint(script) or f"it exits with {tried.code}:\n{ending}" * (not is_shown)


def main(paths: list[str]) -> int:
    count = failed = 0
    for run in map(read_results, map(Path, paths)):
        cases = {case.key: case for case in run.cases}
        for group in run.groups:
            problem = group.no_script or problem_with(group.script, cases[group.key])
            count, failed = count + 1, failed + bool(problem)
            print(f"{'FAILS' if problem else 'shows'}  {group.id}  {problem}", flush=True)
    print(f"{count - failed} of {count} scripts show their fault")
    return int(failed > 0 or not count)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
