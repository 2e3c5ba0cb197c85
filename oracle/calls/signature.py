"""What is known of a call without its framework: its name, its tensors and where it may run."""

from msgspec import Struct

from sbpcheck.oracle.tensors.tensor import Shape

# The suites that a backend brings: an op database, a library's models, and users' checks.
DATABASE, LIBRARY, USER = "opdb", "transformers", "user"
CALL_SUITES = (DATABASE, LIBRARY, USER)
AXIS_NAMES = "xyzuvwst"  # of the mesh that a call runs on


class CallName(Struct, frozen=True):
    suite: str
    name: str
    sample: int | None = None  # which of an op's samples, in a database

    def __str__(self) -> str:
        return f"{self.suite}/{self.name}"


class Parameter(Struct, frozen=True):
    """One tensor among a call's arguments."""

    label: str  # as the function's author would name it
    dtype: str  # numpy's name
    shape: Shape


class Signature(Struct, frozen=True):
    call: CallName
    tensors: tuple[Parameter, ...] = ()
    grad: bool = True
    meshes: tuple[str, ...] = ()
    layouts: tuple[tuple[str, ...], ...] = ()  # the only combinations that it takes, if any
    out: tuple[str, ...] = ()  # for code that works on local shards, the layouts that it claims
    modes: tuple[str, ...] = ()  # the only ones that it runs in, if any
    form: str = ""  # the same for samples of an op that differ only in their sizes
    unsupported: str = ""  # why it cannot be checked
    model: str = ""  # for a user's model or checkpoint, the part of its id that names the meshes


def split_head(name: str) -> tuple[str, str]:
    """The op that an id starts with, such as `sum` or `opdb/sum`, and the rest of the id."""
    head, _, rest = name.partition("/")
    if head not in CALL_SUITES:
        return head, rest
    own, _, rest = rest.partition("/")
    return f"{head}/{own}", rest


def call_suite_of(name: str) -> str | None:
    """The suite that an id or a glob names, if a backend brings that one."""
    suite = name.partition("/")[0].strip().lower().rstrip("*")
    return suite if suite in CALL_SUITES else None
