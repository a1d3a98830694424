"""A file system that can be filled and can lose power, in a mount namespace of its own."""

import os
import random
import shutil
import subprocess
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
        self._ballast, self._journal = self.from_outside / "ballast", path.with_suffix(".syncs")
        # So that a path in an Iceberg table's metadata holds outside the namespace too.
        (path / "data").symlink_to(self.from_outside / "data")

    def put_under(self, server: Frazil) -> None:
        server.data_dir = self.path / "data"
        server.launcher = ["nsenter", f"--target={self.pid}", "--user", "--mount"]
        library, source = self.path.with_suffix(".so"), Path(__file__).with_name("note_syncs.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        server.launcher += ["--preserve-credentials", "env", f"LD_PRELOAD={library}"]
        server.env["SYNC_JOURNAL"] = str(self._journal)

    def lose_unsynced(self, rng: random.Random) -> None:
        """Cuts each file somewhere after its last sync. Names that were not synced stay.

        No file is written other than at its end, and tmpfs uses no inode number twice.
        """
        synced = dict(map(int, line.split()) for line in self._journal.read_text().splitlines())
        for file in (self.from_outside / "data").rglob("*"):
            status = file.stat()
            safe = synced.get(status.st_ino, 0)
            if file.is_file() and safe < status.st_size:
                synced[status.st_ino] = rng.choice([safe, rng.randint(safe, status.st_size)])
                os.truncate(file, synced[status.st_ino])
        self._journal.write_text("".join(f"{inode} {size}\n" for inode, size in synced.items()))

    def fill(self, left: int = 0) -> None:
        with self._ballast.open("ab") as ballast:
            while (excess := shutil.disk_usage(self.from_outside).free - left) > 0:
                try:
                    os.posix_fallocate(ballast.fileno(), os.path.getsize(self._ballast), excess)
                except OSError:
                    continue  # The server wrote in between.

    def empty(self) -> None:
        self._ballast.unlink(missing_ok=True)
