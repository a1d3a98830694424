"""Hosts in network namespaces, whose links to each other can be cut or slowed.

The test runs in a namespace too, which routes between them. The hosts have no loopback: for them,
127.0.0.1 is the test's, where its services listen.
"""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.process import REPOSITORY, Process, install

INSIDE = "FRAZIL_TEST_HAS_OWN_NETWORK"
LOCALNET = "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet"


def has_own_network() -> bool:
    return INSIDE in os.environ


def run_in_own_network(test: str, *options: str) -> None:
    """In a new process, since the pools of threads in this one cannot move. It takes root."""
    install("namespaces")
    command = ["unshare", "--net", sys.executable, "-m", "pytest", "-qs", "--timeout=0", test]
    subprocess.run([*command, *options], cwd=REPOSITORY, env=os.environ | {INSIDE: "1"}, check=True)


def _run(script: str, *launcher: str) -> None:
    subprocess.run([*launcher, "sh", "-ec", script], check=True)


class Islands:
    def __init__(self):
        self.hosts: list[str] = []
        self.launchers: list[list[str]] = []
        self._repairs: list[str] = []

    @classmethod
    @contextmanager
    def made(cls, count: int, directory: Path) -> Iterator["Islands"]:
        assert has_own_network()
        islands = cls()
        with ExitStack() as stack:
            _run(f"ip link set lo up; {LOCALNET}; echo 1 > /proc/sys/net/ipv4/ip_forward")
            for number in range(count):
                keep = ["unshare", "--net", "sh", "-c", "echo up; exec sleep infinity"]
                keeper = stack.enter_context(Process(keep, directory / f"island{number}.log"))
                keeper.wait_until(lambda keeper=keeper: "up" in keeper.output())
                islands._connect(number, keeper.pid)
            yield islands

    def _connect(self, number: int, pid: int) -> None:
        router, host = f"192.0.2.{4 * number + 1}", f"192.0.2.{4 * number + 2}"
        launcher = ["nsenter", f"--target={pid}", "--net"]
        _run(f"""
            ip link add name island{number} type veth peer name uplink netns {pid}
            ip address add {router}/30 dev island{number}; ip link set island{number} up""")
        inside = f"ip address add {host}/30 dev uplink; ip link set uplink up; {LOCALNET}"
        _run(f"{inside}; ip route add default via {router}", *launcher)
        self.hosts.append(host)
        self.launchers.append(launcher)

    def cut(self, one: int, others: Iterable[int]) -> None:
        """Packets between them vanish, with no word to either. Each still reaches the services."""
        for other in others:
            for source, target in ((one, other), (other, one)):
                rule = f"from {self.hosts[source]} to {self.hosts[target]} blackhole"
                _run(f"ip rule add {rule}")
                self._repairs.append(f"ip rule delete {rule}")

    def slow(self, one: int) -> None:
        """What is sent to it waits in a queue, for up to 300 ms."""
        _run(f"tc qdisc add dev island{one} root tbf rate 500kbit burst 2k latency 300ms")
        self._repairs.append(f"tc qdisc delete dev island{one} root")

    def mend(self) -> None:
        while self._repairs:
            _run(self._repairs.pop())
