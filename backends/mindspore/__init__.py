"""`mindspore`: the groups and collectives of its CPU build, on one process for each rank."""

import os

# Its warnings would be all the last words of a rank that dies.
os.environ.setdefault("GLOG_v", "3")

from sbpcheck.backends.mindspore.adapter import MindSporeBackend

__all__ = ["MindSporeBackend"]
