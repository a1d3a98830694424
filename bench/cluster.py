"""What it costs to be a cluster, and how soon one serves again."""

import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import psycopg

import nexmark
from common import Figure, Node, Server, Setup, seconds, wait_for
from dialects import FRAZIL
from versus_flink import CHECKED_EVENTS, Job, start

# Each side has two workers, and the same memory in all.
ALONE, SPREAD = ("--workers=2", "--memory-limit=8GiB"), ("--workers=1", "--memory-limit=4GiB")
SPLITS = 2


@dataclass(frozen=True)
class Run:
    seconds: float
    # Of each node.
    cpu_seconds: list[float]
    sent_bytes: int
    stored_bytes: int


def _flags(nodes: int) -> tuple[str, ...]:
    return SPREAD if nodes > 1 else ALONE


def _answer(setup: Setup, job: Job, nodes: int) -> Counter[tuple[object, ...]]:
    with setup.serve(*_flags(nodes), nodes=nodes) as server:
        start(server, job, f"CREATE MATERIALIZED VIEW answer AS {job.frazil.query}")
        server.await_rows(job.rows)
        return Counter(server.sql.execute(job.frazil.check).fetchall())


def _run(setup: Setup, job: Job, nodes: int) -> Run:
    with setup.serve(*_flags(nodes), nodes=nodes) as server:
        sink = f"CREATE SINK hole AS {job.frazil.query} WITH (connector = 'blackhole')"
        took = seconds(partial(start, server, job, sink))
        took += seconds(partial(server.await_rows, job.rows, 0.01))
        figures = "array_agg(cpu_seconds), sum(sent_bytes)::bigint, sum(stored_bytes)::bigint"
        return Run(took, *server.sql.execute(f"SELECT {figures} FROM frazil.nodes").fetchall()[0])


def _run_both(setup: Setup, job: Job) -> tuple[Run, Run]:
    return _run(setup, job, 1), _run(setup, job, 2)


def measure(setup: Setup) -> list[Figure]:
    """The figures after the ratio are for each event."""
    print(
        f"{'':6}{'one, s':>8}{'two, s':>8}{'ratio':>7}{'one, µs':>9}{'leader':>8}{'member':>8}",
        end="",
    )
    print(f"{'sent, B':>9}{'kept, B':>9}")
    ratios = []
    for name in filter(setup.wants, nexmark.queries(FRAZIL)):
        small = nexmark.job(name, CHECKED_EVENTS, SPLITS)
        if not (answer := _answer(setup, small, 1)) or answer != _answer(setup, small, 2):
            sys.exit(f"{name} has no rows, or others on two nodes")
        job = nexmark.job(name, setup.events, SPLITS)
        rounds = setup.repeat(partial(_run_both, setup, job))
        one, two = (
            sorted(side, key=lambda it: it.seconds)[len(side) // 2]
            for side in zip(*rounds, strict=True)
        )
        ratios.append(one.seconds / two.seconds)
        micros = (f"{cpu / setup.events * 1e6:8.2f}" for cpu in one.cpu_seconds + two.cpu_seconds)
        sizes = (f"{size / setup.events:9.1f}" for size in (two.sent_bytes, two.stored_bytes))
        print(
            f"{name:6}{one.seconds:8.2f}{two.seconds:8.2f}{ratios[-1]:7.2f} ",
            *micros,
            *sizes,
            sep="",
            flush=True,
        )
    mean = statistics.geometric_mean(ratios)
    return [Figure("Nexmark on two processes, to one with two workers", mean, least=0.8)]


def _write_and_read(node: Node, key: int) -> bool:
    with suppress(psycopg.OperationalError), psycopg.connect(node.url, autocommit=True) as sql:
        sql.execute("INSERT INTO marks VALUES (%s) ON CONFLICT DO NOTHING", [key])
        return sql.execute("SELECT max FROM newest").fetchall() == [(key,)]
    return False


def measure_return(setup: Setup) -> list[Figure]:
    """Three nodes run a join at full speed. Each is killed in turn, and started a second later."""
    job, times = nexmark.job("q4", 100 * setup.events, 3), []
    with setup.serve("--workers=1", nodes=3) as server:
        start(server, job, f"CREATE SINK hole AS {job.frazil.query} WITH (connector = 'blackhole')")
        server.sql.execute("CREATE TABLE marks (n bigint PRIMARY KEY)")
        server.sql.execute("CREATE MATERIALIZED VIEW newest AS SELECT max(n) FROM marks")
        server.await_rows(setup.events)
        for turn in range(3 * setup.rounds):
            victim, other = server.nodes[turn % 3], server.nodes[(turn + 1) % 3]
            victim.kill()
            time.sleep(1)
            started = time.monotonic()
            victim.start()
            wait_for("the cluster", partial(_write_and_read, other, turn), timeout=120, pause=0.02)
            times.append(time.monotonic() - started)
            time.sleep(2)
    print("seconds until a write is in its view:", *(f"{it:.2f}" for it in times))
    return [Figure("seconds from a killed node's return to service, worst", max(times), most=10)]


def measure_writes(setup: Setup) -> list[Figure]:
    """One client's statements, one at a time. They have no goal."""

    def millis(server: Server, statement: str, count: int) -> float:
        times = [seconds(partial(server.sql.execute, statement, [n])) for n in range(count)]
        return 1000 * statistics.median(times)

    with TemporaryDirectory(prefix="frazil-bench-") as folder:
        strict = [f"--checkpoints={folder}", "--checkpoint-interval=0"]
        for name, nodes, flags in [("one", 1, []), ("three", 3, []), ("three, strict", 3, strict)]:
            with setup.serve("--workers=1", *flags, nodes=nodes) as server:
                server.sql.execute("CREATE TABLE t (n bigint PRIMARY KEY)")
                server.sql.execute(
                    "CREATE MATERIALIZED VIEW v AS SELECT n % 100, sum(n) FROM t GROUP BY 1"
                )
                write = millis(server, "INSERT INTO t VALUES (%s)", 300)
                read = millis(server, "SELECT n FROM t WHERE n = %s", 300)
                print(f"{name}: an insert under a view {write:.2f} ms, a read by key {read:.3f} ms")
    return []
