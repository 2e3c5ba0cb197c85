"""The op of the suite `checkpoint`: a cast between meshes, through files."""

from sbpcheck.oracle.ops.arguments import Parameter
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives import casts
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh

CHECKPOINT = Op(
    name="checkpoint",
    suite="checkpoint",
    doc=OpDoc(
        meaning="Save x with the framework's distributed checkpoint, and load it into a tensor "
        "that holds other values, in the layout `to=` on the mesh `mesh=` or on its own. The "
        "result is that of `cast`.",
        gradient="None.",
        bound="As `cast`.",
        example="checkpoint/2/f32:4x6:S0/to=S1",
    ),
    operands=("x",),
    parameters=(
        Parameter("to", Layout.parse, example="B"),
        Parameter("mesh", Mesh.parse, example="4", required=False, default=lambda x: x.mesh),
    ),
    define=casts.CAST.bind,
    constants=(0,),
    headroom=only("moves"),
    tags=lambda *_, **__: ["through_files"],
    lays_out=True,
)
