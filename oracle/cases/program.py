"""A program: a few ops on fresh inputs, such as one cast, and perhaps their gradients."""

import sys
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.fairness import is_unfair
from sbpcheck.oracle.cases.inputs import Operand
from sbpcheck.oracle.cases.program_execution import execute_program
from sbpcheck.oracle.cases.program_explanation import explain_program
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE, Recipe
from sbpcheck.oracle.cases.scenario import Variant
from sbpcheck.oracle.cases.tags import graph_tags
from sbpcheck.oracle.demos.descriptions import Demo
from sbpcheck.oracle.demos.programs import program_demo, rounder_program_feeds
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.ops.definition import Indexes
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.plans.plan import Plan, plan_program
from sbpcheck.oracle.programs.editing import undistributed
from sbpcheck.oracle.programs.graph import Graph, add_step
from sbpcheck.oracle.programs.judging import due_refusal, program_faults
from sbpcheck.oracle.programs.needs import budgets, headrooms, roles
from sbpcheck.oracle.programs.neighbours import shorter_graphs, smaller_graphs
from sbpcheck.oracle.programs.syntax import graph_text
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.layout import B, Layout, P, Partial

# A case is better off larger than with one of these that it does not need: they suggest a cause.
_SUGGESTIVE_TAGS = frozenset(["empty", "empty_shard", "uneven"])


