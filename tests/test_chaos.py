"""Faults of every kind, which overlap, while Kafka, Postgres and a client feed views and sinks.

A seed fixes the faults, their order and their lengths, but not how the threads interleave.
"""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg

from harness import Lake, Postgres, assert_same_rows, eventually
from harness.proxy import Proxy
from harness.relay import Relay
from harness.upstream import Upstream

ACCOUNTS, MONEY = 50, 50_000
FAULTS = ["kill", "power", "disk", "broker", "upstream", "catalog", "store", "reply"]
UPSTREAM = f"""
    CREATE TABLE accounts (id int PRIMARY KEY, balance bigint);
    CREATE TABLE transfers (id serial PRIMARY KEY, payer int, amount int);
    INSERT INTO accounts SELECT g, {MONEY // ACCOUNTS} FROM generate_series(0, {ACCOUNTS - 1}) g
"""
# Account 0 gets every transfer, and a payment is two rows that cancel.
VIEWS = f"""
    CREATE TABLE payments (id int, amount int, PRIMARY KEY (id, amount));
    CREATE MATERIALIZED VIEW totals AS
        SELECT e.account, count(*) AS events, sum(e.id) AS ids
        FROM events e JOIN accounts a ON a.id = e.account GROUP BY 1;
    CREATE MATERIALIZED VIEW books AS SELECT
        (SELECT count(*) FROM events) AS events,
        (SELECT count(*) FROM transfers) AS transfers,
        (SELECT count(*) FROM payments) AS payments,
        (SELECT coalesce(sum(events), 0) FROM totals) - (SELECT count(*) FROM events) AS unjoined,
        (SELECT sum(balance) - {MONEY} FROM accounts) AS minted,
        (SELECT balance - {MONEY // ACCOUNTS} FROM accounts WHERE id = 0)
            - (SELECT coalesce(sum(amount), 0) FROM transfers) AS unexplained,
        (SELECT coalesce(sum(amount), 0) FROM payments) AS unpaired
"""
SINKS = {"events": "append-only", "totals": "upsert", "accounts": "upsert"}


class Load:
    """Three writers and a reader, each on a thread, with a record of what they were told."""

    def __init__(self, frazil, topic, upstream, rng):
        self.frazil, self.topic, self.upstream = frazil, topic, upstream
        self.rng, self.done = random.Random(rng.random()), threading.Event()
        self.events, self.paid, self.in_doubt, self.seen = 0, set(), set(), (0, 0, 0)
        self.payment_ids = itertools.count()

    def repeat(self, step, database=None):
        while not self.done.wait(0.05):
            with contextlib.ExitStack() as stack, contextlib.suppress(psycopg.OperationalError):
                connection = database and stack.enter_context(database.connect())
                while not self.done.wait(0.03):
                    step(connection)

    def send(self, _):
        ids = range(self.events, self.events + 5)
        self.topic.send({"id": id, "account": id % ACCOUNTS} for id in ids)
        self.events = ids.stop

    def transfer(self, connection):
        payer, amount = self.rng.randrange(1, ACCOUNTS), self.rng.randint(1, 9)
        connection.execute(f"""
            UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
            INSERT INTO transfers (payer, amount) VALUES ({payer}, {amount});
            UPDATE accounts SET balance = balance + {amount} WHERE id = 0
        """)

    def pay(self, connection):
        self.in_doubt.add(id := next(self.payment_ids))
        with contextlib.suppress(psycopg.errors.DiskFull):
            connection.execute(f"INSERT INTO payments VALUES ({id}, 7), ({id}, -7)")
            self.paid.add(id)
        self.in_doubt.remove(id)

    def audit(self, connection):
        acknowledged = len(self.paid)
        books = connection.execute("TABLE books").fetchone()
        assert books[3:] == (0, 0, 0, 0), f"half of something was seen: {books}"
        assert all(map(int.__le__, self.seen, books)), f"{self.seen} went back to {books}"
        assert books[2] >= 2 * acknowledged
        self.seen = books[:3]

    @contextlib.contextmanager
    def running(self):
        steps = [(self.send, None), (self.transfer, self.upstream)]
        steps += [(self.pay, self.frazil), (self.audit, self.frazil)]
        with ThreadPoolExecutor(len(steps)) as pool:
            self.threads = [pool.submit(self.repeat, *step) for step in steps]
            try:
                yield
            except BaseException:
                self.frazil.kill()
                raise
            finally:
                self.done.set()
        self.raise_failure()

    def raise_failure(self):
        for thread in self.threads:
            if thread.done() and thread.exception():
                raise RuntimeError("a thread of the load has failed") from thread.exception()


