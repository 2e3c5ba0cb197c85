"""Freeze the listings that are new or changed, as the next version of the suites.

It chooses their covers, writes down the ids of each matrix, and pins that version's digests.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import msgspec

from sbpcheck.suites.cover import choose_cover
from sbpcheck.suites.matrices import without_cover
from sbpcheck.suites.versions import (
    FROZEN,
    FROZEN_FILE,
    LISTINGS,
    Edition,
    FrozenListings,
    with_next_version,
)


def frozen_again(amend: bool) -> FrozenListings:
    kept = FROZEN.version - amend
    editions = tuple(edition for edition in FROZEN.editions if edition.since <= kept)
    every = with_next_version(FrozenListings(kept, editions), list(LISTINGS.values()))
    covers = {edition.listing: edition.cover for edition in FROZEN.editions}
    for edition in every[len(editions) :]:
        listing = edition.listing
        if listing not in covers:
            covers[listing] = choose_cover(listing, without_cover(listing))
        editions += (Edition(edition.since, listing, covers[listing]),)
    return FrozenListings(max(FROZEN.version, editions[-1].since), editions)


def write(frozen: FrozenListings) -> None:
    lines = ",\n".join(f"  {msgspec.json.encode(each).decode()}" for each in frozen.editions)
    FROZEN_FILE.write_text(f'{{"version": {frozen.version}, "editions": [\n{lines}\n]}}\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--amend", action="store_true", help="Redo the latest version, which is not released yet."
    )
    options = parser.parse_args()
    if (frozen := frozen_again(options.amend)) == FROZEN:
        print("every listing is frozen already")
    write(frozen)
    for tool in ("freeze_ids.py", "suite_digests.py"):  # This process has read the old files.
        subprocess.run([sys.executable, Path(__file__).with_name(tool)], check=True)


if __name__ == "__main__":
    main()
