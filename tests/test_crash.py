"""Exactly once: after any crash, every input is in every view and every Iceberg table once."""

import json
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest

from harness import assert_same_rows, eventually
from harness.process import ChildExited

FAILPOINTS = [
    "before-epoch-commit",
    "after-epoch-commit",
    "after-iceberg-files",
    "after-iceberg-commit",
    "after-outbox-trim",
]
ACCOUNTS = 500
ORDERS_A_STEP, PAYMENTS_A_STEP = 60, 3
SINKS = {"upsert": "totals", "append-only": "entries"}

OBJECTS = """
    CREATE TABLE payments (id bigint PRIMARY KEY, account integer, amount numeric(12,2));
    CREATE MATERIALIZED VIEW entries AS SELECT * FROM orders;
    CREATE MATERIALIZED VIEW totals AS
        SELECT account, count(*) AS entries, sum(amount)::numeric(18,2) AS amount, max(id) AS newest
        FROM (SELECT * FROM orders UNION ALL SELECT * FROM payments) AS everything
        GROUP BY account;
    CREATE MATERIALIZED VIEW paid AS
        SELECT o.id, p.amount FROM orders o JOIN payments p ON o.id = p.id;
"""


def failpoint(name: str, passes: int) -> dict[str, str]:
    """The environment of a server that passes a failpoint so many times, then aborts there."""
    return {"FAILPOINTS": f"{name}={passes}*off->return"}


def assert_aborted_at(name: str, process):
    assert process.wait() == -signal.SIGABRT
    assert f"crashing at failpoint {name}" in process.output()


class Pipeline:
    """Orders from Kafka and payments from a client, with a record of all that was acknowledged."""

    def __init__(self, frazil, topic, rng):
        self.frazil, self.topic, self.rng = frazil, topic, rng
        self.orders, self.payments, self.rejected, self.sinks = [], [], [], []
        self.payments_in_doubt, self.entries_seen = [], 0
        columns = "id bigint, account integer, amount numeric(12,2)"
        frazil.execute(f"CREATE SOURCE orders ({columns}) {topic.source_clause()}")
        frazil.execute(OBJECTS)

    def add_sink(self, lake, kind: str):
        view = SINKS[kind]
        clause = lake.sink_clause(view, {"type": kind})
        self.frazil.execute(f"CREATE SINK sink_{len(self.sinks)} FROM {view} {clause}")
        self.sinks.append((lake, view))

    def new_rows(self, earlier: list, count: int) -> list[tuple]:
        return [
            (id, self.rng.randrange(ACCOUNTS), Decimal(self.rng.randrange(100_000)).scaleb(-2))
            for id in range(len(earlier), len(earlier) + count)
        ]

    def send_orders(self):
        orders = self.new_rows(self.orders, ORDERS_A_STEP)
        self.topic.send({"id": id, "account": to, "amount": amount} for id, to, amount in orders)
        self.orders += orders
        if self.rng.random() < 0.2:
            garbage = json.dumps({"id": f"bad {len(self.rejected)}"}).encode()
            ((partition, offset),) = self.topic.send([garbage])
            self.rejected.append((str(partition), offset, garbage))

    def pay(self):
        self.payments_in_doubt = self.new_rows(self.payments, PAYMENTS_A_STEP)
        values = ", ".join(f"({id}, {to}, {amount})" for id, to, amount in self.payments_in_doubt)
        self.frazil.execute(f"INSERT INTO payments VALUES {values}")
        self.payments += self.payments_in_doubt
        self.payments_in_doubt = []

    def check_recovery(self):
        """What was acknowledged or read has stayed, and what was in doubt is whole or absent."""
        payments = self.frazil.rows("SELECT * FROM payments")
        if len(payments) > len(self.payments):
            self.payments += self.payments_in_doubt
        self.payments_in_doubt = []
        assert_same_rows(payments, self.payments, "payments")
        self.read()

    def read(self):
        entries = self.frazil.value("SELECT sum(entries) FROM totals") or 0
        assert self.entries_seen <= entries <= len(self.orders) + len(self.payments)
        self.entries_seen = entries

    def run_until_crash(self, env=None, kill_after: float | None = None):
        """Starts the server and keeps it under load until it dies, which may be as it starts."""
        process = self.frazil.spawn(env)
        killer = threading.Timer(kill_after, process.stop, [signal.SIGKILL])
        if kill_after is not None:
            killer.start()
        deadline = time.monotonic() + 120
        try:
            process.wait_until(lambda: self.frazil.get("/readyz")[0] == 200)
            self.check_recovery()
            while time.monotonic() < deadline:
                self.send_orders()
                self.pay()
                self.read()
            pytest.fail("the server outlived its failpoint")
        except (ChildExited, psycopg.OperationalError):
            process.wait()
        finally:
            killer.cancel()
        # The broker does not wait for the server.
        self.send_orders()
        return process

    def crash_at(self, name: str):
        passes = self.rng.randrange(20 if "epoch" in name else 2)
        assert_aborted_at(name, self.run_until_crash(failpoint(name, passes)))

    def wanted(self) -> dict[str, list[tuple]]:
        accounts = defaultdict(list)
        for id, account, amount in self.orders + self.payments:
            accounts[account].append((id, amount))
        return {
            "entries": self.orders,
            "totals": [
                (account, len(rows), sum(amount for _, amount in rows), max(rows)[0])
                for account, rows in accounts.items()
            ],
            "paid": [(id, amount) for id, _, amount in self.payments if id < len(self.orders)],
        }

    def check_exactly_once(self):
        frazil = self.frazil
        frazil.start()
        self.check_recovery()
        # New rows in every partition: once they are through, so is all that came before them.
        self.send_orders()
        self.pay()
        wanted = self.wanted()
        counters = "SELECT rows_rejected FROM frazil.sources"
        eventually(lambda: frazil.value("SELECT count(*) FROM entries") >= len(self.orders))
        eventually(lambda: frazil.value(counters) >= len(self.rejected))

        for view, rows in wanted.items():
            assert_same_rows(frazil.rows(f"SELECT * FROM {view}"), rows, view)
        rejected = frazil.rows('SELECT partition, "offset", payload FROM frazil.rejected_rows')
        assert_same_rows(rejected, self.rejected, "rejected rows")
        assert frazil.value(counters) == len(self.rejected)
        for lake, view in self.sinks:
            lake.await_rows(view, wanted[view])
        assert set(frazil.rows("SELECT state, error FROM frazil.sinks")) == {("running", None)}


