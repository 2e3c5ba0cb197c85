"""From ids, globs and filters to the cases to run."""

import fnmatch
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from sbpcheck.oracle import InputError, Mesh
from sbpcheck.oracle.calls.signature import CALL_SUITES, USER, call_suite_of
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.oracle.limits import MAX_ELEMENTS
from sbpcheck.ranks.session import Session
from sbpcheck.selection.calls import has_registered, listed_calls
from sbpcheck.selection.case_files import read_case_file
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, listed

LEVELS = {level.name.lower(): level for level in Level}


@dataclass(frozen=True)
class Selection:
    """What the user asked for, as typed. Each filter is a list of comma-separated lists."""

    patterns: Sequence[str] = ()
    files: Sequence[Path] = ()
    suites: Sequence[str] = ()
    meshes: Sequence[str] = ()
    tags: Sequence[str] = ()
    level: str = "standard"
    seed: int = 0
    max_ranks: int | None = None
    session: Session | None = None  # lists the suites that its backend brings

    def cases(self) -> list[Case]:
        """Each selected case once, in the order asked for. Raises if there are none."""
        return list(self.stream())

    def asked(self) -> list[tuple[str, str]]:
        """The ids and globs, each after the place in a file that has it."""
        given = [("", pattern) for pattern in self.patterns]
        return given + [entry for path in self.files for entry in read_case_file(path)]

    def stream(self) -> Iterator[Case]:
        """As `cases`, but each is parsed when its turn comes, and some errors come last."""
        suites = check_names("suite", split_names(self.suites), [*SUITES, *CALL_SUITES])
        tags = set(check_names("tag", split_names(self.tags), TAGS))
        meshes = [mesh for text in self.meshes for mesh in parse_meshes(text)]
        check_names("level", [self._level], LEVELS)
        if not 0 <= self.seed < 2**64:
            raise InputError(f"the seed is {self.seed}; use 0 or more, up to 2**64 - 1")

        if self.max_ranks is not None and self.max_ranks < 1:
            raise InputError(f"--max-ranks is {self.max_ranks}; use 1 or more")

        present, chosen = dict[Mesh, None](), set[str]()
        for case in self._found():
            if suites and case.suite not in suites:
                continue
            present[case.mesh] = None
            fits = (not meshes or case.mesh in meshes) and (not tags or tags <= set(case.tags()))
            case = case.with_data(case.data, case.seed or self.seed) if self.seed else case
            if fits and case.world_size <= (self.max_ranks or math.inf) and case.id not in chosen:
                chosen.add(case.id)
                yield case
        for mesh in meshes:
            if present and mesh not in present:
                raise InputError(
                    f"--mesh {mesh} matches no selected case; use one of "
                    f"{' '.join(map(str, present))}, or give a whole id on that mesh"
                )
        if not chosen:
            raise InputError("no case matches all of the filters; drop one, or try --level full")

    def _found(self) -> Iterator[Case]:
        for place, pattern in self.asked() or [("", "*")]:
            try:
                yield from self._expand(pattern.strip())
            except InputError as error:
                raise InputError(f"{place}: {error}" if place else str(error)) from None

    def ids(self) -> list[str]:
        """Those of `cases`. Where globs alone select them, none has to be parsed."""
        globs = [pattern.strip() for pattern in self.patterns or ["*"]]
        if self == Selection(self.patterns, level=self._level) and self._level in LEVELS:
            found = [self._matching(glob) if is_glob(glob) else [] for glob in globs]
            if all(found):
                return list(dict.fromkeys(name for names in found for name in names))
        return [case.id for case in self.cases()]

    def whole_level(self, cases: Sequence[Case]) -> str:
        """The level's name if `cases`, which were selected here, are all of it; or else ""."""
        every_suite = set(split_names(self.suites) or SUITES) == set(SUITES)
        unfiltered = every_suite and not (self.patterns or self.files)
        own = sum(case.suite in SUITES for case in cases)
        return self._level if unfiltered and own == len(self._listed("*")) else ""

    @property
    def _level(self) -> str:
        return self.level.strip().lower()

    def _listed(self, glob: str) -> list[str]:
        """Every listed id that the glob may match."""
        suites = [suite for suite in split_names(self.suites) or SUITES if suite in SUITES]
        return listed(LEVELS[self._level], suites, glob=glob)

    def _matching_calls(self, glob: str) -> list[Case]:
        """The op database needs further packages, and so is listed only when it is named."""
        named = [suite for suite in split_names(self.suites) if suite in CALL_SUITES]
        if own := call_suite_of(glob):
            named = [own]
        elif not self.suites and glob.startswith("*") and has_registered(self.session):
            named = [USER]
        if not named:
            return []
        if not self.session:
            raise InputError(
                f"a backend lists the suite {named[0]}; name it on the command line, with --backend"
            )
        level, match = LEVELS[self._level], compile_globs([glob]).match
        found = (x for suite in named for x in listed_calls(self.session, suite, glob, level))
        return [case for case in found if match(case.id)]

    def _matching(self, glob: str) -> list[str]:
        return list(filter(compile_globs([glob]).match, self._listed(glob)))

    def _expand(self, pattern: str) -> Iterable[Case]:
        if not is_glob(pattern):
            return [one_case(pattern)]
        names, calls = self._matching(pattern), self._matching_calls(pattern)
        matches = bool(names or calls)
        if not matches and USER in (call_suite_of(pattern), *split_names(self.suites)):
            raise InputError(
                f"{pattern!r} matches no registered check of this backend's framework; "
                "give --import with a module that calls sbpcheck.register"
            )
        if not matches:
            raise InputError(
                f"{pattern!r} matches no case at the {self._level} level"
                f"{' of those suites' if self.suites else ''}; see them with `sbpcheck list`"
            )
        return chain(map(parse_id, names), calls)


def named_call_suites(patterns: Iterable[str], suites: Iterable[str]) -> frozenset[str]:
    named = {*map(call_suite_of, patterns), *split_names(suites)}
    return frozenset(suite for suite in CALL_SUITES if suite in named)


def one_case(text: str, max_elements: int = MAX_ELEMENTS) -> Case:
    if is_glob(text):
        raise InputError(f"{text!r} is a glob; give one id, such as `sbpcheck list` prints")
    case = parse_id(text.strip(), max_elements)
    case.recipe()  # Raises unless its data= means something.
    return case


def is_glob(pattern: str) -> bool:
    """A bracket does not make one: layouts are pasted with brackets."""
    return "*" in pattern or "?" in pattern


def compile_globs(globs: Iterable[str]) -> re.Pattern[str]:
    """Matches what any of the globs does, in any letter case. `*` crosses `/`."""
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE)


def split_names(lists: Iterable[str]) -> list[str]:
    """The names in options like `--suite cast,gather`. An empty list is a mistake."""
    names = []
    for text in lists:
        names += [name.strip().lower() for name in text.split(",") if name.strip()] or [""]
    return names


def check_names(what: str, names: list[str], known: Collection[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise InputError(f"unknown {what} {name!r}; use one of {', '.join(known)}")
    return names


def parse_meshes(text: str) -> list[Mesh]:
    """A list like `2x2,(2, 3),4@3,2,1,0`: a mesh takes as many commas as it needs."""
    pieces, meshes = text.strip().removesuffix(",").split(","), []
    while pieces:
        for count in range(1, len(pieces) + 1):
            try:
                meshes.append(Mesh.parse(",".join(pieces[:count])))
            except InputError:
                if count == len(pieces) or not re.search(r"[@(\[]", pieces[0]):
                    raise
            else:
                del pieces[:count]
                break
    return meshes
