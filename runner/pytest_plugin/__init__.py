"""The cases and the benchmarks as pytest items.

pytest loads this in every project of an environment, so the rest of sbpcheck is imported only
once an item of `sbpcheck.suites` is collected.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from sbpcheck.pytest_plugin.benchmark_items import BenchmarkItems
    from sbpcheck.pytest_plugin.case_items import Items

_ITEMS: "pytest.StashKey[Items]" = pytest.StashKey()
_BENCHMARKS: "pytest.StashKey[BenchmarkItems]" = pytest.StashKey()
_WORKERS: "pytest.StashKey[list[bytes]]" = pytest.StashKey()  # how each of them ended


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("sbpcheck", "sbpcheck (with --pyargs sbpcheck.suites)").addoption
    add("--sbp-backend", metavar="NAME", help="as --backend of sbpcheck run, with its default")
    add("--sbp-level", default="standard", metavar="NAME", help="smoke, standard or full")
    add("--sbp-device", default="cpu", metavar="NAME", help="cpu, cuda, or cuda:1,3")
    add("--sbp-share-gpus", action="store_true", help="let several ranks use one GPU")
    add("--sbp-max-ranks", type=int, metavar="N", help="only cases that need at most N ranks")
    add("--sbp-expect", metavar="FILE|none", help="expectations; by default the shipped ones")
    add("--sbp-timeout", type=float, metavar="SECONDS", help="a case that takes longer is a hang")
    add("--sbp-cases", action="append", default=[], type=Path, metavar="FILE", help="ids to run")
    for name, metavar, text in (
        ("case", "ID_OR_GLOB", "any legal case id, or a glob over the listed ones"),
        ("suite", "A,B", "only these suites"),
        ("mesh", "2x2,4", "only cases that start on these meshes"),
        ("tag", "A,B", "only cases with all of these tags"),
        ("mode", "A,B", "these modes, not the default ones"),
        ("sizes", "4KB,1MB-1GB", "of the benchmarks in sbpcheck.suites.test_benchmarks"),
    ):
        add(f"--sbp-{name}", action="append", default=[], metavar=metavar, help=text)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """`sbpcheck.suites` is the conformance items alone. A module that is named is exempt."""
    if collection_path.name != "test_benchmarks.py" or collection_path.parent.name != "suites":
        return None
    ours = find_spec("sbpcheck.suites.test_benchmarks")
    return True if ours and ours.origin and collection_path.samefile(ours.origin) else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config = metafunc.config
    if "sbp_check" in metafunc.fixturenames:
        from sbpcheck.pytest_plugin.case_items import Items

        if _ITEMS not in config.stash:
            config.stash[_ITEMS] = Items(config)
        items = config.stash[_ITEMS]
        metafunc.parametrize("sbp_check", items.work, ids=items.names, indirect=True)
    if "sbp_timer" in metafunc.fixturenames:
        from sbpcheck.pytest_plugin.benchmark_items import BenchmarkItems

        if _BENCHMARKS not in config.stash:
            config.stash[_BENCHMARKS] = BenchmarkItems(config)
        metafunc.parametrize("sbp_timer", list(config.stash[_BENCHMARKS].named), indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # Raised during collection, these would come out as a traceback.
    for problem in filter(None, (each.problem for each in _collected(config))):
        if not hasattr(config, "workeroutput"):
            pytest.exit(*problem)
        items.clear()  # pytest-xdist would take an exit for a crash, so its controller is told.


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if ending := getattr(node, "workeroutput", {}).get("sbpcheck"):
        node.config.stash.setdefault(_WORKERS, []).append(ending)


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if not (_collected(config) or _WORKERS in config.stash):
        return
    from sbpcheck.pytest_plugin.ending import Ending

    ending = Ending(
        config.stash[_ITEMS].results if _ITEMS in config.stash else [],
        config.stash[_BENCHMARKS].measured if _BENCHMARKS in config.stash else [],
    )
    if hasattr(config, "workeroutput"):
        ending.problem = next((each.problem for each in _collected(config) if each.problem), None)
        config.workeroutput["sbpcheck"] = ending.encoded()
        return
    for encoded in config.stash.get(_WORKERS, []):
        ending.add(encoded)
    if ending.problem:
        pytest.exit(*ending.problem)
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = ending.exit_code()


def _collected(config: pytest.Config) -> "list[Items | BenchmarkItems]":
    both = config.stash.get(_ITEMS, None), config.stash.get(_BENCHMARKS, None)
    return [items for items in both if items]


@pytest.fixture
def sbp_check(request: pytest.FixtureRequest) -> Callable[[], None]:
    """Runs this item's case. It fails where the gate does, and skips what is unsupported."""
    return lambda: request.config.stash[_ITEMS].check(*request.param)


@pytest.fixture
def sbp_timer(request: pytest.FixtureRequest) -> Callable[[], object]:
    """Times this item's benchmark in its ranks. It fails or skips where that gets no time."""
    return lambda: request.config.stash[_BENCHMARKS].time(request.param)
