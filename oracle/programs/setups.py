"""The states and settings of a framework that `setup=` names. None may change a result."""

SETUPS = {
    "flattened": "the mesh's axes have also been flattened into one, on which no tensor lies",
    "sliced": "the mesh was sliced by name from one with more axes",
    "async": "casts do not wait for their collectives",
    "planner": "the framework's other planner chooses the collectives",
}
