"""Which cases are in the sample of a mode."""

import re
from collections.abc import Callable

from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.suites.axes import Draw
from sbpcheck.suites.catalog import VERSION, is_in_every_sample


def without_seed(name: str) -> str:
    """A case is expected to do the same on any data of its recipe."""
    return re.sub(r"/seed=\d+$", "", name)


def in_sample(
    sample: Sample, name: str, tags: Callable[[], list[str]], version: int = VERSION
) -> bool:
    """Stored expectations depend on each answer, for the version of the suites that they name."""
    name = without_seed(name)
    return (
        (sample.one_in > 0 and Draw(f"sample/{name}").one_in(sample.one_in))
        or is_in_every_sample(name, version)
        or bool(sample.tags and set(sample.tags).intersection(tags()))
    )
