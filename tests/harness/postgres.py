"""A real Postgres, the judge of what a query should give."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from harness.database import Database
from harness.process import HOST, Process, free_port, install
from harness.support import unique_name

SETTINGS = ["TimeZone=UTC", "fsync=off", "jit=off", "unix_socket_directories="]


class Postgres(Database):
    @classmethod
    @contextmanager
    def running(cls) -> Iterator["Postgres"]:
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

            command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", port]
            command += [f"--{setting}" for setting in SETTINGS]
            server = cls(f"postgresql://postgres@{HOST}:{port}/postgres")
            process = Process(command, directory / "postgres.log", **launch)
            try:
                process.wait_until(lambda: server.value("SELECT true"), (psycopg.OperationalError,))
                yield server
            finally:
                server.disconnect()
                process.stop(signal.SIGQUIT)

    @contextmanager
    def empty_database(self) -> Iterator[Database]:
        name = unique_name("test")
        self.execute(f"CREATE DATABASE {name}")
        database = Database(f"{self.url.rpartition('/')[0]}/{name}")
        try:
            yield database
        finally:
            database.disconnect()
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")
