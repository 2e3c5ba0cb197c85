"""Frameworks that listen on every interface get a network of their own."""

import os
import subprocess
import sys

import pytest

from sbpcheck.backends import Sim, registry
from sbpcheck.backends.isolation import OPT_OUT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")

PROGRAM = """
import ctypes, os, socket, sys
from sbpcheck.backends.isolation import enter_private_network

if sys.argv[1] == "nobody" and os.geteuid() == 0:
    os.setgid(65534), os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, which an exec would do
before = os.readlink("/proc/self/ns/net"), os.geteuid()
try:
    enter_private_network()
except OSError:
    sys.exit(77)
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.socket().connect(server.getsockname())
print(os.readlink("/proc/self/ns/net") != before[0], os.geteuid() == before[1])
"""


@pytest.mark.parametrize(
    ("user", "opt_out", "moved"), [("own", "", True), ("nobody", "", True), ("own", "1", False)]
)
def test_loopback_works_there(user, opt_out, moved):
    environment = {**os.environ, OPT_OUT: opt_out, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", PROGRAM, user]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this system allows no network namespace")
    assert done.stdout.split() == [str(moved), "True"], done.stderr


@pytest.mark.parametrize("name", ["oneflow", "paddle", "mindspore"])
def test_without_one_they_do_not_start(monkeypatch, name):
    def refuse():
        raise OSError("not permitted")

    monkeypatch.setattr(registry, "enter_private_network", refuse)
    monkeypatch.setattr(registry.importlib.util, "find_spec", lambda name: True)
    with pytest.raises(registry.CannotRunError, match=f"not permitted.*{OPT_OUT}=1"):
        registry.prepare(name)
    registry.prepare("jax")


def test_an_adapter_that_extends_one_of_them_gets_one_too(monkeypatch):
    entered = []
    monkeypatch.setattr(registry, "enter_private_network", lambda: entered.append(True))
    base = type("PaddleBackend", (), {"__module__": "sbpcheck.backends.paddle.adapter"})
    registry.confine("mine:Plain", Sim())
    registry.confine("paddle", base())  # That one has it already.
    assert entered == []
    registry.confine("mine:Mine", type("Mine", (base,), {})())
    assert entered == [True]
