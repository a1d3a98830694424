"""What .slt files cannot say about a query: its parameters, its memory and its cancellation."""

import psycopg
import pytest

WIDE_ROWS = "(SELECT i, repeat('x', 400) || i AS s FROM generate_series(1, 100000) i) wide"


def test_a_prepared_plan_follows_its_parameters(frazil):
    frazil.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    frazil.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    with frazil.connect() as connection:

        def rows(query, *parameters):
            return connection.execute(query, parameters, prepare=True).fetchall()

        by_key = "SELECT v FROM t WHERE id = %s::bigint"
        assert [rows(by_key, key) for key in (1, 3, 2**40, None)] == [[("a",)], [("c",)], [], []]
        page = "SELECT id FROM t ORDER BY id LIMIT %s::int OFFSET %s::int"
        assert rows(page, 1, 1) == [(2,)]
        assert rows(page, None, 1) == [(2,), (3,)]
        with pytest.raises(psycopg.errors.InvalidRowCountInLimitClause):
            rows(page, -1, 0)


def test_sorts_and_groups_spill_and_a_join_is_refused(new_frazil):
    # Queries get 32 MiB of this, and the rows take 40 MB.
    frazil = new_frazil("--memory-limit", "128MiB")
    assert frazil.rows(f"SELECT i FROM {WIDE_ROWS} ORDER BY s OFFSET 99998") == [(99998,), (99999,)]
    groups = f"SELECT sum(i) AS total, i / 1.0 AS n FROM {WIDE_ROWS} GROUP BY s, i / 1.0"
    assert frazil.value(f"SELECT count(*) FROM ({groups}) g WHERE total = n") == 100000
    with pytest.raises(psycopg.errors.OutOfMemory):
        frazil.rows(f"SELECT n FROM generate_series(1, 9) n JOIN {WIDE_ROWS} ON n::text = s")
    assert frazil.value("SELECT count(DISTINCT i) FROM generate_series(1, 9) i") == 9


@pytest.mark.parametrize("condition", ["a + b < 0", "sign(a) = sign(b) AND a + b < 0", "true"])
def test_a_join_that_would_not_end_can_be_cancelled(frazil, condition):
    tables = "generate_series(1, 1000000) a JOIN generate_series(1, 50000) b"
    with frazil.connect() as connection:
        connection.execute("SET statement_timeout = 500")
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute(f"SELECT count(*) FROM {tables} ON {condition}")
