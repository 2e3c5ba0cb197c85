"""What is particular to JAX: the call reaches the ranks as a pickle, and their hosts stay."""

import subprocess
import sys
import textwrap
import threading

import pytest

import sbpcheck as api
from sbpcheck.api import running

jax = pytest.importorskip("jax")
jnp = jax.numpy

ONE_CASE = {"meshes": ["2"], "layouts": ["S0"], "raise_exception": False}


def test_a_closure_runs_in_both_modes_and_the_next_call_has_the_same_hosts():
    scale = jnp.arange(4.0)
    first = api.check(lambda x: x * scale + jnp.arange(4), jnp.ones((2, 4)), **ONE_CASE)
    kept = dict(running._KEPT)
    second = api.check(
        lambda x: x.sum(0), jnp.ones((2, 4)), reference=lambda x: x.mean(0), **ONE_CASE
    )
    assert [(x.mode, x.status) for x in first.results] == [
        ("auto-jit", "pass"),
        ("explicit-jit", "pass"),
    ]
    assert [x.status for x in second.results] == ["wrong", "wrong"]
    assert kept
    assert kept == running._KEPT


def test_a_function_that_needs_its_values_runs_in_an_eager_mode():
    def branching(x):
        return x if x.sum() > 0 else -x

    jitted = api.check(branching, jnp.ones(4), grad=False, **ONE_CASE)
    assert {(x.status, "eager mode" in x.reason) for x in jitted.results} == {("unsupported", True)}
    assert api.check(branching, jnp.ones(4), mode="explicit-eager", **ONE_CASE).ok


def test_a_function_that_cannot_be_sent_is_refused_by_name():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="fn cannot be sent"):
        api.check(lambda x: x * lock.locked(), jnp.ones(4))


def test_a_module_that_makes_arrays_is_imported_after_the_fork(sbpcheck, tmp_path):
    module = """
        import jax.numpy as jnp, sbpcheck
        sbpcheck.register("exp", sbpcheck.check, jnp.exp, jnp.ones(4), meshes=["2"], layouts=["S0"])
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(module))
    done = sbpcheck("run", "user/*", "--backend", "jax", "--import", "mine", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    ran = [(case["id"], case["mode"]) for case in sbpcheck.results()["cases"]]
    assert ran == [
        ("user/exp/2/f32:4:S0/backward=1", mode) for mode in ("auto-jit", "explicit-jit")
    ]


def test_a_module_of_tests_with_devices_and_a_mesh_of_its_own(tmp_path):
    module = """
        import jax, sbpcheck

        jax.config.update("jax_num_cpu_devices", 4)
        MESH, SPLIT = jax.make_mesh((2,), ("tp",)), jax.sharding.PartitionSpec("tp")

        def mapped(inner):
            return jax.shard_map(inner, mesh=MESH, in_specs=SPLIT, out_specs=SPLIT)

        def statuses(inner):
            fn = lambda x: mapped(inner)(jax.reshard(x, jax.NamedSharding(MESH, SPLIT)))
            options = {"meshes": ["2"], "layouts": ["S0"], "mode": "explicit-jit"}
            report = sbpcheck.check(fn, jax.numpy.ones(4), **options, raise_exception=False)
            return [result.status for result in report.results]

        def test_it():
            assert statuses(jax.numpy.exp) + statuses(jax.numpy.cumsum) == ["pass", "wrong"]
    """
    (tmp_path / "test_mine.py").write_text(textwrap.dedent(module))
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
