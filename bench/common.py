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
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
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
    nodes: list["Node"]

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


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Node:
    """A process that can be killed, and started again on the same directory and ports."""

    def __init__(self, binary: Path, data: str, flags: Sequence[str], ports: Sequence[int]):
        sql, http = (f"{HOST}:{port}" for port in ports)
        self.url, self.http = f"postgresql://root@{sql}/dev", f"http://{http}"
        self._command = [str(binary), "serve", "--data-dir", data, *flags]
        self._command += ["--listen", sql, "--http", http]
        self.start()

    def start(self) -> None:
        settings = {
            "FRAZIL_LOG": "error" if any("--peers" in it for it in self._command) else "warn",
            "FRAZIL_CLUSTER_KEY": "only for a benchmark",
        }
        self.process = subprocess.Popen(self._command, env={**settings, **os.environ})

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def is_serving(self) -> bool:
        if self.process.poll() is not None:
            sys.exit(f"the server ended with status {self.process.returncode}")
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False


@contextmanager
def serve(binary: Path, *flags: str, nodes: int = 1) -> Iterator[Server]:
    """A server on a new data directory, or a cluster."""
    ports, started = free_ports(3 * nodes), list[Node]()
    peers = ",".join(f"{HOST}:{port}" for port in ports[2::3])
    with ExitStack() as stack:
        for number in range(nodes):
            data = stack.enter_context(tempfile.TemporaryDirectory(prefix="frazil-bench-"))
            place = [f"--node={number}", f"--peers={peers}"] * (nodes > 1)
            started.append(Node(binary, data, [*flags, *place], ports[3 * number :][:2]))
            stack.callback(started[-1].kill)
        wait_for("the server", lambda: all(it.is_serving() for it in started), 60, pause=0.05)
        first = started[0]
        with psycopg.connect(first.url, autocommit=True) as sql:
            catalog = RestCatalog("frazil", uri=f"{first.http}/iceberg")
            yield Server(first.process, sql, catalog, first.url, started)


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

    def serve(self, *flags: str, nodes: int = 1) -> AbstractContextManager[Server]:
        return serve(self.programs / "frazil", *flags, nodes=nodes)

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