@dataclass(frozen=True, slots=True)
class ProgramCase(Graph, Case):
    """A graph, with the recipe and the seed of its data."""

    data: str = DEFAULT_RECIPE
    seed: int = 0
    variant: Variant | None = None  # if its id names a scenario in the place of its steps
    _name: str = field(default="", init=False, compare=False, repr=False)  # once it is asked for

    @staticmethod
    def of(
        graph: Graph, data: str = DEFAULT_RECIPE, seed: int = 0, variant: Variant | None = None
    ) -> "ProgramCase":
        return ProgramCase(graph.values, graph.grad, graph.sgd, graph.setup, data, seed, variant)

    @property
    def name(self) -> str:
        if not self._name:
            name = self.variant.name if self.variant else graph_text(self)
            object.__setattr__(self, "_name", sys.intern(name))
        return self._name

    @property
    def suite(self) -> str:
        """That of its one op besides casts; or `chain`, with several or a result used twice."""
        if self.variant:
            return self.variant.scenario.suite
        suites = [OPS[op].suite for op in self.ops if op != "cast"]
        used = [n for step in self.steps for n in step.operands if n not in self.inputs]
        if len(suites) > 1 or len(set(used)) < len(used):
            return "chain"
        return suites[0] if suites else "cast"

    @property
    def ops(self) -> list[str]:
        return [step.op for step in self.steps]

    @property
    def step_count(self) -> int:
        return len(self.steps) + bool(self.grad)

    @property
    def involved(self) -> set[int]:
        ranks = self.ranks
        named = [ranks.intersection(OPS[s.op].involves(**s.keywords)) for s in self.steps]
        return set[int]().union(*named) if named and all(named) else ranks

    def _own_tags(self) -> Iterator[str]:
        return graph_tags(self)

    def wanted_inputs(self) -> Iterator[Operand]:
        name, asked = self.id, roles(self)
        for position, (tensor, budget) in enumerate(
            zip(self.fed_types, budgets(self), strict=True)
        ):
            role = asked.get(self.inputs[position]) if position < len(self.inputs) else None
            # No two cases share data, so a buffer left over from the last one is never right.
            yield Operand(f"{name}#{position}", tensor, role, budget)

    def _unmet_need(self, recipe: Recipe) -> str:
        floats = any(tensor.kind == "float" for tensor in self.fed_types)
        works = {headroom.work for headroom in headrooms(self)}
        asked = [role for number, role in roles(self).items() if number in self.inputs]
        indexes = [role for role in asked if isinstance(role, Indexes)]
        if not self.inputs:
            return "an input; drop it"
        if recipe.specials and not floats:
            return "a float input; use one, or data=extremes"
        # What arithmetic makes of an overflow or an infinity depends on its order.
        computes = self.sgd or not works <= ({"moves"} if self.grad else {"moves", "compares"})
        if computes and (recipe.specials or (recipe.extreme and floats)):
            return "ops that only move floats, or compare them with no grad=; use another recipe"
        if recipe.huge and "logits" not in asked:
            return "logits; use it on a softmax or a loss"
        if recipe.positions != "spread" and not indexes:
            return "indices; use it on a gather or a loss"
        if recipe.ignored and all(role.ignore is None for role in indexes):
            return "targets; use it on cross_entropy or nll"
        return ""

    def execute(self, rank: Rank) -> NativeRecords:
        return execute_program(self, rank)

    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
        return program_faults(self, feed, records)

    def due_refusal(self, feed: Feed, steps_done: int | None) -> Verdict | None:
        return due_refusal(self, feed, steps_done)

    def simpler(self, rule: str) -> Iterator["ProgramCase"]:
        neighbours = chain(
            map(self._with_graph, shorter_graphs(self)),
            [self.of(self, DEFAULT_RECIPE, self.seed), self.of(self, self.data, 0)],
            map(self._with_graph, smaller_graphs(self)),
        )
        limit = self.complexity(rule)
        return (case for case in neighbours if case.complexity(rule) < limit)

    def complexity(self, rule: str) -> tuple[int, ...]:
        """Fewer steps are simpler, then fewer ranks, then fewer elements, then plainer ones."""
        entries = [entry for x in self.fed_types + self.requested_types for entry in x.known_layout]
        partials = [entry for entry in entries if isinstance(entry, Partial)]
        return (
            self.step_count + bool(self.sgd) + bool(self.setup),
            self.world_size,
            len(_SUGGESTIVE_TAGS.intersection(self.tags(rule))),
            self.elements,
            sum(entry != B for entry in entries) + sum(entry != P for entry in partials),
            sum(dtype_name(self.values[n].type.dtype) != "f32" for n in self.inputs),
            len(self._with_data_and_seed(graph_text(self))),
        )

    def is_fair(self) -> bool:
        return not is_unfair(self, self.data, self.tags)

    def prefixes(self) -> list["ProgramCase"]:
        return [self._with_graph(self.first_steps(count)) for count in range(1, self.step_count)]

    def on_one_rank(self) -> "ProgramCase | None":
        try:
            return self._with_graph(undistributed(self))
        except InputError:  # It names ranks.
            return None

    def needed_casts(self, rule: str) -> Iterator["ProgramCase"]:
        """To the layouts that the cheapest plan has, and to B, which a backend may prefer."""
        with suppress(InputError):
            plan = plan_program(self, frozenset(), rule)
            for step in (step for step in plan.graph.steps if step.op == "cast"):
                if step.operands[0] in plan.graph.inputs and "mesh" not in step.keywords:
                    source = plan.graph.values[step.operands[0]]
                    for to in dict.fromkeys(
                        [step.keywords["to"], Layout.broadcast(step.type.mesh)]
                    ):
                        add_step(values := [source], "cast", [0], {"to": to})
                        yield self.of(Graph(tuple(values), setup=self.setup))

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        yield self.id
        if self.variant:
            yield f"stands for {self._with_graph(self).id}"
        yield from explain_program(self, rule, feed)

    def plan(self, rule: str, free_inputs: Set[int]) -> Plan:
        plan = plan_program(self, free_inputs, rule)
        return replace(plan, id=plan.id and self._with_data_and_seed(plan.id))

    def demo(self, feed: Feed, verdict: Verdict) -> Demo:
        graph = Graph(self.values, self.grad, self.sgd, self.setup)
        return program_demo(graph, feed, verdict, self.involved)

    def rounder_feeds(self, feed: Feed) -> Iterator[Feed]:
        return rounder_program_feeds(self, feed)

    def portable_graph(self) -> Graph:
        return self

    def timed_graph(self) -> Graph:
        changes_state = self.grad or self.drawn or self.overwritten
        return Case.timed_graph(self) if changes_state else self

    def _with_graph(self, graph: Graph) -> "ProgramCase":
        return self.of(graph, self.data, self.seed)
