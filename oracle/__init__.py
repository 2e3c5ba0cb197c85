"""The exact reference: numpy in, numpy out, with no processes and no framework.

The names below are public. The submodules are not.
"""

from sbpcheck.oracle.errors import InputError, ShardError
from sbpcheck.oracle.layout import Broadcast, Layout, Partial, Split
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.sharding import assemble, scatter
from sbpcheck.oracle.strategy import from_strategy
from sbpcheck.oracle.tensor import Sharded, TensorType
from sbpcheck.oracle.tokens.files import TokenFile
from sbpcheck.oracle.tokens.loader import TokenLoader

__all__ = [
    "Broadcast",
    "InputError",
    "Layout",
    "Mesh",
    "Partial",
    "ShardError",
    "Sharded",
    "Split",
    "TensorType",
    "TokenFile",
    "TokenLoader",
    "assemble",
    "from_strategy",
    "scatter",
]
