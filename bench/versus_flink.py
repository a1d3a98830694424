"""A streaming query on Frazil and on Flink: whether they agree, and what each spends on it."""

import datetime as dt
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from common import Server, Setup, Usage, spread
from flink import Flink

CHECKED_EVENTS = 200_000
LEAST_EVENTS = 50


@dataclass(frozen=True)
class Script:
    tables: list[str]
    query: str
    # What both sides must agree on, with the query as `answer`.
    check: str = "SELECT * FROM answer"


@dataclass(frozen=True)
class Job:
    frazil: Script
    flink: Script
    # How many the sources give.
    rows: int


def _comparable(value: object) -> object:
    """Flink's values come as text."""
    text = "null" if value is None else str(value)
    with suppress(ArithmeticError):
        return round(Decimal(text), 6)
    with suppress(ValueError):
        return dt.datetime.fromisoformat(text).replace(tzinfo=None)
    return text


def _multiset(rows: Iterable[tuple[object, ...]]) -> Counter[tuple[object, ...]]:
    return Counter(tuple(map(_comparable, row)) for row in rows)


def start(server: Server, job: Job, statement: str) -> None:
    """One transaction, so that the sources read nothing before there is a reader for it."""
    server.sql.execute("; ".join(["BEGIN", *job.frazil.tables, statement, "COMMIT"]))


def _check(setup: Setup, flink: Flink, name: str, job: Job) -> None:
    with setup.serve() as server:
        start(server, job, f"CREATE MATERIALIZED VIEW answer AS {job.frazil.query}")
        server.await_rows(job.rows)
        ours = _multiset(server.sql.execute(job.frazil.check).fetchall())
    view = f"CREATE VIEW answer AS {job.flink.query}"
    theirs = _multiset(flink.rows([*job.flink.tables, view], job.flink.check))
    if ours != theirs or not ours:
        only = [
            list((first - second).items())[:3] for first, second in [(ours, theirs), (theirs, ours)]
        ]
        sys.exit(f"{name} has {ours.total()} rows. Only in Frazil: {only[0]}. In Flink: {only[1]}")


def drain(setup: Setup, job: Job, *flags: str) -> Usage:
    """What a new server takes to run a query into a blackhole, with its background work."""
    with setup.serve(*flags) as server:
        before = server.usage()
        start(server, job, f"CREATE SINK hole AS {job.frazil.query} WITH (connector = 'blackhole')")
        server.await_rows(job.rows)
        after = server.settle()
        if not server.value("SELECT changes FROM frazil.sinks"):
            sys.exit(f"nothing came of: {job.frazil.query}")
        return Usage(after.cpu_seconds - before.cpu_seconds, after.peak_memory)


def print_header() -> None:
    side = f"{'events/CPU-s':>14}{'spread':>7}{'MiB':>6}"
    print(f"{'':12}{'Frazil':>27}{'Flink':>27}\n{'':12}{side}{side}{'ratio':>7}")


def compare(setup: Setup, flink: Flink, name: str, job_of: Callable[[int], Job]) -> float:
    """Gives the ratio of their rates. Flink is not charged for its planning and its start: what
    the same job costs with next to no events."""
    _check(setup, flink, name, job_of(CHECKED_EVENTS))
    job, empty = job_of(setup.events), job_of(LEAST_EVENTS).flink
    ours = setup.repeat(lambda: drain(setup, job))
    gross = setup.repeat(lambda: flink.drain(job.flink.tables, job.flink.query))
    overhead = min(flink.drain(empty.tables, empty.query).cpu_seconds for _ in range(2))
    theirs = [Usage(usage.cpu_seconds - overhead, usage.peak_memory) for usage in gross]
    if min(usage.cpu_seconds for usage in theirs) <= 0:
        sys.exit(f"{name} takes Flink no longer than a job with no events: raise --events")

    line, rates = f"{name:12}", []
    for side in (ours, theirs):
        times = [usage.cpu_seconds for usage in side]
        rates.append(setup.events / statistics.median(times))
        memory = max(usage.peak_memory for usage in side) >> 20
        line += f"{rates[-1]:14,.0f}{spread(times):>7}{memory:6}"
    print(f"{line}{rates[0] / rates[1]:7.2f}", flush=True)
    return rates[0] / rates[1]
