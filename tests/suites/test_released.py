"""A listing that changes takes the next version of the suites."""

from freeze_ids import worked_out
from msgspec.structs import replace

from sbpcheck.suites.catalog import VERSION
from sbpcheck.suites.frozen_ids import frozen_ids
from sbpcheck.suites.versions import EDITIONS, FROZEN, LISTINGS, Edition, with_next_version


def test_every_listing_is_frozen():
    assert list(FROZEN.editions) == EDITIONS, "run `python tools/freeze_listings.py`"
    assert FROZEN.version == VERSION, f"set the version in frozen_listings.json to {VERSION}"


def test_a_changed_listing_takes_the_next_version_and_the_old_one_stays():
    changed = replace(LISTINGS["relu"], recipes=("negative",))
    editions = with_next_version(FROZEN, [changed, LISTINGS["gelu"]])
    assert editions == [*FROZEN.editions, Edition(VERSION + 1, changed)]


def test_the_ids_that_are_written_down_are_those_that_the_matrices_work_out():
    assert frozen_ids() == worked_out(), "run `python tools/freeze_ids.py`"
