"""Make `sbpcheck.*` resolve to this checkout: `.venv/bin/python tools/link_checkout.py`.

The package is put together from several top-level folders. An editable install does that with an
import hook, which mypy and editors cannot follow. So this builds the package out of symbolic links
to those folders, and puts it on the path of the Python that runs it.
"""

import shutil
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "build" / "checkout" / "sbpcheck"
FOLDERS = ("oracle", "fixtures", "suites", "backends", "reports")


def link(package: Path = PACKAGE) -> None:
    shutil.rmtree(package, ignore_errors=True)  # It removes links, and not what they point to.
    package.mkdir(parents=True)
    for target in [*(ROOT / "runner").iterdir(), *(ROOT / name for name in FOLDERS)]:
        if target.name != "__pycache__":
            (package / target.name).symlink_to(target)


if __name__ == "__main__":
    link()
    Path(sysconfig.get_path("purelib"), "sbpcheck-checkout.pth").write_text(f"{PACKAGE.parent}\n")
    print(f"sbpcheck resolves to {ROOT}")
