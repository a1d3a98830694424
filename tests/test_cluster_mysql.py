"""The first load of a MySQL table, spread over three nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import eventually
from harness.captures import status
from harness.mysql import run

pytestmark = pytest.mark.parametrize("nodes", [3])

ROWS = 50_000
# More than a node sends for anything but a range of rows.
A_RANGE_OF_BYTES = 500_000


def fill(mysql, key: str = "id", id_type: str = "bigint", id_of_n: str = "n") -> None:
    mysql.execute(f"""
        CREATE TABLE accounts (id {id_type}, n int, balance int, note text, PRIMARY KEY ({key}));
        SET cte_max_recursion_depth = {ROWS};
        INSERT INTO accounts
        WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s WHERE n < {ROWS})
        SELECT {id_of_n}, n, 0, repeat(md5(n), 3) FROM s""")


def sent_by_others(cluster) -> list[int]:
    return [count for (count,) in cluster.rows("SELECT sent_bytes FROM frazil.nodes")][1:]


@contextmanager
def transfers(mysql, rng):
    """Moves money, and whole rows, between ranges."""
    done, count = threading.Event(), 0

    def write():
        nonlocal count
        with mysql.connect() as connection:
            while not done.is_set():
                payer, payee, mover = rng.sample(range(1, ROWS + 1), 3)
                transfer = f"""
                    BEGIN;
                    UPDATE accounts SET balance = balance - 1 WHERE id IN ({payer}, -{payer});
                    UPDATE accounts SET balance = balance + 1 WHERE id IN ({payee}, -{payee});
                    UPDATE accounts SET id = -id WHERE id IN ({mover}, -{mover});
                    COMMIT"""
                run(connection, transfer)
                count += 1

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            eventually(lambda: writer.done() or count > 10)
            yield
        finally:
            done.set()
        writer.result()


# A table without a key would keep a row that came twice.
@pytest.mark.parametrize("columns", ["*", "id bigint, n int, balance int, note text"])
def test_each_node_copies_a_part_while_upstream_is_written(frazil, mysql, rng, columns):
    fill(mysql)
    mysql.mirror(frazil)
    with transfers(mysql, rng):
        frazil.execute(f"CREATE TABLE accounts ({columns}) FROM shop TABLE 'accounts'")
        assert min(sent_by_others(frazil)) > A_RANGE_OF_BYTES
        for _ in range(5):
            assert frazil.rows("SELECT count(*), sum(balance) FROM accounts") == [(ROWS, 0)]
    mysql.await_equal(frazil, "SELECT * FROM accounts")


@pytest.mark.parametrize(
    ("key", "id_type", "id_of_n", "is_spread"),
    [
        ("id", "bigint", "IF(n = 1, -9223372036854775808, n * n * n - 1000000)", True),
        ("id, n", "bigint unsigned", "18446744073709551615 - n DIV 12000", True),
        ("id", "char(32)", "md5(n)", False),
    ],
)
def test_every_row_is_read_once_whatever_the_key(frazil, mysql, key, id_type, id_of_n, is_spread):
    fill(mysql, key, id_type, id_of_n)
    mysql.mirror(frazil, "accounts")
    assert [sent > A_RANGE_OF_BYTES for sent in sent_by_others(frazil)] == [is_spread] * 2
    mysql.await_equal(frazil, "SELECT * FROM accounts")
    assert status(frazil, "accounts", "rows_read") == ROWS


def test_a_load_goes_on_without_nodes_that_upstream_has_no_connection_for(frazil, mysql):
    fill(mysql)
    mysql.mirror(frazil)
    streams = f"""
        SELECT id FROM information_schema.processlist
        WHERE user = '{mysql.name}' AND command LIKE 'Binlog%'"""
    eventually(lambda: not mysql.execute(streams))
    # The leader needs three, which leaves one for the three readers.
    mysql.execute(f"ALTER USER {mysql.name} WITH MAX_USER_CONNECTIONS 4")
    mysql.mirror(frazil, "accounts")
    assert "takes no part in a load" in frazil.log()
    assert min(sent_by_others(frazil)) < A_RANGE_OF_BYTES
    mysql.await_equal(frazil, "SELECT * FROM accounts")


def test_a_spread_load_resumes_after_a_kill(new_frazil, mysql):
    fill(mysql)
    frazil = new_frazil(start=False)
    mysql.mirror_through_a_kill(frazil, "accounts", ROWS)
    assert min(sent_by_others(frazil)) > A_RANGE_OF_BYTES
    mysql.await_equal(frazil, "SELECT * FROM accounts")
    assert status(frazil, "accounts", "rows_read") < ROWS * 1.1
