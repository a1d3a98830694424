"""A read by key may come from a cache, and must still give what a scan of its snapshot gives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

KEYS = 20
FILL = f"INSERT INTO t SELECT n, {{}} FROM generate_series(1, {KEYS}) n"
SCHEMA = f"""
    CREATE TABLE t (id integer PRIMARY KEY, v integer);
    CREATE MATERIALIZED VIEW sums AS SELECT id, sum(v) AS v FROM t GROUP BY id;
    {FILL.format(0)}"""


def check_one_snapshot(connection) -> None:
    with connection.transaction():
        for relation in ("t", "sums"):
            by_key = f"SELECT id, v FROM {relation} WHERE id = %s"
            rows = [row for key in range(1, KEYS + 1) for row in connection.execute(by_key, [key])]
            assert rows == sorted(connection.execute(f"SELECT id, v FROM {relation}"))


@pytest.mark.parametrize("nodes", [1, 3])
def test_it_equals_a_scan_while_the_rows_change(frazil, rng):
    frazil.execute(SCHEMA)

    def write():
        for step in range(300):
            key = rng.randint(1, KEYS)
            writes = [
                f"UPDATE t SET v = {step} WHERE id = {key}",
                f"DELETE FROM t WHERE id = {key}",
                f"TRUNCATE t; {FILL.format(step)}",
            ]
            frazil.execute(*rng.choices(writes, weights=[20, 3, 1]))

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)

        def read():
            with frazil.connect() as connection:
                while not writer.done():
                    check_one_snapshot(connection)
                check_one_snapshot(connection)

        for task in [writer, pool.submit(read), pool.submit(read)]:
            task.result()


def test_an_old_snapshot_and_a_new_one_do_not_see_each_others_row(frazil):
    frazil.execute(SCHEMA)
    read = "SELECT v FROM sums WHERE id = 1"
    with frazil.connect() as old, old.transaction():
        assert old.execute(read).fetchall() == [(0,)]
        frazil.execute("UPDATE t SET v = 7 WHERE id = 1")
        for _ in range(2):
            assert old.execute(read).fetchall() == [(0,)]
            assert frazil.rows(read) == [(7,)]