class Faults:
    """Each method starts one. An outage lasts until it is mended, through other faults."""

    def __init__(self, frazil, disk, postgres, relay, catalogs, store, rng):
        self.frazil, self.small_disk, self.postgres, self.rng = frazil, disk, postgres, rng
        self.relay, self.catalogs, self.store_proxy = relay, catalogs, store
        self.lost_replies = 0

    def kill(self, loses_power=False):
        self.frazil.kill()
        if loses_power:
            self.small_disk.lose_unsynced(random.Random(self.rng.random()))
        # RocksDB needs room to recover.
        self.small_disk.empty()
        self.frazil.start()

    def power(self):
        self.kill(loses_power=True)

    def disk(self):
        self.small_disk.fill(self.rng.choice([0, 20 << 20]))

    def broker(self):
        self.relay.is_down = True

    def upstream(self):
        self.postgres.crash()

    def catalog(self):
        self.rng.choice(self.catalogs).is_down = True

    def store(self):
        self.store_proxy.is_down = True

    def reply(self):
        def lose(request):
            catalog.forward(request)
            self.lost_replies += 1

        catalog = self.rng.choice(self.catalogs)
        catalog.faults.append(lose)

    def mend(self):
        self.small_disk.empty()
        for outage in (self.relay, self.store_proxy, *self.catalogs):
            outage.is_down = False
        if not self.postgres.process.is_running():
            self.postgres.start()


def await_progress(load, frazil):
    """Of every input and sink, so that the next faults do not meet a server that is idle."""

    def marks():
        load.raise_failure()
        commits = frazil.rows(
            "SELECT coalesce(last_commit_epoch, 0) FROM frazil.sinks ORDER BY name"
        )
        return [*load.seen, *(epoch for (epoch,) in commits)]

    before = marks()
    eventually(lambda: all(map(int.__lt__, before, marks())), timeout=120)


def test_nothing_is_lost_doubled_or_half_seen(
    new_frazil, disk, topic, outside_lake, rng, pytestconfig
):
    frazil = new_frazil(start=False)
    disk.put_under(frazil)
    frazil.start()
    with (
        Postgres.running("wal_level=logical") as postgres,
        Upstream.on(postgres) as upstream,
        Relay(topic.brokers) as relay,
        Proxy(frazil.lake.uri) as own,
        Proxy(outside_lake.uri) as outside,
        Proxy(outside_lake.s3_endpoint) as store,
    ):
        upstream.execute(UPSTREAM)
        upstream.mirror(frazil, "accounts", "transfers")
        source = topic.source_clause({"properties.bootstrap.server": relay.address})
        frazil.execute(f"CREATE SOURCE events (id int, account int) {source}; {VIEWS}")
        through_own = {"catalog.type": "rest", "catalog.uri": own.url, "database.name": "public"}
        far = Lake(outside.url, outside_lake.namespace, outside_lake.warehouse, store.url)
        for name, kind in SINKS.items():
            # Snapshots expire as it goes, which keeps the disk small and tries that too.
            options = {"type": kind, "snapshot_expiration_max_age_millis": 60_000}
            near = frazil.lake.sink_clause(name, options | through_own)
            frazil.execute(f"CREATE SINK near_{name} FROM {name} {near}")
            frazil.execute(f"CREATE SINK far_{name} FROM {name} {far.sink_clause(name, options)}")

        load, count = Load(frazil, topic, upstream, rng), pytestconfig.option.faults
        faults = Faults(frazil, disk, postgres, relay, [own, outside], store, rng)
        rounds = (rng.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
        plan = list(itertools.islice(itertools.chain.from_iterable(rounds), count))
        with load.running():
            await_progress(load, frazil)
            assert store.requests
            for number, fault in enumerate(plan, 1):
                getattr(faults, fault)()
                time.sleep(rng.uniform(0.05, 1))
                if rng.random() < 0.5 or number % len(FAULTS) == 0 or number == count:
                    faults.mend()
                if number % len(FAULTS) == 0:
                    await_progress(load, frazil)
                    for lake in (frazil.lake, outside_lake):
                        assert sum(row[1] for row in lake.pyiceberg_rows("accounts")) == MONEY
                    for proxy in (own, outside, store):
                        proxy.requests.clear()

        upstream.disconnect()
        eventually(lambda: frazil.value("SELECT events FROM books") >= load.events)
        upstream.await_equal(frazil, "TABLE transfers")
        paid = {id for (id,) in frazil.rows("SELECT id FROM payments")}
        assert load.paid <= paid <= load.paid | load.in_doubt
        ids = [range(account, load.events, ACCOUNTS) for account in range(ACCOUNTS)]
        wanted = {
            "events": [(id, id % ACCOUNTS) for id in range(load.events)],
            "totals": [(its.start, len(its), sum(its)) for its in ids],
            "accounts": upstream.rows("TABLE accounts"),
        }
        for name in ("totals", "accounts"):
            assert_same_rows(frazil.rows(f"TABLE {name}"), wanted[name], name)
        for lake, name in itertools.product((frazil.lake, outside_lake), SINKS):
            lake.await_rows(name, wanted[name])
        assert faults.lost_replies and "panicked" not in frazil.log()
        print(dict(Counter(plan)), "; events, transfers, payment rows:", load.seen)
