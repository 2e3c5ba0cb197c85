"""The op of the suite `cast`."""

from collections.abc import Iterator
from typing import Any

from sbpcheck.oracle.ops.arguments import Parameter, optional
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives import casts
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType


def _tags(x: TensorType, *, to: Layout, mesh: Mesh | None = None, **_: Any) -> Iterator[str]:
    if casts.new_partials(x, x.laid_out(to, mesh)):
        yield "new_partial"
    if x.layout is None:
        return
    if mesh is not None:
        yield "moves_data"
        return
    source, target = (layout.without_unit_axes(x.mesh) for layout in (x.layout, to))
    if casts.CAST.signature(x.laid_out(source), to=target) is None:
        yield "moves_data"


CAST = Op(
    name="cast",
    suite="cast",
    doc=OpDoc(
        meaning="The same global value in the layout `to=`, on the mesh `mesh=` or on its own. "
        "On each mesh axis it is free from any entry to itself, from `B` to any entry, from a "
        "split to any partial, and between `P` and `Pavg`. A split that stays must also keep its "
        "depth of nesting: `S0,B` to `S0,S0` is free, and `B,S0` to `S0,S0` is not.",
        gradient="The cotangent, on the mesh of x. `gradto=` forces its layout, which is checked "
        "where x is an input.",
        bound="Exact, unless it divides by a number of ranks that is no power of two, for `Pavg` "
        "or for new summands of `P`: then 2 roundings for each mesh axis and 1 for each rank.",
        example="cast/2/f32:4x6:S0/to=P",
    ),
    operands=("x",),
    parameters=(
        Parameter("to", Layout.parse, example="B"),
        Parameter("mesh", Mesh.parse, example="4", required=False, default=lambda x: x.mesh),
        optional("gradto", Layout.parse, "B"),
    ),
    define=casts.CAST.bind,  # The op is the primitive.
    headroom=only("moves"),
    tags=_tags,
    lays_out=True,
    aliases=True,
)
