"""What the benchmarks share: a server of their own, and the reading of their arguments."""

import argparse
import importlib.resources
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import psycopg
from pyiceberg.catalog.rest import RestCatalog

HOST = "127.0.0.1"
T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    peak_memory: int


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    sql: psycopg.Connection
    catalog: RestCatalog
    url: str

    def usage(self) -> Usage:
        """What every thread of the process has used since it started."""
        pid = self.process.pid
        # The id of a process's clock, as Linux's clock_getcpuclockid makes it.
        return Usage(time.clock_gettime((~pid << 3) | 2), peak_memory(pid))

    def settle(self) -> Usage:
        """Waits for background work to end, such as compaction."""
        pause, before = 0.2, self.usage()
        while True:
            time.sleep(pause)
            before, since = self.usage(), before
            if before.cpu_seconds - since.cpu_seconds < pause / 20:
                return before

    def bytes_read(self) -> int:
        """From files and pipes."""
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])

    def value(self, query: str) -> Any:
        return self.sql.execute(query).fetchall()[0][0]

    def await_rows(self, count: int, pause: float = 0.05) -> None:
        """Until its sources have read so many rows, and all that follows them has those."""
        sources = "SELECT sum(rows_read), sum(rows_rejected), max(error) FROM frazil.sources"
        others = "SELECT error FROM frazil.views UNION ALL SELECT error FROM frazil.sinks"

        def has_read_all() -> bool:
            ((read, rejected, error),) = self.sql.execute(sources).fetchall()
            if rejected or error:
                sys.exit(f"the sources rejected {rejected} rows, and their error is: {error}")
            return bool(read >= count)

        wait_for("the sources", has_read_all, timeout=3600, pause=pause)
        if error := self.value(f"SELECT max(error) FROM ({others})"):
            sys.exit(error)


def attach(server: Server) -> duckdb.DuckDBPyConnection:
    """DuckDB, with the server's catalog as `lake`. The extensions come from their wheels, so that
    it downloads nothing."""
    reader = duckdb.connect(config={"autoinstall_known_extensions": False})
    for extension in ("avro", "httpfs", "iceberg"):
        wheel = Path(str(importlib.resources.files(f"duckdb_extension_{extension}")))
        reader.load_extension(str(next(wheel.rglob(f"{extension}.duckdb_extension"))))
    uri = server.catalog.uri
    reader.execute(f"ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{uri}', AUTHORIZATION_TYPE 'none')")
    return reader


def peak_memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def p99(samples: list[float]) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


def spread(samples: list[float]) -> str:
    """Half their range, as a share of their median."""
    if len(samples) == 1:
        return "once"
    return f"±{(max(samples) - min(samples)) / 2 / statistics.median(samples):.0%}"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf


def report(figures: list[Figure]) -> int:
    """Prints whether each is within its limit, and gives the exit status."""
    failed = [figure for figure in figures if not figure.least <= figure.value <= figure.most]
    print()
    for figure in figures:
        limit = f"at most {figure.most}" if figure.most < math.inf else f"at least {figure.least}"
        verdict = "FAILED" if figure in failed else "Passed"
        print(f"{verdict}: {figure.name}: {figure.value:.2f} ({limit})")
    return int(bool(failed))


def wait_for(what: str, is_ready: Callable[[], bool], timeout: float, pause: float) -> None:
    deadline = time.monotonic() + timeout
    while not is_ready():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(pause)


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def serve(binary: Path, *flags: str) -> Iterator[Server]:
    """A server on a new data directory."""
    sql_port, http_port = free_ports()

    def is_listening() -> bool:
        if process.poll() is not None:
            sys.exit(f"the server ended with status {process.returncode}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, sql_port)) == 0

    with tempfile.TemporaryDirectory(prefix="frazil-bench-") as data:
        command = [str(binary), "serve", "--data-dir", data, *flags]
        command += ["--listen", f"{HOST}:{sql_port}", "--http", f"{HOST}:{http_port}"]
        process = subprocess.Popen(command, env={"FRAZIL_LOG": "warn", **os.environ})
        try:
            wait_for("the server", is_listening, timeout=60, pause=0.05)
            url = f"postgresql://root@{HOST}:{sql_port}/dev"
            with psycopg.connect(url, autocommit=True) as sql:
                uri = f"http://{HOST}:{http_port}/iceberg"
                yield Server(process, sql, RestCatalog("frazil", uri=uri), url)
        finally:
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Setup:
    """What every part of `make bench` is given."""

    programs: Path
    events: int
    rounds: int
    # The names of the queries to run, or none for all.
    queries: list[str]
    # The seconds after which a measurement is not repeated.
    patience: float = math.inf

    def repeat(self, measure: Callable[[], T]) -> list[T]:
        """Short runs are the noisy ones, so they get all their rounds."""
        samples, deadline = list[T](), time.monotonic() + self.patience
        while len(samples) < self.rounds and (not samples or time.monotonic() < deadline):
            samples.append(measure())
        return samples

    def serve(self, *flags: str) -> AbstractContextManager[Server]:
        return serve(self.programs / "frazil", *flags)

    def wants(self, query: str) -> bool:
        return not self.queries or query in self.queries


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def built_programs(profile: str) -> Path:
    """The directory in which a build of this profile has left its programs."""
    binaries = Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve() / profile
    if not (binaries / "frazil").is_file():
        sys.exit(f"{binaries / 'frazil'} is missing: run `make bench`, or set CARGO_TARGET_DIR")
    return binaries
