"""Child processes, their ports and their programs."""

import os
import random
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.support import eventually

HOST = "127.0.0.1"
REPOSITORY = Path(__file__).parents[2]

# Below the range that the kernel gives to clients, so that none takes a port during a restart.
_ports = iter(random.SystemRandom().sample(range(20_000, 32_768), 12_768))
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    """A port that nothing listens on, and that no earlier call has returned."""
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise RuntimeError("no port is free")


def http_get(url: str) -> tuple[int, str]:
    """The status and body of the reply, whatever the status."""
    try:
        with _direct.open(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as reply:
        return reply.code, reply.read().decode()


def install(tool: str) -> Path:
    """Installs a tool if it is missing, and returns the directory of its programs."""
    command = [REPOSITORY / "scripts" / "install.sh", tool]
    return Path(subprocess.check_output(command, text=True).strip())


class Process:
    """A child whose output is appended to a log. As a context manager, it is killed on leaving."""

    def __init__(self, command: Sequence, log: Path, env: Mapping[str, str] | None = None, **popen):
        self.name, self._log = Path(command[0]).name, log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **popen,
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_) -> None:
        self.stop(signal.SIGKILL)

    @property
    def pid(self) -> int:
        return self._child.pid

    def is_running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_until(self, ready: Callable, retry_on: tuple = (OSError,), timeout: float = 120):
        """Like `eventually`, but raises ChildExited as soon as the process has ended."""

        def check():
            if not self.is_running():
                status = self._child.returncode
                raise ChildExited(f"{self.name} ended with {status}:\n{self.output()[-4000:]}")
            return ready()

        return eventually(check, timeout, retry_on)

    def wait(self, timeout: float = 60) -> int:
        """The exit status, or minus the signal that ended the process."""
        return self._child.wait(timeout)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self._child.send_signal(how)
        try:
            return self.wait()
        finally:
            self._child.kill()


class ChildExited(Exception):
    pass
