"""What every kind of case can do. The runner, the shrinker and the reports know no more of one."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar, TypeVar, cast

from sbpcheck.oracle.calls.baseline import Baseline
from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.cases.inputs import WantedInput
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE, RECIPES, Recipe
from sbpcheck.oracle.cases.tags import layout_tags
from sbpcheck.oracle.demos.descriptions import Demo, NoScriptError
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.faults import verdict_of
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.models.tasks import Worlds
from sbpcheck.oracle.plans.plan import Plan
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.footprint import Footprint
from sbpcheck.oracle.tensors.tensor import TensorType

C = TypeVar("C", bound="Case")


class Case(Footprint):
    """A kind of case is a frozen dataclass that extends this, with the fields `data` and `seed`."""

    __slots__ = ()
    data: str  # the name of its recipe
    seed: int
    # Errors and hangs are everyday events in such code, and must hide nothing that came before.
    runs_unknown_code: ClassVar[bool] = False
    # It gets its verdict from `conduct`, and not from one `execute` and `judge`.
    conducts_itself: ClassVar[bool] = False

    # What it is.

    @property
    @abstractmethod
    def name(self) -> str:
        """Its canonical id, without `data=` and `seed=`."""

    @property
    def id(self) -> str:
        return sys.intern(self._with_data_and_seed(self.name))  # A run holds it in several places.

    @property
    @abstractmethod
    def suite(self) -> str: ...

    @property
    def ops(self) -> Sequence[str]:
        """The names of the ops that it runs, in order."""
        return ()

    @property
    def step_count(self) -> int:
        return len(self.ops)

    @property
    def involved(self) -> set[int]:
        """The ranks that must all raise, for a refusal or an error to be one of the whole case."""
        return self.ranks

    @property
    @abstractmethod
    def requested_types(self) -> list[TensorType]:
        """The tensors for whose layouts it asks the backend."""

    def tags(self, rule: str | None = None) -> list[str]:
        """Sorted. `empty_shard` depends on the split rule; with none, any rule counts."""
        return sorted({*self._own_tags(), *layout_tags(self.fed_types, self.requested_types, rule)})

    def _own_tags(self) -> Iterable[str]:
        return ()

    def default_modes(self, own: Sequence[str], of_calls: Sequence[str]) -> Sequence[str]:
        """From the backend's default modes for the oracle's own cases, and for calls."""
        return own

    # Its inputs.

    @property
    @abstractmethod
    def fed_types(self) -> list[TensorType]:
        """Of the tensors that the backend places before the case runs."""

    @abstractmethod
    def wanted_inputs(self) -> Iterator[WantedInput]:
        """How to fill each of `fed_types`, and then any arrays that the ranks share."""

    def own_feed(self, rule: str, baseline_of: Callable[[CallName, int], Baseline]) -> Feed | None:
        """Its data, if that comes from a run on one device and not from `wanted_inputs`."""
        return None

    def with_data(self: C, data: str, seed: int) -> C:
        return cast(C, replace(cast(Any, self), data=data, seed=seed))

    def recipe(self) -> Recipe:
        """Raises `InputError` if `data=` names none that means something for this case."""
        if self.data not in RECIPES:
            raise InputError(f"unknown recipe data={self.data!r}; use one of {', '.join(RECIPES)}")
        if self.data != DEFAULT_RECIPE and (need := self._unmet_need(RECIPES[self.data])):
            raise InputError(f"data={self.data} needs {need}")
        return RECIPES[self.data]

    def possible_recipes(self) -> list[str]:
        return [n for n, x in RECIPES.items() if n == DEFAULT_RECIPE or not self._unmet_need(x)]

    def _unmet_need(self, recipe: Recipe) -> str:
        """The end of the message "data=RECIPE needs ...", or nothing if the recipe suits it."""
        return "a program; drop it"

    # Running and judging it.

    @abstractmethod
    def execute(self, rank: Rank) -> NativeRecords:
        """Run it, in each process of the backend."""

    def conduct(self, worlds_of: Callable[[CallName], Worlds]) -> Verdict:
        """Make as many runs as it needs. `StoppedError` carries a verdict too."""
        raise TypeError(f"{self.id} is run by `execute`")

    @property
    def timeout_factor(self) -> int:
        """How many default timeouts it may take."""
        return 1

    def progress_note(self, records_read: int) -> str:
        """For an error's details: how far it had got."""
        return ""

    def judge(self, feed: Feed, records: Sequence[Record]) -> Verdict:
        """`pass`; `wrong`, with the first thing that is; or `not_run` if nothing can tell."""
        verdict = verdict_of(self._faults(feed, records))
        read = (claim for each in records for claims in each.values() for claim in claims.values())
        return replace(verdict, indirect=any(claim.indirect for claim in read))

    @abstractmethod
    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]: ...

    def due_refusal(self, feed: Feed, steps_done: int | None) -> Verdict | None:
        """For a case that raised: `pass` if its call is illegal, so that raising is right.

        `steps_done` is how many steps ran before every rank raised, or None if not every one did.
        """
        return None

    # Finding the cause of a failure.

    @abstractmethod
    def simpler(self, rule: str) -> Iterator["Case"]:
        """Its neighbours for shrinking, the bolder ones first. Each is simpler than it."""

    def is_fair(self) -> bool:
        """False if a correct backend could fail it. The suites and the shrinker skip those."""
        return True

    def prefixes(self) -> Sequence["Case"]:
        """Its first step, its first two, and so on short of the whole. They take its inputs."""
        return ()

    def on_one_rank(self) -> "Case | None":
        """The same case with nothing distributed, if there is one."""
        return None

    def needed_casts(self, rule: str) -> Iterator["Case"]:
        """The casts of its inputs without which it cannot run, each as a case."""
        return iter(())

    # Showing it in a script.

    def demo(self, feed: Feed, verdict: Verdict) -> Demo:
        """`verdict` is what it gets on that data. Raises `NoScriptError`."""
        raise NoScriptError(f"no framework that has scripts runs the suite {self.suite}")

    def rounder_feeds(self, feed: Feed) -> Iterator[Feed]:
        """Data that is easier to read, the plainest first."""
        return iter(())

    @property
    def shrinks_for_script(self) -> bool:
        """Whether its script is that of the simplest case that fails as it does."""
        return False

    # For the other commands.

    @abstractmethod
    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        """`feed` makes its data, which takes as much memory as running it."""

    @abstractmethod
    def plan(self, rule: str, free_inputs: Set[int]) -> Plan:
        """`free_inputs` are the inputs whose layouts the plan is to choose."""

    def portable_graph(self) -> Graph | None:
        """What a runtime would run that gets it through files, if it can."""
        return None

    def timed_graph(self) -> Graph:
        """What a benchmark repeats. Raises `InputError` if that cannot be done."""
        raise InputError(
            f"{self.id} cannot be repeated as it is; time cases with no grad=, no "
            "inplace=1, no random op, no training and no loader"
        )

    def _with_data_and_seed(self, name: str) -> str:
        data = f"/data={self.data}" if self.data != DEFAULT_RECIPE else ""
        return f"{name}{data}/seed={self.seed}" if self.seed else name + data
