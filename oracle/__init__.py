"""The exact reference: numpy in, numpy out, with no processes and no framework.

The names below are public. The submodules are not.
"""

from sbpcheck.oracle.errors import InputError, ShardError
from sbpcheck.oracle.loader.batches import TokenLoader
from sbpcheck.oracle.loader.files import TokenFile
from sbpcheck.oracle.tensors.layout import Broadcast, Layout, Partial, Split, Strided
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.sharding import assemble, scatter
from sbpcheck.oracle.tensors.strategy import from_strategy
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

__all__ = [
    "Broadcast",
    "InputError",
    "Layout",
    "Mesh",
    "Partial",
    "ShardError",
    "Sharded",
    "Split",
    "Strided",
    "TensorType",
    "TokenFile",
    "TokenLoader",
    "assemble",
    "from_strategy",
    "scatter",
]
