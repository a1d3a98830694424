"""Money moves between accounts, and no read of any view ever sees some of it missing.

Every view below adds up to the bank's total by another road, or to zero. Tellers and auditors work
at once, while views are created and dropped and the server is killed.
"""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import eventually

ACCOUNTS, OPENING_BALANCE = 40, 100
TOTAL = ACCOUNTS * OPENING_BALANCE

# Branches 4 and 5 are not listed, and branch 9 has no accounts.
SCHEMA = f"""
    CREATE TABLE branches (id integer PRIMARY KEY, region text);
    CREATE TABLE accounts (id integer PRIMARY KEY, branch integer, balance bigint);
    CREATE TABLE entries (transfer bigint, account integer, amount bigint);
    INSERT INTO branches VALUES (0, 'north'), (1, 'north'), (2, 'south'), (3, NULL), (9, 'west');
    INSERT INTO accounts
    SELECT n, n % 6, {OPENING_BALANCE} FROM generate_series(0, {ACCOUNTS - 1}) n"""

# Each has a column `money`.
VIEWS = {
    "by_branch": "SELECT branch, sum(balance) AS money FROM accounts GROUP BY branch",
    "by_region": """
        SELECT region, sum(money) AS money
        FROM by_branch FULL JOIN branches ON id = branch GROUP BY region""",
    "whole": "SELECT sum(money) AS money FROM by_region",
    "listed_or_not": """
        SELECT balance AS money FROM accounts a JOIN branches b ON b.id = a.branch
        UNION ALL SELECT balance FROM accounts a
        WHERE NOT EXISTS (SELECT FROM branches b WHERE b.id = a.branch)""",
    "moved": "SELECT account, sum(amount) AS money FROM entries GROUP BY account",
    "opening": """
        SELECT id, balance - coalesce(money, 0) AS money
        FROM accounts LEFT JOIN moved ON account = id""",
    "richest": "SELECT id, balance AS money FROM accounts ORDER BY balance DESC, id LIMIT 5",
    "the_others": "SELECT id, balance AS money FROM accounts EXCEPT SELECT * FROM richest",
    "above_average": """
        SELECT balance AS money FROM accounts
        WHERE balance > (SELECT avg(balance) FROM accounts)""",
    "running": """
        SELECT DISTINCT ON (branch) sum(balance) OVER (PARTITION BY branch ORDER BY id) AS money
        FROM accounts ORDER BY branch, id DESC""",
}
NEWCOMER = """
    SELECT w.money + sum(e.amount) AS money
    FROM entries e JOIN accounts a ON a.id = e.account CROSS JOIN whole w GROUP BY w.money"""


def money(relation: str) -> str:
    return f"(SELECT coalesce(sum(money), 0) FROM {relation})"


AUDITS = {
    **{name: money(name) for name in ("by_branch", "by_region", "whole", "listed_or_not")},
    "opening": money("opening"),
    "running": money("running"),
    "moved": f"{money('moved')} + {TOTAL}",
    "richest": f"{money('richest')} + {money('the_others')}",
    "above_average": f"""{money("above_average")}
        + (SELECT sum(balance) FROM accounts WHERE balance <= {OPENING_BALANCE})""",
    # Half from a view and half from its table.
    "one_moment": f"""{money("by_branch WHERE branch < 3")}
        + (SELECT coalesce(sum(balance), 0) FROM accounts WHERE branch >= 3)""",
}


