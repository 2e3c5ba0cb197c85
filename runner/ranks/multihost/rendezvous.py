"""The world that torchrun started, as its environment variables tell of it."""

import hashlib
import ipaddress
import math
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from sbpcheck import backends, fixtures, oracle, ranks, reports, suites
from sbpcheck.oracle import InputError
from sbpcheck.oracle.limits import MAX_RANKS

_NEEDED = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_JOIN_SECONDS = 300


@dataclass(frozen=True)
class Rendezvous:
    """Process 0 is the runner, and listens at `address` and `port`. The others are its agents."""

    rank: int
    local_rank: int
    size: int
    address: str
    port: int
    key: bytes  # what the processes of one run share, and prove to each other
    patience: float  # seconds to wait for the others

    @staticmethod
    def from_environment(names: Mapping[str, str] = os.environ) -> "Rendezvous | None":
        if not all(names.get(name) for name in _NEEDED):
            return None
        size = _number(names, "WORLD_SIZE", 1, MAX_RANKS)
        rank = _number(names, "RANK", 0, size - 1)
        # torchrun's own store holds MASTER_PORT.
        after = _number(names, "MASTER_PORT", 1, 65535) % 65535 + 1
        port = _number(names, "SBPCHECK_PORT", 1, 65535) if "SBPCHECK_PORT" in names else after
        one_host = names.get("LOCAL_WORLD_SIZE") == names["WORLD_SIZE"]
        shared = (
            names.get(name, "") for name in ("SBPCHECK_TOKEN", "TORCHELASTIC_RUN_ID", "WORLD_SIZE")
        )
        given = "SBPCHECK_JOIN_SECONDS" in names
        return Rendezvous(
            rank=rank,
            local_rank=_number(names, "LOCAL_RANK", 0, rank),
            size=size,
            address="127.0.0.1" if one_host else names["MASTER_ADDR"].strip(),
            port=port,
            key=hashlib.sha256(os.fsencode("\0".join(shared))).digest(),
            patience=_number(names, "SBPCHECK_JOIN_SECONDS", 1, 10**6) if given else _JOIN_SECONDS,
        )

    def listening_address(self) -> tuple[socket.AddressFamily, str]:
        family, _, _, _, where = socket.getaddrinfo(self.address, None, type=socket.SOCK_STREAM)[0]
        found = str(where[0])
        # Many hosts list their own name under 127.0.1.1, which no other host can reach.
        misleading = is_loopback(found) and self.address not in (found, "localhost")
        return family, "" if misleading else found


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.partition("%")[0]).is_loopback


def release() -> str:
    """This copy of sbpcheck. Checkouts share a version number, so it has a digest of the code."""
    digest = hashlib.sha256()
    for package in (oracle, fixtures, suites, backends, reports, ranks):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{version('sbpcheck')} ({digest.hexdigest()[:8]})"


def _number(names: Mapping[str, str], name: str, least: int, most: float = math.inf) -> int:
    text = names[name].strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise InputError(f"{name} is {text[:40]!r}; set it to a number from {least} to {most}")
    return int(text)
