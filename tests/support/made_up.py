"""Made-up files of runs, and a site that is read as its scripts read it."""

import base64
import gzip
import json
import re
from datetime import datetime, timedelta, timezone

import typer
from typer.testing import CliRunner

from sbpcheck.cli.report import report as report_command

A, B, C, D = (f"cast/2/f32:4x2:S0/to={to}" for to in ("B", "S0", "S1", "P"))
# With all of sbpcheck's commands, reading their options would take half of each test's time.
_REPORT = typer.Typer()
_REPORT.command()(report_command)


def _store(path, day, backend, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = {
        "format": 1,
        "complete": True,
        "backend": {"name": "mine", "version": "1", "device": "cpu", **backend},
        "started": (datetime(2029, 12, 31, tzinfo=timezone.utc) + timedelta(day)).isoformat(),
    }
    path.write_text(json.dumps(head | fields))
    return path.parent


def made_up_run(folder, statuses, day=1, backend=(), **fields):
    """`statuses` has for each id its status, or all of its fields. Day 1 is 2030-01-01."""
    cases = [
        {"id": name, "mode": "eager", "suite": name.partition("/")[0], "seconds": 0.1}
        | (status if isinstance(status, dict) else {"status": status})
        for name, status in statuses.items()
    ]
    return _store(folder / "results.json", day, dict(backend), cases=cases, **fields)


def passing(count, op="cast/2/f32:{}:S0/to=B"):
    return {op.format(length): "pass" for length in range(1, count + 1)}


def measurement(size=1024, source="S0", target="B", mesh="2", tensor=None, **fields):
    tensor = tensor or f"f32:{size // 16}x4"
    return {
        "id": f"cast/{mesh}/{tensor}:{source}/to={target}",
        "series": f"cast/{mesh}/{tensor.partition(':')[0]}:*:{source}/to={target}",
        "op": "cast",
        "mode": "eager",
        "mesh": mesh,
        "source": source,
        "target": target,
        "size": size,
        "status": "pass",
        "median": 0.001,
    } | fields


def made_up_bench(folder, measurements, day=1, backend=(), **fields):
    return _store(folder / "bench.json", day, dict(backend), measurements=measurements, **fields)


def report(*arguments, out):
    return CliRunner().invoke(_REPORT, [*map(str, arguments), "--out", str(out)])


class Site:
    def __init__(self, out):
        self.out = out

    def __call__(self, *arguments):
        """Run `report`, and return the backends."""
        done = report(*arguments, out=self.out)
        assert done.exit_code == 0, done.output
        self.output = done.output
        return self.backends()

    def backends(self):
        name = re.search('data-site="(.*?)"', (self.out / "index.html").read_text())[1]
        return {backend["label"]: backend for backend in self.load(name, "data")["backends"]}

    def runs(self, label="mine"):
        (track,) = self.backends()[label]["tracks"]
        return track["runs"]

    def load(self, name, folder="history"):
        packed = (self.out / folder / f"{name}.js").read_text().split('"')[1]
        return json.loads(gzip.decompress(base64.b64decode(packed)))

    def column(self, run, name):
        """By id, without the run's seed."""
        found = {}
        for block in self.load(run["table"])["blocks"]:
            column = self.load(block["outcomes"])[name]
            cells = (column["values"][pick] for pick in column["picks"])
            found |= zip(self.load(block["listing"])["ids"], cells, strict=True)
        return found

    def evidence(self, run, name):
        (block,) = self.load(run["table"])["blocks"]
        ((_, piece),) = block["evidence"]
        return self.load(piece)[str(self.load(block["listing"])["ids"].index(name))]

    def files(self):
        found = (path for path in self.out.rglob("*") if path.is_file())
        return {path.relative_to(self.out).as_posix(): path.read_bytes() for path in found}


def headline(track):
    return next(run for run in track["runs"] if run["key"] == track["headline"])