class Bank:
    def __init__(self, frazil):
        self.frazil, self.closing = frazil, threading.Event()
        self.numbers = itertools.count()
        self.acknowledged: list[int] = []
        self.audits: list[str] = []

    def keep_doing(self, work, rng: random.Random) -> None:
        """Carries on after a lost connection or a conflict, and after nothing else."""
        while not self.closing.is_set():
            try:
                with self.frazil.connect() as connection:
                    while not self.closing.is_set():
                        work(connection, rng)
            except psycopg.OperationalError as error:
                if error.sqlstate not in (None, "40001", "57P02"):
                    raise
                self.closing.wait(0.02)

    def transfer(self, connection, rng: random.Random) -> None:
        number, amount = next(self.numbers), rng.randint(1, 60)
        payer, payee = rng.sample(range(ACCOUNTS), 2)
        connection.execute(
            f"""BEGIN;
            UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
            INSERT INTO entries VALUES ({number}, {payer}, -{amount});
            UPDATE accounts SET balance = balance + {amount} WHERE id = {payee};
            INSERT INTO entries VALUES ({number}, {payee}, {amount})"""
        )
        if rng.random() < 0.1:
            connection.execute("ROLLBACK")
            return
        connection.execute("COMMIT")
        self.acknowledged.append(number)

    def reorganise(self, connection, rng: random.Random) -> None:
        account, branch = rng.randrange(ACCOUNTS), rng.randrange(6)
        statements = [
            f"UPDATE accounts SET branch = {branch} WHERE id = {account}",
            f"DELETE FROM branches WHERE id = {branch}",
            f"INSERT INTO branches VALUES ({branch}, 'east') ON CONFLICT DO NOTHING",
        ]
        connection.execute(rng.choice(statements))
        self.closing.wait(0.02)

    def audit(self, connection, _: random.Random) -> None:
        totals = connection.execute(f"SELECT {', '.join(AUDITS.values())}").fetchone()
        assert dict(zip(AUDITS, totals, strict=True)) == dict.fromkeys(AUDITS, TOTAL)
        self.audits.append("statement")

    def audit_in_steps(self, connection, _: random.Random) -> None:
        with connection.transaction():
            parts = ("richest", "the_others")
            assert (
                sum(connection.execute(f"SELECT {money(p)}").fetchone()[0] for p in parts) == TOTAL
            )
        self.audits.append("transaction")

    def audit_a_new_view(self, connection, _: random.Random) -> None:
        # The last one may have been left loading by a kill.
        connection.execute("DROP MATERIALIZED VIEW IF EXISTS newcomer")
        connection.execute(f"CREATE MATERIALIZED VIEW newcomer AS {NEWCOMER}")
        for _ in range(5):
            assert connection.execute("SELECT money FROM newcomer").fetchall() == [(TOTAL,)]
        self.audits.append("new view")


@pytest.mark.parametrize("nodes", [1, 3])
def test_no_read_sees_a_wrong_total(new_frazil, rng, pytestconfig):
    frazil = new_frazil("--workers", "3")
    frazil.execute(SCHEMA)
    for name, query in VIEWS.items():
        frazil.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    bank = Bank(frazil)
    with frazil.connect() as connection:
        while not bank.acknowledged:
            bank.transfer(connection, rng)

    jobs = [bank.transfer] * 3 + [bank.reorganise, bank.audit, bank.audit]
    jobs += [bank.audit_in_steps, bank.audit_a_new_view]
    with ThreadPoolExecutor(len(jobs)) as pool:
        workers = [pool.submit(bank.keep_doing, job, random.Random(rng.random())) for job in jobs]

        def wait_for_business():
            transfers, audits = len(bank.acknowledged) + rng.randint(20, 60), len(bank.audits)
            eventually(
                lambda: (
                    any(worker.done() for worker in workers)
                    or (len(bank.acknowledged) > transfers and len(set(bank.audits[audits:])) == 3)
                )
            )

        try:
            for _ in range(pytestconfig.option.kills):
                wait_for_business()
                frazil.flags = ["--workers", rng.choice("123")]
                frazil.restart()
            wait_for_business()
        finally:
            bank.closing.set()
        for worker in workers:
            worker.result()

    recorded = dict(frazil.rows("SELECT transfer, count(*) FROM entries GROUP BY transfer"))
    assert set(bank.acknowledged) <= recorded.keys()
    assert set(recorded.values()) == {2}
    assert frazil.rows("SELECT DISTINCT money FROM opening") == [(OPENING_BALANCE,)]
