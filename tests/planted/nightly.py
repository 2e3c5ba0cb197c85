"""A framework that changes from night to night, for the dashboard."""

import os

from conditional import Gathering


class Nightly(Gathering):
    """Its version is $NIGHT, and it gathers wrongly the lengths in $WRONG_LENGTHS."""

    name = "nightly"

    def version(self):
        return f"0.{os.environ['NIGHT']}"

    def when(self, x):
        return str(x.type.shape[0]) in os.environ["WRONG_LENGTHS"].split()
