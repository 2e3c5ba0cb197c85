"""A network of its own, for a framework that listens on every interface whatever it is told."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

OPT_OUT = "SBPCHECK_OPEN_NETWORK"
# Linux's CLONE_NEWNET and CLONE_NEWUSER; its SIOCSIFFLAGS and IFF_UP.
_NETWORK, _USER = 0x40000000, 0x10000000
_SET_FLAGS, _UP = 0x8914, 1


def enter_private_network() -> None:
    """Leave this process and its children nothing but loopback. Call it before any thread starts.

    Raises `OSError` if the system does not allow that.
    """
    if os.environ.get(OPT_OUT) == "1":
        return
    if sys.platform != "linux":
        raise OSError("only Linux has network namespaces")
    unshare, user, group = ctypes.CDLL(None, use_errno=True).unshare, os.geteuid(), os.getegid()
    if unshare(_NETWORK):  # That takes root, which anyone is in a user namespace.
        if unshare(_USER | _NETWORK):
            raise OSError(os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
