"""`sbpcheck.check`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sbpcheck.api.calls import make_call
from sbpcheck.api.report import Report
from sbpcheck.api.running import run_call
from sbpcheck.api.scripts import as_written, with_scripts
from sbpcheck.oracle.tensors.mesh import MeshLike


def check(
    fn: Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    meshes: Sequence[MeshLike] = ("2", "3", "2x2"),
    layouts: Sequence[Sequence[str]] | None = None,
    grad: bool = True,
    reference: Callable[..., Any] | None = None,
    local: bool = False,
    out: str | Sequence[str] | None = None,
    backend: str | None = None,
    mode: str | None = None,
    name: str | None = None,
    device: str = "cpu",
    timeout: float | None = None,
    raise_exception: bool = True,
) -> Report:
    """Run `fn` on sharded tensors, and hold each rank's shard to the result on one device.

    Args:
        fn: A function of torch tensors or of JAX arrays.
        args: Example arguments. Each tensor among them, also in a pytree, is laid out in turn.
        kwargs: More of them, by keyword.
        meshes: Their shapes, such as "2" and "2x2". The axes are named "x", "y" and "z".
        layouts: The combinations to try, each with a string for each tensor, as in
            `[("S1", "B")]`. By default all over S, B and P, up to 64 on a mesh.
        grad: Whether to check the gradient of every float tensor too.
        reference: What is called on whole tensors on one device. By default, `fn`.
        local: Call `fn(mesh, *shards)` on plain shards. It needs `layouts`, `reference` and `out`.
        out: With `local`, the layout that `fn` claims for its results, or one for each.
        backend: As `--backend`. By default, "dtensor" or "jax", as the examples are.
        mode: As `--mode`. By default "eager" on torch, and "explicit-jit" and "auto-jit" on JAX.
        name: For the ids, which are `user/NAME/...`. By default, the function's own.
        device: As `--device`.
        timeout: The seconds after which one layout counts as a hang.
        raise_exception: Whether a report that is not `ok` raises.

    Raises:
        AssertionError: The report is not `ok`. It is the error's `report`.
        ValueError: An argument of `check` itself is bad.
    """
    __tracebackhide__ = True  # for pytest
    option, adapter, call = make_call(
        fn, args, kwargs, meshes, layouts, grad, reference, local, out, backend, mode, name
    )
    options = {"kwargs": kwargs, "reference": reference, "local": local, "out": out}
    written = as_written(check, fn, *args, **options, backend=backend, name=name)
    results = run_call(option, adapter, call, device, timeout)
    return Report(with_scripts(results, adapter, call, written)).checked(raise_exception)
