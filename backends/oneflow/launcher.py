"""`python launcher.py N COMMAND...` runs N copies of a command, as mpiexec does.

If one copy fails, or the launcher gets SIGTERM, it kills the rest. The copies stay in the caller's
process group, so whatever ends that group ends them too.
"""

import contextlib
import os
import signal
import sys


def command(size: int) -> list[str]:
    # -I and -S: it needs only the standard library, and so starts in a few milliseconds.
    return [sys.executable, "-I", "-S", __file__, str(size)]


def main(size: int, program: list[str]) -> int:
    """The exit code of the first copy that fails, as a shell gives it, or else 0."""
    running = {os.posix_spawn(program[0], program, os.environ) for _ in range(size)}

    def kill_running(*_: object) -> None:
        for pid in running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    signal.signal(signal.SIGTERM, kill_running)
    failure = 0
    while running:
        pid, status = os.wait()
        running.remove(pid)
        if (code := os.waitstatus_to_exitcode(status)) and not failure:
            failure = code if code > 0 else 128 - code
            kill_running()
    return failure


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
