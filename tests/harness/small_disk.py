"""A file system that can be filled, in a mount namespace of its own."""

import os
import shutil
from pathlib import Path

from harness.frazil import Frazil
from harness.process import Process, install


class SmallDisk(Process):
    """The process only keeps the namespace alive."""

    def __init__(self, path: Path, mebibytes: int):
        install("namespaces")
        path.mkdir()
        script = f'mount -t tmpfs -o size={mebibytes}m disk "$0" && echo up && exec sleep infinity'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
        super().__init__(command, path.with_suffix(".log"))
        self.wait_until(lambda: "up" in self.output())
        self.path, self.from_outside = path, Path(f"/proc/{self.pid}/root{path}")
        self._ballast = self.from_outside / "ballast"

    def put_under(self, server: Frazil) -> None:
        server.data_dir = self.path / "data"
        server.launcher = ["nsenter", f"--target={self.pid}", "--user", "--mount"]
        server.launcher += ["--preserve-credentials"]

    def fill(self, left: int = 0) -> None:
        with self._ballast.open("ab") as ballast:
            while (excess := shutil.disk_usage(self.from_outside).free - left) > 0:
                try:
                    os.posix_fallocate(ballast.fileno(), os.path.getsize(self._ballast), excess)
                except OSError:
                    continue  # The server wrote in between.

    def empty(self) -> None:
        self._ballast.unlink()
