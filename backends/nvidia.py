"""NVIDIA's driver, and the versions of CUDA that it can run."""

import subprocess
from contextlib import suppress

from sbpcheck.backends.protocol import UnsupportedError

LEAST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version, from its release notes
_UNKNOWN = "unknown"


def driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        return subprocess.check_output(query, text=True, timeout=30).split()[0]
    return _UNKNOWN


def checked_driver(package: str, cuda: str) -> str:
    """Its version. Raises `UnsupportedError` if it is too old for a package's version of CUDA."""
    driver, least = driver_version(), LEAST_DRIVERS.get(cuda.partition(".")[0], 0)
    if (major := driver.partition(".")[0]).isdigit() and int(major) < least:
        raise UnsupportedError(
            f"{package} is built for CUDA {cuda}, which needs NVIDIA's driver {least} or later, "
            f"and this machine has {driver}; upgrade the driver, or use a build for an older CUDA"
        )
    return driver
