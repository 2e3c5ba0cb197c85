"""What a version of the suites lists, and the data of its ids, never change."""

import json

import pytest
from folders import SAMPLES
from suite_digests import digests

from sbpcheck.suites.catalog import VERSION

PINNED = json.loads((SAMPLES / "suite-digests.json").read_text())


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_version_keeps_its_ids_at_each_level_and_its_smoke_data(version):
    assert digests(version) == PINNED[str(version)]
