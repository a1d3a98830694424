"""A real MySQL for Frazil to capture, and the judge of what it has captured."""

import getpass
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pymysql
import pytest
from pymysql.constants import CLIENT

from harness.captures import PASSWORD, capture_clause
from harness.database import Database
from harness.frazil import Frazil
from harness.process import HOST, Process, free_port, install
from harness.support import assert_same_rows, eventually, unique_name

# The server's own zone is not UTC, so that a capture that did not choose one would misread times.
SETTINGS = ["gtid-mode=ON", "enforce-gtid-consistency=ON", "default-time-zone=+05:30", "mysqlx=OFF"]
SETTINGS += ["performance-schema=OFF", "socket=mysql.sock", f"bind-address={HOST}"]


class MysqlServer:
    def __init__(self, directory: Path):
        self.port, self._directory = free_port(), directory
        self._command = [
            install("mysql") / "mysqld",
            "--no-defaults",
            f"--user={getpass.getuser()}",
        ]
        self._command += [f"--datadir={directory / 'data'}"]
        self.process: Process | None = None

    @classmethod
    @contextmanager
    def running(cls, directory: Path) -> Iterator["MysqlServer"]:
        server = cls(directory)
        subprocess.run([*server._command, "--initialize-insecure"], check=True, capture_output=True)
        try:
            server.start()
            yield server
        finally:
            server.crash()

    def start(self) -> None:
        command = [*self._command, f"--port={self.port}", *(f"--{it}" for it in SETTINGS)]
        self.process = Process(command, self._directory / "mysql.log")
        self.process.wait_until(lambda: self.connect().close() is None, (pymysql.OperationalError,))

    def crash(self) -> None:
        self.process.stop(signal.SIGKILL)

    def connect(self, database: str | None = None) -> pymysql.Connection:
        return pymysql.connect(
            host=HOST,
            port=self.port,
            user="root",
            database=database,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            init_command="SET time_zone = '+00:00', sql_mode = ''",
        )


class Mysql:
    """A new database, with a user of the same name who may do no more than a capture needs."""

    def __init__(self, server: MysqlServer):
        self.server, self.name = server, unique_name("shop")
        with server.connect() as connection:
            run(connection, f"CREATE DATABASE {self.name} CHARSET utf8mb4")
        self.execute(f"""
            CREATE USER {self.name} IDENTIFIED BY "{PASSWORD}";
            GRANT SELECT, LOCK TABLES ON {self.name}.* TO {self.name};
            GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {self.name}""")

    def connect(self) -> pymysql.Connection:
        return self.server.connect(self.name)

    def execute(self, sql: str) -> list[tuple]:
        with self.connect() as connection:
            return run(connection, sql)

    def clause(self, table: str | None = None, **others) -> str:
        return capture_clause("mysql-cdc", self.server.port, self.name, table, others)

    def mirror(self, frazil: Database, *tables: str) -> None:
        """Makes the source `shop`, and a table of the same name for each of these."""
        frazil.execute(f"CREATE SOURCE IF NOT EXISTS shop {self.clause()}")
        for table in tables:
            frazil.execute(f"CREATE TABLE {table} (*) FROM shop TABLE '{self.name}.{table}'")

    def mirror_through_a_kill(self, frazil: Frazil, table: str, rows: int) -> None:
        """Starts the server, kills it amid the load, and lets it resume once rows have moved both
        ways past its cursor. The table's `id` counts from 1 to `rows`."""
        frazil.start({"FAILPOINTS": "after-load-boundary=1*off->return"})
        with pytest.raises(psycopg.OperationalError):
            self.mirror(frazil, table)
        frazil.kill()
        self.execute(f"""
            DELETE FROM {table} WHERE id % 100 = 0; UPDATE {table} SET id = -id WHERE id % 100 = 1;
            UPDATE {table} SET id = id + {rows} WHERE id % 100 = 2""")
        frazil.start()
        frazil.execute("WAIT")

    def await_equal(self, frazil: Database, query: str, here: str | None = None) -> None:
        """Waits until Frazil answers `query` as this database answers it, or answers `here`."""
        wanted = self.execute(here or query)
        eventually(lambda: assert_same_rows(frazil.rows(query), wanted, query))


def run(connection: pymysql.Connection, sql: str) -> list[tuple]:
    """Gives the rows of the last statement."""
    with connection.cursor() as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall()
        while cursor.nextset():
            rows = cursor.fetchall()
        return list(rows)
