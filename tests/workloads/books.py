"""Kafka, Postgres and a client feed views whose books must balance at every moment."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg

from harness import assert_same_rows, eventually

ACCOUNTS, MONEY = 50, 50_000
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
    """Three writers and a reader, each on a thread, with a record of what they were told.

    If the server `may_go_back` to a checkpoint, it may lose what it has shown or acknowledged.
    """

    def __init__(self, frazil, topic, upstream, rng, may_go_back=False):
        self.may_go_back = may_go_back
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
        if not self.may_go_back:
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

    def await_progress(self):
        """Of every input and sink, so that the next faults do not meet a server that is idle."""

        def marks():
            self.raise_failure()
            commits = self.frazil.rows(
                "SELECT coalesce(last_commit_epoch, 0) FROM frazil.sinks ORDER BY name"
            )
            return [*self.frazil.rows("TABLE books")[0][:3], *(epoch for (epoch,) in commits)]

        before = marks()
        eventually(lambda: all(map(int.__lt__, before, marks())), timeout=120)

    def check_outcome(self, *lakes):
        """Once it has stopped: tables, views and Iceberg tables have all of it, once."""
        frazil, upstream = self.frazil, self.upstream
        upstream.disconnect()
        eventually(lambda: frazil.value("SELECT events FROM books") >= self.events)
        upstream.await_equal(frazil, "TABLE transfers")
        paid = {id for (id,) in frazil.rows("SELECT id FROM payments")}
        assert paid <= self.paid | self.in_doubt and (self.may_go_back or self.paid <= paid)
        ids = [range(account, self.events, ACCOUNTS) for account in range(ACCOUNTS)]
        wanted = {
            "events": [(id, id % ACCOUNTS) for id in range(self.events)],
            "totals": [(its.start, len(its), sum(its)) for its in ids],
            "accounts": upstream.rows("TABLE accounts"),
        }
        for name in ("totals", "accounts"):
            assert_same_rows(frazil.rows(f"TABLE {name}"), wanted[name], name)
        for lake, name in itertools.product(lakes, SINKS):
            lake.await_rows(name, wanted[name])
