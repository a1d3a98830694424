"""How the cost follows the workers, the events, the state and the number of views."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nexmark
import pipelines
from common import Figure, Server, Setup, Usage, seconds
from versus_flink import Job, Script, drain, start

# An aggregate, a join, a top-N and one with no state.
QUERIES = ["q17", "q4", "q19", "q22"]
VIEWS = 200
SMALL_LIMIT_MIB = 256


def _median(setup: Setup, measure: Callable[[], float]) -> float:
    return statistics.median(setup.repeat(measure))


def _elapsed(setup: Setup, job: Job, *flags: str) -> float:
    with setup.serve(*flags) as server:
        sink = f"CREATE SINK hole AS {job.frazil.query} WITH (connector = 'blackhole')"
        return seconds(partial(start, server, job, sink)) + seconds(
            partial(server.await_rows, job.rows, 0.01)
        )


def measure_workers(setup: Setup) -> list[Figure]:
    """Reading and committing have threads of their own, so even one worker uses a second core."""
    gains = []
    for name in filter(setup.wants, QUERIES):
        job = nexmark.job(name, setup.events)
        one, two = (_median(setup, partial(_elapsed, setup, job, f"--workers={n}")) for n in (1, 2))
        print(f"{name}: {one:.2f} s on one worker, and {two:.2f} s on two")
        gains.append(one / two)
    return [Figure("rate of two workers to one's", statistics.geometric_mean(gains), least=1.7)]


def measure_growth(setup: Setup) -> list[Figure]:
    def cost(name: str, events: int) -> float:
        job = nexmark.job(name, events)
        return _median(setup, lambda: drain(setup, job).cpu_seconds) / events * 1e6

    growths = []
    for name in filter(setup.wants, QUERIES):
        few, many = cost(name, setup.events // 2), cost(name, 5 * setup.events)
        print(f"{name}: {few:.3f} CPU-µs an event, and {many:.3f} with ten times as many")
        growths.append(many / few)
    return [Figure("CPU an event with ten times the events, worst", max(growths), most=1.3)]


def measure_large_state(setup: Setup) -> list[Figure]:
    """Each group keeps 1,000 random letters, and gets two events in the mean."""
    groups = 10 * (SMALL_LIMIT_MIB << 20) // 1000 * 8 // 7
    source = f"""CREATE SOURCE notes (n bigint, owner bigint, note varchar)
        WITH (connector = 'datagen', datagen.rows.per.second = 1000000000,
        fields.n.kind = 'sequence', fields.n.start = 1, fields.n.end = {2 * groups},
        fields.owner.min = 1, fields.owner.max = {groups}, fields.note.length = 1000)"""
    script = Script([source], "SELECT owner, count(*), max(note) FROM notes GROUP BY owner")
    usages: list[Usage] = []
    for limit in (f"{SMALL_LIMIT_MIB}MiB", "16GiB"):
        usages.append(drain(setup, Job(script, script, 2 * groups), f"--memory-limit={limit}"))
        rate, peak = 2 * groups / usages[-1].cpu_seconds, usages[-1].peak_memory >> 20
        print(f"a limit of {limit}: {rate:,.0f} events a CPU-second in {peak} MiB", flush=True)
    small, large = usages
    return [
        Figure(
            "rate with state of ten limits, to in memory",
            large.cpu_seconds / small.cpu_seconds,
            least=0.33,
        ),
        Figure("its peak MiB", small.peak_memory / 2**20, most=SMALL_LIMIT_MIB),
    ]


def _cost_of_write(server: Server, writes: int = 500) -> float:
    before = server.settle().cpu_seconds
    for value in range(writes):
        server.sql.execute("INSERT INTO other VALUES (%s)", [value], prepare=True)
    return (server.usage().cpu_seconds - before) / writes


def measure_views(setup: Setup) -> list[Figure]:
    """Each view takes its own 200th of the source. Writes are timed in turn on that server and on
    one without the views, since the machine's speed drifts."""
    idle_seconds, events = 5, setup.events // 10
    with setup.serve() as server, setup.serve() as bare, tempfile.TemporaryDirectory() as root:
        for each in (bare, server):
            each.sql.execute("CREATE TABLE other (n bigint)")
            each.sql.execute("CREATE MATERIALIZED VIEW other_total AS SELECT sum(n) FROM other")

        job = pipelines.job(Path(root), "revenue", events)
        views = "; ".join(
            f"""CREATE MATERIALIZED VIEW v{number} AS
            SELECT product_id, sum(price) AS total, count(*)
            FROM orders WHERE product_id % {VIEWS} = {number} GROUP BY product_id"""
            for number in range(VIEWS)
        )
        before = server.bytes_read()
        start(server, job, views)
        server.await_rows(events)
        size = sum(file.stat().st_size for file in Path(root).rglob("*.json"))
        readings = (server.bytes_read() - before) / size
        if sum(server.value(f"SELECT sum(count) FROM v{it}") for it in range(VIEWS)) != events:
            sys.exit("the views lack some of the events")

        quiet = server.settle().cpu_seconds
        time.sleep(idle_seconds)
        idle = (server.usage().cpu_seconds - quiet) / idle_seconds
        turns = [(_cost_of_write(bare), _cost_of_write(server)) for _ in range(5 * setup.rounds)]
    alone, beside = (statistics.median(side) for side in zip(*turns, strict=True))
    print(f"a write: {alone * 1e6:.0f} CPU-µs, and {beside * 1e6:.0f} beside the views")
    return [
        Figure(f"times that {VIEWS} views read their source", readings, most=1.1),
        Figure("percent of a core that they take when idle", 100 * idle, most=2),
        Figure("CPU of a write that reaches none, to that without them", beside / alone, most=1.2),
    ]
