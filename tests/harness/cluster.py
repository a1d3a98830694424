"""Several Frazil processes that are one database. It can stand in for a single server."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.database import Database
from harness.frazil import Frazil
from harness.process import HOST, free_port
from harness.support import eventually

KEY = "the key that the nodes share"


class Cluster(Database):
    """Each new connection goes to the next node. What it lacks of `Frazil` is node 0's.

    Only the first `size` of its `nodes` are in `--peers`.
    """

    def __init__(
        self,
        directory: Path,
        *flags: str,
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (HOST,) * 3,
    ):
        self.nodes = []
        for number, host in enumerate(hosts):
            (directory / f"node{number}").mkdir()
            self.nodes.append(Frazil(directory / f"node{number}", host=host))
        self.addresses, self.size = [f"{host}:{free_port()}" for host in hosts], len(hosts)
        self.flags, self.env = list(flags), {"FRAZIL_CLUSTER_KEY": KEY, **(env or {})}
        self._clients, self._victims, self._shared = itertools.count(1), itertools.count(1), None

    def __getattr__(self, name: str):
        return getattr(self.nodes[0], name)

    @property
    def members(self) -> list[Frazil]:
        return self.nodes[: self.size]

    @property
    def url(self) -> str:
        return self.nodes[next(self._clients) % self.size].url

    def configure(self, number: int) -> Frazil:
        node, peers = self.nodes[number], ",".join(self.addresses[: self.size])
        node.flags, node.env = [*self.flags, "--node", number, "--peers", peers], dict(self.env)
        return node

    def start(self, env: Mapping[str, str] | None = None) -> None:
        """Launches those that are not running, and waits until all serve."""
        for number, node in enumerate(self.members):
            if not node.is_running():
                self.configure(number).spawn(env)
        self.await_ready()

    def await_ready(self) -> None:
        def all_serve() -> bool:
            for node in self.members:
                node.process.wait_until(lambda: True)
            # The first may have answered before it learned of a loss.
            return all(node.is_ready() for node in self.members * 2)

        eventually(all_serve, timeout=120, retry_on=(OSError,))
        self.disconnect()

    def stop(self) -> int:
        """Node 0 first. The others may be between two attempts, where a signal just ends them."""
        status = self.nodes[0].stop()
        for node in self.nodes[1:]:
            if node.is_running():
                node.stop()
        self.disconnect()
        return status

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()
        self.disconnect()

    def restart(self, env: Mapping[str, str] | None = None) -> None:
        """Kills one node, a different one each time, and starts it again."""
        self.nodes[next(self._victims) % self.size].kill()
        self.start(env)

    def lose_disk(self, number: int) -> None:
        self.nodes[number].kill()
        shutil.rmtree(self.nodes[number].data_dir)

    def begin_resize(self, size: int, failpoints: Mapping[int, str] | None = None) -> None:
        """Launches every node of either size with the new `--peers`."""
        self.kill()
        before, self.size = self.size, size
        for number in range(max(before, size)):
            self.configure(number).spawn({"FAILPOINTS": (failpoints or {}).get(number, "")})

    def resize(self, size: int) -> None:
        self.begin_resize(size)
        self.await_ready()
        for leaver in self.nodes[size:]:
            assert not leaver.is_running() or leaver.process.wait() == 0

    def log(self) -> str:
        return "".join(f"== node {n}\n{node.log()}" for n, node in enumerate(self.nodes))
