"""What a version of the suites lists, and the data of its ids, never change."""

import json

import pytest
from msgspec.structs import replace
from suite_digests import PINNED, digests

from sbpcheck.suites.catalog import VERSION
from sbpcheck.suites.versions import EDITIONS, FROZEN, LISTINGS, Edition, with_next_version


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_version_keeps_its_ids_at_each_level_and_its_smoke_data(version):
    assert digests(version) == json.loads(PINNED.read_text())[str(version)]


def test_every_listing_is_frozen():
    assert list(FROZEN.editions) == EDITIONS, "run `python tools/freeze_listings.py`"
    assert FROZEN.version == VERSION, f"set the version in frozen_listings.json to {VERSION}"


def test_a_changed_listing_takes_the_next_version_and_the_old_one_stays():
    changed = replace(LISTINGS["relu"], recipes=("negative",))
    editions = with_next_version(FROZEN, [changed, LISTINGS["gelu"]])
    assert editions == [*FROZEN.editions, Edition(VERSION + 1, changed)]
