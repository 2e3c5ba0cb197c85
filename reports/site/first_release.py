"""Taking over a site of the first release, whose runs are only in the page's own data."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sbpcheck.oracle import InputError
from sbpcheck.reports import benchmarks, results
from sbpcheck.reports.benchmarks import Benchmarks
from sbpcheck.reports.files import read_text
from sbpcheck.reports.results import Hardware, Results
from sbpcheck.reports.site.benches import bench_entry, hardware_notes
from sbpcheck.reports.site.cases import Column
from sbpcheck.reports.site.entries import BenchEntry, Changes, RunEntry, digest
from sbpcheck.reports.site.history import History
from sbpcheck.reports.site.pieces import Pieces
from sbpcheck.reports.site.runs import run_entry

# Later pages name their data in another attribute.
_SUMMARY = re.compile(r'<body data-summary="(data/\w+\.js)">')
_SAME_FIELDS = ("version", "device", "started", "seconds", "command", "complete")
_CHANGES = ("since", "regression", "fix", "other", "same", "new", "newFailures", "dropped")

_Json = dict[str, Any]
_Load = Callable[[str], Any]


def take_over(site: Path, history: History) -> bool:
    """Add its runs to a history. False if the folder holds no such site."""
    page = site / "index.html"
    if not (page.is_file() and (summary := _SUMMARY.search(read_text(page)))):
        return False

    def load(name: str) -> Any:
        script = (site / "data" / Path(name).name).read_bytes().strip()
        return msgspec.json.decode(script.removeprefix(b"receive(").removesuffix(b");"))

    try:
        for backend in load(summary[1])["backends"]:
            for run in backend["runs"]:
                history.add(_run(backend["label"], run, load, history.pieces))
            for bench in backend["benches"]:
                rows = load(backend["measurements"]) if bench is backend["benches"][-1] else None
                history.add(_bench(backend["label"], bench, rows, history.pieces))
    except (OSError, msgspec.DecodeError, LookupError, TypeError) as error:
        raise InputError(
            f"the runs of the earlier site in {site} cannot be read, and would be lost: {error}; "
            f"restore {site / 'data'}, or give another --out"
        ) from None
    return True


def _run(label: str, old: _Json, load: _Load, pieces: Pieces) -> RunEntry:
    """Only its last three runs have their cases."""
    plan, size = old["plan"], sum(count for _, count in old["counts"])
    fields = _common_fields(label, old) | {
        "key": old["key"],
        "gate": old["gate"],
        "size": size,
        "ran": size - dict(old["counts"]).get("not_run", 0),
        "selection": old["selection"],
        "notes": old["caveats"],
        **{name: old[name] for name in ("counts", "suites", "modes", "surprises")},
        **{name: plan[name] for name in ("level", "part", "parts")},
        "planned": max(plan["cases"], size),
    }
    entry = msgspec.convert(fields, RunEntry)
    entry.changes = old["changes"] and Changes(*(old["changes"][name] for name in _CHANGES))
    if not old["cases"]:
        return entry
    again = run_entry(_results(entry, plan, load(old["cases"]), load), pieces)
    return replace(entry, table=again.table, selection=again.selection, seed=again.seed)


def _results(entry: RunEntry, plan: _Json, table: _Json, load: _Load) -> Results:
    columns = {name: Column(**column).cells() for name, column in table["columns"].items()}
    evidence = {
        int(number): facts
        for file in filter(None, set(columns.pop("evidence")))
        for number, facts in load(file).items()
    }
    cases = [
        {name: cells[number] for name, cells in columns.items()}
        | evidence.get(number, {})
        | {"id": case_id, "seconds": 0.0, "symptom": _symptom(columns["group"][number])}
        for number, case_id in enumerate(table["ids"])
    ]
    groups = [group | {"script": evidence[group["first"]]["script"]} for group in table["groups"]]
    # Each case's commands are made again, so the backend must be as they had it.
    command = next((facts["command"] for facts in evidence.values() if facts["command"]), "")
    option = re.search(r"--backend '?([^\s']+)", command)
    seed = re.search(r"--seed[ =](\d+)", entry.command)
    backend = {
        **_backend(entry),
        "option": option[1] if option else "",
        "modes": [*entry.modes, "another"] if " --mode " in command else [],
        "writes_scripts": any(facts["repro"] for facts in evidence.values()),
    }
    run = {"format": results.FORMAT, "complete": entry.complete, "backend": backend, "plan": plan}
    run |= {"seed": int(seed[1]) if seed else 0, "groups": groups, "cases": cases}
    return msgspec.convert(run, Results)


def _symptom(group: int | None) -> str:
    """The site kept none. This one keeps its groups apart."""
    return "" if group is None else f"group {group}"


def _bench(label: str, old: _Json, rows: list[_Json] | None, pieces: Pieces) -> BenchEntry:
    """Only its last benchmark run has measurements. The others have a mean for each op."""
    fields = _common_fields(label, old)
    entry = BenchEntry(
        **fields,
        key=digest(fields)[:8],
        gate=0 if old["complete"] and old["timed"] else 3,
        size=old["measurements"],
        ran=old["timed"],
        selection=digest(old["measurements"]),
        notes=hardware_notes(msgspec.convert(old["hardware"], Hardware)),
    )
    if rows is None:
        entry.notes += [
            f"{op} took {ratio:.3g} times as long as in the old site's last run"
            for op, ratio in old["relative"]
        ]
        return entry
    run = {"format": benchmarks.FORMAT, "complete": entry.complete, "backend": _backend(entry)}
    run["measurements"] = [row | {"samples": []} for row in rows]
    again = bench_entry(msgspec.convert(run, Benchmarks), pieces)
    return replace(entry, table=again.table, selection=again.selection, gate=again.gate)


def _common_fields(label: str, old: _Json) -> _Json:
    name = label.removesuffix(f" on {old['device']}")
    return {"backend": name} | {field: old[field] for field in _SAME_FIELDS}


def _backend(entry: RunEntry | BenchEntry) -> _Json:
    return {"name": entry.backend, "version": entry.version, "device": entry.device}
