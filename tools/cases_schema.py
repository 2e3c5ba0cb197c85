"""Write docs/cases.schema.json from the classes of the export format."""

import json
from pathlib import Path

import msgspec

from sbpcheck.exchange.formats import ExportedCase

PATH = Path(__file__).resolve().parents[1] / "docs" / "cases.schema.json"


def schema() -> dict[str, object]:
    made = msgspec.json.schema(ExportedCase)
    for definition in made["$defs"].values():
        definition["description"] = " ".join(definition["description"].split())
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **made}


if __name__ == "__main__":
    PATH.write_text(json.dumps(schema(), indent=2) + "\n")
