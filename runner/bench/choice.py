"""From ids, globs, sizes and filters to the benchmarks to run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sbpcheck.oracle import InputError, Mesh
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.limits import MAX_TIMED_ELEMENTS
from sbpcheck.selection.cases import (
    check_names,
    compile_globs,
    is_glob,
    one_case,
    parse_meshes,
    split_names,
)
from sbpcheck.suites import benchmarks

_STEP = 4  # from one size of a range to the next
_MOST_AXES = 3  # The matrix of casts grows 16 times with each.
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*(?:([kmg])i?)?b?")


@dataclass(frozen=True)
class Choice:
    """What the user asked for, as typed. Each filter is a list of comma-separated lists."""

    patterns: Sequence[str] = ()
    suites: Sequence[str] = ()
    meshes: Sequence[str] = ()
    sizes: Sequence[str] = ()
    max_ranks: int | None = None
    device: str = "cpu"

    def cases(self) -> list[Case]:
        """Each chosen case once, the smaller worlds first. Raises if there are none."""
        suites = check_names("suite", split_names(self.suites), benchmarks.SUITES)
        if self.max_ranks is not None and self.max_ranks < 1:
            raise InputError(f"--max-ranks is {self.max_ranks}; use 1 or more")
        sizes = parse_sizes(self.sizes or [benchmarks.SIZES[self.device]])
        meshes = [mesh for text in self.meshes for mesh in parse_meshes(text)]
        listed = [name for mesh in self._swept(meshes) for name in benchmarks.listed(mesh, sizes)]
        found = {
            case.id: case
            for pattern in self.patterns or ["*"]
            for case in _expand(pattern.strip(), listed)
        }
        cases = [
            case
            for case in found.values()
            if (not suites or case.suite in suites)
            and (not meshes or case.mesh in meshes)
            and (self.max_ranks is None or case.world_size <= self.max_ranks)
        ]
        if not cases:
            raise InputError(
                "no benchmark matches all of the filters; drop one. Only casts are listed on "
                "meshes of several axes"
            )
        return sorted(cases, key=lambda case: case.world_size)

    def _swept(self, asked: list[Mesh]) -> list[Mesh]:
        if any(mesh.ndim > _MOST_AXES for mesh in asked):
            raise InputError(f"benchmarks are listed on meshes of up to {_MOST_AXES} axes; use one")
        usual = [Mesh.parse(mesh) for mesh in benchmarks.MESHES]
        fitting = [mesh for mesh in usual if mesh.size <= (self.max_ranks or mesh.size)]
        return asked or fitting or [Mesh.parse(str(self.max_ranks))]


def parse_sizes(lists: Sequence[str]) -> list[int]:
    """The bytes that options like `--sizes 1KB-1MB,64MB` name, from the least up."""
    sizes = set()
    for text in split_names(lists):
        first, dash, last = text.partition("-")
        size, end = _parse_size(first, text), _parse_size(last if dash else first, text)
        if size > end:
            raise InputError(f"the sizes {text!r} run backwards; put the smaller one first")
        while size < end:
            sizes.add(size)
            size *= _STEP
        sizes.add(end)
    return sorted(sizes)


def _parse_size(text: str, whole: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    size = int(float(match[1]) * 1024 ** " kmg".index(match[2] or " ")) if match else 0
    if not size:
        raise InputError(f"{whole!r} is no size; write sizes like 4KB,1MB or a range like 1KB-1GB")
    return size


def _expand(pattern: str, listed: Sequence[str]) -> list[Case]:
    if not is_glob(pattern):
        case = one_case(pattern, MAX_TIMED_ELEMENTS)
        case.timed_graph()  # Raises unless it can be repeated.
        return [case]
    if not (names := list(filter(compile_globs([pattern]).match, listed))):
        raise InputError(
            f"{pattern!r} matches no benchmark on those meshes and sizes; "
            "see them with `sbpcheck bench --list`"
        )
    return [parse_id(name, MAX_TIMED_ELEMENTS) for name in names]