def test_kills_at_random_moments(frazil, topic, outside_lake, rng, pytestconfig):
    pipeline = Pipeline(frazil, topic, rng)
    for lake in (frazil.lake, outside_lake):
        for kind in SINKS:
            pipeline.add_sink(lake, kind)
    frazil.kill()
    # Some kills land during recovery, and most after a sink has had time to commit.
    moments = [rng.uniform(0.05, 4) for _ in range(pytestconfig.option.kills)]
    for moment in moments:
        assert pipeline.run_until_crash(kill_after=moment).wait() == -signal.SIGKILL
    pipeline.check_exactly_once()
    print(f"{len(moments)} kills, {len(pipeline.orders)} orders, {len(pipeline.payments)} payments")


@pytest.mark.parametrize("kind", SINKS)
@pytest.mark.parametrize("catalog", ["built-in", "outside"])
def test_crashes_at_every_failpoint(frazil, topic, rng, request, catalog, kind):
    # One sink, so that it is the one that meets each failpoint.
    lake = frazil.lake if catalog == "built-in" else request.getfixturevalue("outside_lake")
    pipeline = Pipeline(frazil, topic, rng)
    pipeline.add_sink(lake, kind)
    frazil.kill()
    for name in rng.sample(FAILPOINTS, len(FAILPOINTS)):
        pipeline.crash_at(name)
    pipeline.check_exactly_once()


def test_a_view_finishes_loading_after_crashes(frazil):
    frazil.execute("CREATE TABLE numbers (n bigint PRIMARY KEY); INSERT INTO numbers VALUES (0)")
    count = 2**17
    for step in range(17):
        frazil.execute(f"INSERT INTO numbers SELECT n + {2**step} FROM numbers")
    query = """
        SELECT a.n % 7 AS rest, count(*) AS pairs, sum(a.n) AS total, min(b.n) AS least
        FROM numbers a JOIN numbers b ON a.n = b.n GROUP BY 1"""

    def states():
        return frazil.rows("SELECT state FROM frazil.views")

    with ThreadPoolExecutor(1) as pool, frazil.connect() as connection:
        creation = pool.submit(connection.execute, f"CREATE MATERIALIZED VIEW pairs AS {query}")
        assert eventually(states) == [("loading",)]
        frazil.kill()
        assert isinstance(creation.exception(), psycopg.OperationalError)

    # No client writes here, so the load's own epochs are the ones that crash.
    for name in ("before-epoch-commit", "after-epoch-commit"):
        assert_aborted_at(name, frazil.spawn(failpoint(name, passes=1)))

    frazil.start()
    frazil.execute("DELETE FROM numbers WHERE n % 1000 = 0")
    frazil.execute("INSERT INTO numbers VALUES (-7), (1000000)")
    eventually(lambda: states() == [("running",)], timeout=120)
    numbers = [n for n in range(count) if n % 1000] + [-7, 1_000_000]
    groups = [[n for n in numbers if n % 7 == rest] for rest in range(7)]
    wanted = [(rest, len(group), sum(group), min(group)) for rest, group in enumerate(groups)]
    assert_same_rows(frazil.rows("SELECT * FROM pairs"), wanted)
