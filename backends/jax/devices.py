"""Starting JAX's client, with a device for each rank. Nothing here may run before the fork."""

import os
from importlib.util import find_spec
from typing import Any

import jax

from sbpcheck.backends.nvidia import LEAST_DRIVERS, checked_driver, driver_version
from sbpcheck.backends.protocol import Gpus, UnsupportedError, World

_SETTINGS = {
    "jax_enable_x64": True,  # or 64-bit inputs are silently cut to 32
    "jax_default_matmul_precision": "highest",  # or a GPU multiplies f32 as TF32
    "jax_traceback_filtering": "off",  # so that an error's location is where it was raised
    "jax_traceback_in_locations_limit": 0,  # Source lines in compiled code only cost time.
}


def find_gpus() -> Gpus:
    _take_memory_on_demand()
    try:
        gpus = jax.devices("cuda")
    except RuntimeError as error:
        for cuda in (n for n in LEAST_DRIVERS if find_spec(f"jax_cuda{n}_plugin")):
            checked_driver(f"jax[cuda{cuda}]", cuda)
        raise UnsupportedError(
            f"jax {jax.__version__} finds no GPU; it needs a driver and an extra such as "
            f"jax[cuda13] ({' '.join(str(error).split())})"
        ) from None
    cuda = str(gpus[0].client.platform_version).rpartition("cuda ")[2]
    return Gpus([gpu.device_kind for gpu in gpus], {"cuda": cuda, "driver": driver_version()})


def start_client(world: World) -> list[Any]:
    """The device of each rank."""
    if len(set(world.gpus)) < len(world.gpus):
        raise UnsupportedError(
            "JAX has one device for each GPU, and a mesh cannot hold a device twice; "
            "drop --share-gpus, and use --max-ranks for the GPUs that there are"
        )
    for name, value in _SETTINGS.items():
        _configure(name, value)
    _configure("jax_platforms", "cuda,cpu" if world.gpus else "cpu")  # Callbacks need a CPU.
    if world.gpus:
        _take_memory_on_demand()
        _configure("jax_cuda_visible_devices", ",".join(map(str, sorted(world.gpus))))
        by_number = {gpu.local_hardware_id: gpu for gpu in jax.devices()}
        return [by_number[number] for number in world.gpus]
    flags = _quick_code_generation()
    if hasattr(jax.config, "jax_num_cpu_devices"):
        _configure("jax_num_cpu_devices", world.size)
    else:  # jax 0.4
        flags.append(f"--xla_force_host_platform_device_count={world.size}")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    return list(jax.devices())


def device_name(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


def _quick_code_generation() -> list[str]:
    """Most of a case's time would go to making fast machine code, long after it is partitioned.

    It returns the flags for XLA that help too. A user who sets the variable gets none of this.
    """
    if "JAX_DISABLE_MOST_OPTIMIZATIONS" in os.environ:
        return []
    _configure("jax_disable_most_optimizations", True)
    if not jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know.
        return []
    return ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]


def _take_memory_on_demand() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _configure(name: str, value: object) -> None:
    config: Any = jax.config
    config.update(name, value)
