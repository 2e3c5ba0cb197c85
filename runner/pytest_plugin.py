"""The cases as pytest items.

pytest loads this in every project of an environment, so the rest of sbpcheck is imported only
once an item of `sbpcheck.suites` is collected.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sbpcheck.pytest_items import Items

_ITEMS: "pytest.StashKey[Items]" = pytest.StashKey()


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
    ):
        add(f"--sbp-{name}", action="append", default=[], metavar=metavar, help=text)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "sbp_check" not in metafunc.fixturenames:
        return
    from sbpcheck.pytest_items import Items

    config = metafunc.config
    if _ITEMS not in config.stash:
        config.stash[_ITEMS] = Items(config)
    items = config.stash[_ITEMS]
    metafunc.parametrize("sbp_check", items.work, ids=items.names, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config) -> None:
    # Raised during collection, these would come out as a traceback.
    if _ITEMS in config.stash and (problem := config.stash[_ITEMS].problem):
        raise problem


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _ITEMS in session.config.stash and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = session.config.stash[_ITEMS].exit_code()


@pytest.fixture
def sbp_check(request: pytest.FixtureRequest) -> Callable[[], None]:
    """Runs this item's case. It fails where the gate does, and skips what is unsupported."""
    return lambda: request.config.stash[_ITEMS].check(*request.param)
