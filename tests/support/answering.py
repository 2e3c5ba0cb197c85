"""A runtime for exports that runs `sim`. It knows of a case only what its files say."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 - or safetensors cannot load bf16
import msgspec
import numpy as np
from safetensors.numpy import load_file, save_file

from sbpcheck.backends import Sim, UnsupportedError, World
from sbpcheck.oracle import Layout, Mesh, Sharded, TensorType
from sbpcheck.oracle.tensors.dtypes import parse_dtype

# By kind of further draw, what is added to the seed. The next draw has no seeding.
SEEDS = {"first": 0, "next": None, "again": 0, "other_seed": 2, "whole": 0}


def cases_in(export):
    return [json.loads(line) for line in (Path(export) / "cases.jsonl").read_text().splitlines()]


def answer_all(export, backend=Sim):
    conventions = msgspec.to_builtins(backend.conventions)
    runtime = {"name": "sim-through-files", "conventions": conventions}
    (export / "runtime.json").write_text(json.dumps(runtime))
    for case in cases_in(export):
        Answer(case, export / case["folder"], backend()).write()


class Answer:
    def __init__(self, case, folder, backend):
        self.case, self.folder, self.backend, self.step = case, folder, backend, None
        self.ranks = tuple(range(case["world_size"]))
        self.meshes = [Mesh(tuple(x["shape"]), tuple(x["ranks"])) for x in case["meshes"]]
        backend.world = World(len(self.ranks), self.ranks, "cpu", "eager", folder)
        self.ops = backend.ops()

    def write(self):
        try:
            outputs = {name: self.backend.read(x) for name, x in self.run().items()}
        except Exception as error:
            status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            said = {"status": status, "reason": str(error), "step": self.step}
            (self.folder / "status.json").write_text(json.dumps(said))
            return
        for rank in self.ranks:
            held = {name: x for name, x in outputs.items() if rank in x.shards}
            shards = {name: np.array(x.shards[rank], order="C") for name, x in held.items()}
            types = {name: str(x.type) for name, x in held.items()}
            if held:
                save_file(shards, self.folder / f"out.{rank}.safetensors", types)

    def run(self):
        case, backend, made = self.case, self.backend, {}
        if case["setup"] and case["setup"] not in backend.setups:
            raise UnsupportedError(f"no setup={case['setup']}")
        files = {rank: load_file(self.folder / f"in.{rank}.safetensors") for rank in self.ranks}
        fed = {}
        for x in case["inputs"]:
            shards = {rank: own[x["name"]] for rank, own in files.items() if x["name"] in own}
            fed[x["name"]] = backend.place(Sharded(self.type_of(x), shards))
        for kind, offset in SEEDS.items():
            if draws := [x for x in case["outputs"] if x["draw"] == kind]:
                self.seed(offset)
            made |= {x["name"]: self.draw(x) for x in draws}
        self.seed(0)

        cotangent = fed.pop("cotangent", None)
        results = [x["name"] for x in case["outputs"] if x["kind"] == "result"]
        gradients = {x["of"]: x["name"] for x in case["outputs"] if x["kind"] == "gradient"}

        def program(inputs):
            values = dict(zip(fed, inputs, strict=True))
            for self.step, step in enumerate(case["steps"]):
                given = self.call(step, [values[name] for name in step["operands"]])
                names = [x["name"] for x in step["results"]]
                values |= zip(names, given if len(names) > 1 else [given], strict=True)
            return [values[name] for name in results]

        if not case["backward"]:
            return made | dict(zip(results, backend.forward(program, [*fed.values()]), strict=True))
        wanted = [list(fed).index(name) for name in gradients]
        outputs, found = backend.backward(program, [*fed.values()], wanted, cotangent)
        made |= zip([*results, *gradients.values()], [*outputs, *found], strict=True)
        for x in (x for x in case["outputs"] if x["kind"] == "update"):
            rate = case["backward"]["learning_rate"]
            change = self.ops["mul"](made[gradients[x["of"]]], scalar=-rate)
            made[x["name"]] = self.ops["add"](fed[x["of"]], change)
        return made

    def seed(self, offset):
        for generator in (False, True) if offset is not None else ():
            self.backend.seed(self.case["seed"] + offset + generator, generator)

    def draw(self, output):
        steps = enumerate(self.case["steps"])
        self.step, step = next(x for x in steps if x[1]["results"][0]["name"] == output["of"])
        return self.call({**step, "arguments": step["arguments"] | {"out": output}}, [])

    def call(self, step, operands):
        arguments = {name: self.argument(name, x) for name, x in step["arguments"].items()}
        return self.ops[step["op"]](*operands, **arguments)

    def argument(self, name, value):
        if name in ("to", "gradto"):
            return Layout.parse(value)
        if isinstance(value, list):
            return tuple(self.argument(name, each) for each in value)
        readers = {"out": self.type_of, "dtype": parse_dtype, "mesh": self.meshes.__getitem__}
        return float(value) if value in ("inf", "-inf") else readers.get(name, lambda x: x)(value)

    def type_of(self, x):
        mesh, layout = self.meshes[x["mesh"]], Layout.parse(x["layout"])
        return TensorType(parse_dtype(x["dtype"]), tuple(x["shape"]), mesh, layout)
