"""Each listing as it stood in each version of the suites.

An expectations file names a version, so each version must always list the same ids. So the cases
are built from frozen copies of the listings. A listing that is new or changed counts as the next
version, until `tools/freeze_listings.py` freezes it as that.
"""

from pathlib import Path

import msgspec

from sbpcheck.oracle.discovery import instances_in
from sbpcheck.suites import listings
from sbpcheck.suites.listing import Listing

FROZEN_FILE = Path(__file__).with_name("frozen_listings.json")


class Edition(msgspec.Struct, frozen=True):
    """One copy of an op's listing."""

    since: int  # the version that added it
    listing: Listing
    # Once it is frozen, the numbers of its drawn cases that the standard level has; see cover.py.
    cover: tuple[int, ...] | None = None


class FrozenListings(msgspec.Struct, frozen=True):
    version: int  # the latest, which may have added other matrices and no listing
    editions: tuple[Edition, ...]


def with_next_version(frozen: FrozenListings, current: list[Listing]) -> list[Edition]:
    known = {edition.listing for edition in frozen.editions}
    new = [Edition(frozen.version + 1, listing) for listing in current if listing not in known]
    return [*frozen.editions, *new]


LISTINGS = {listing.op: listing for listing in instances_in(listings, Listing)}
FROZEN = msgspec.json.decode(FROZEN_FILE.read_bytes(), type=FrozenListings)
EDITIONS = with_next_version(FROZEN, list(LISTINGS.values()))


def first_listing(op: str) -> Listing:
    """For a matrix that is written by hand, and so must not follow later changes."""
    return next(edition.listing for edition in EDITIONS if edition.listing.op == op)
