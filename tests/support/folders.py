"""Where the tests find their files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
SAMPLES = ROOT / "tests" / "samples"
PLANTED = ROOT / "tests" / "planted"  # backends with faults, for --backend module:Class
FRAMEWORK_FAULTS = ROOT / "tests" / "framework_faults"
