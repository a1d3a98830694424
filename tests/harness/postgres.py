"""A real Postgres, the judge of what a query should give."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from harness.database import Database
from harness.process import HOST, Process, free_port, install
from harness.support import unique_name

SETTINGS = ["TimeZone=UTC", "fsync=off", "jit=off", "unix_socket_directories="]


class Postgres(Database):
    def __init__(self, port: int, launch: Callable[[], Process]):
        super().__init__(f"postgresql://postgres@{HOST}:{port}/postgres")
        self.port, self._launch = port, launch
        self.process: Process | None = None

    def start(self) -> None:
        self.process = self._launch()
        self.process.wait_until(lambda: self.value("SELECT true"), (psycopg.OperationalError,))

    def crash(self) -> None:
        """Ends it with no checkpoint, so that it must recover from its log."""
        self.disconnect()
        self.process.stop(signal.SIGQUIT)

    @classmethod
    @contextmanager
    def running(cls, *settings: str, identity: bytes | None = None) -> Iterator["Postgres"]:
        """With an `identity`, a key and a certificate in PEM, users must connect through TLS."""
        programs, port = install("postgres"), free_port()
        # Not under pytest's own directory, which only its owner can enter.
        with tempfile.TemporaryDirectory(prefix="frazil-postgres-") as name:
            directory = Path(name)
            launch = {"cwd": directory}
            if os.geteuid() == 0:
                nobody = pwd.getpwnam("nobody")
                shutil.chown(directory, nobody.pw_uid, nobody.pw_gid)
                launch |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

            initdb = [programs / "initdb", "--pgdata=data", "--username=postgres", "--auth=trust"]
            initdb += ["--encoding=UTF8", "--locale=C", "--no-sync"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **launch)
            way = "hostssl" if identity else "host"
            access = f"host all postgres,nobody all trust\n{way} all all all scram-sha-256\n"
            (directory / "data" / "pg_hba.conf").write_text(access)
            if identity:
                (directory / "data" / "server.key").write_bytes(identity)
                (directory / "data" / "server.key").chmod(0o600)
                os.chown(directory / "data" / "server.key", directory.stat().st_uid, -1)
                settings += ("ssl=on", "ssl_cert_file=server.key")

            command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", port]
            command += [f"--{setting}" for setting in [*SETTINGS, *settings]]
            server = cls(port, lambda: Process(command, directory / "postgres.log", **launch))
            try:
                server.start()
                yield server
            finally:
                server.crash()

    @contextmanager
    def empty_database(self) -> Iterator[Database]:
        """Roles belong to the whole server, so those made meanwhile go with the database."""
        name, roles = unique_name("test"), self._roles()
        self.execute(f"CREATE DATABASE {name}")
        database = Database(f"{self.url.rpartition('/')[0]}/{name}")
        try:
            yield database
        finally:
            database.disconnect()
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")
            for role in self._roles() - roles:
                self.execute(f"DROP ROLE {role}")

    def _roles(self) -> set[str]:
        return {role for (role,) in self.rows("SELECT quote_ident(rolname) FROM pg_roles")}
