"""Joins of many tables through their indexes: they equal Postgres, and store nothing."""

import psycopg
import pytest

from harness import eventually
from workloads.comparison import Comparison, insert

TABLES = [
    "CREATE TABLE a (id int PRIMARY KEY, k int, v int)",
    "CREATE TABLE b (id bigint PRIMARY KEY, k smallint, v int)",
    "CREATE TABLE c (id int, k numeric, v int)",
    "CREATE INDEX a_k ON a (k)",
    "CREATE INDEX a_v_k ON a (v DESC, k)",
    "CREATE INDEX b_k ON b (k) INCLUDE (v)",
    "CREATE INDEX c_id ON c (id)",
    "CREATE INDEX c_v ON c (v)",
]
CHAIN = "a JOIN b ON b.k = a.k JOIN c ON c.id = b.id"
QUERIES = {
    "chain": f"SELECT a.id AS aid, b.id AS bid, c.k FROM {CHAIN}",
    "unkeyed": f"SELECT a.v FROM {CHAIN}",
    "keyless_first": "SELECT c.k, a.v FROM c, a, b WHERE c.id = a.id AND b.id = a.k",
    "keyed": "SELECT x.id, z.v FROM a x JOIN a y ON y.id = x.k JOIN b z ON z.id = y.k",
    "itself": "SELECT x.id, y.v, z.k FROM a x JOIN a y ON y.k = x.k JOIN a z ON z.id = y.v",
    "star": """SELECT a.id, b.v, c.k, d.v AS dv FROM a
        JOIN b ON b.k = a.id JOIN c ON c.v = a.id JOIN a d ON d.k = a.id""",
    "cycle": "SELECT x.id, y.k FROM a x, a y, b WHERE x.k = y.k AND y.v = b.id AND b.k = x.id",
    "two_columns": """SELECT x.id, c.k FROM a x
        JOIN a y ON y.k = x.k AND y.v = x.v JOIN c ON c.id = y.id""",
    "null_safe": """SELECT a.id, c.k FROM a
        JOIN b ON b.k IS NOT DISTINCT FROM a.k JOIN c ON c.v IS NOT DISTINCT FROM a.v""",
    "filtered": f"SELECT a.id, c.v FROM {CHAIN} WHERE a.v > 1 AND b.v <> c.v AND c.k IS NOT NULL",
    "guarded": f"SELECT a.id FROM {CHAIN} WHERE CASE WHEN b.v > 0 THEN 12 / b.v > a.v END",
    "made_inner": "SELECT a.id, c.k FROM a LEFT JOIN b ON b.k = a.k JOIN c ON c.id = b.id",
    "grouped": f"SELECT a.k, count(*) n, min(c.v), count(DISTINCT b.v) FROM {CHAIN} GROUP BY a.k",
    "ranked": f"SELECT a.id, b.v, c.v AS cv FROM {CHAIN} ORDER BY 1, 2, 3 LIMIT 5",
    "twice": f"SELECT a.id FROM {CHAIN} EXCEPT ALL SELECT c.v FROM {CHAIN}",
    "padded": f"SELECT x.id, y.v FROM b x LEFT JOIN (SELECT a.id, c.v FROM {CHAIN}) y USING (id)",
    "recursive": f"""WITH RECURSIVE r (n) AS (SELECT id FROM a WHERE id < 2
        UNION SELECT e.v FROM r JOIN (SELECT a.id, c.v FROM {CHAIN} OFFSET 0) e ON e.id = r.n)
        SELECT n FROM r""",
}


def plan(frazil, query: str) -> str:
    lines = frazil.rows(f"EXPLAIN CREATE MATERIALIZED VIEW planned AS {query}")
    return "\n".join(line for (line,) in lines)


def changes(rng, table: str, ids: int, values: int, count: int) -> list[str]:
    def value():
        return rng.choice([*range(values), None])

    chosen = rng.sample(range(ids), count)
    rows = [(id, value(), value()) for id in chosen[1:]]
    return [
        f"DELETE FROM {table} WHERE id IN {tuple(chosen)}",
        insert(table, rows + rows[:1] * (table == "c")),
        f"UPDATE {table} SET k = v, v = k WHERE id = {rng.randrange(ids)}",
    ]


def test_they_equal_postgres(new_frazil, postgres, rng):
    frazil = new_frazil("--workers", "3")
    both = Comparison(frazil, postgres, QUERIES)
    both.run(TABLES)
    assert [name for name, it in QUERIES.items() if "Delta Join" not in plan(frazil, it)] == []
    both.create_views("early")
    with_rows = set()
    for round in range(16):
        statements = [it for table in "abc" for it in changes(rng, table, 8, 4, 5)]
        both.run([f"BEGIN; {'; '.join(statements)}; COMMIT"] if round % 2 else statements)
        if round == 5:
            both.create_views("late", changes(rng, "a", 8, 4, 5))
        elif round == 10:
            frazil.flags = ["--workers", "1"]
            frazil.restart()
        both.compare(f"in round {round}", expect_rows=False)
        with_rows |= {name for name in QUERIES if frazil.rows(f"TABLE {name}_early")}
    assert len(with_rows) >= len(QUERIES) - 2
    state = dict(frazil.rows("SELECT name, entries FROM frazil.view_state"))
    assert state["chain_early"] == state["star_late"] == 0 < state["grouped_early"]
    both.conclude()


@pytest.mark.parametrize(
    ("types", "values"),
    [
        (
            ["varchar(2)", "text", "varchar(3)"],
            [["ab", "a "], ["ab", "abc", "abcd", "a"], ["abc", "ab"]],
        ),
        (["varchar(3)"] * 3, [["a", "b"], ["a", "a", "b "], ["a", "b"]]),
        (["numeric(4,1)"] * 3, [["1", "2.5"], ["1.0", "2.5"], ["1", "3"]]),
        (["numeric"] * 3, [["1", "2.5"], ["1.0", "2.50"], ["1.00", "3"]]),
        (["int2", "int8", "int4"], [["1", "0"], ["1", "65536", "4294967296"], ["1", "65536"]]),
    ],
)
def test_keys_match_by_value(frazil, postgres, types, values):
    query = "SELECT a.k, b.id, c.k AS ck FROM a JOIN b ON b.k = a.k JOIN c ON c.k = b.k"
    both = Comparison(frazil, postgres, {"v": query})
    for table, ty in zip("abc", types, strict=True):
        both.run(
            [f"CREATE TABLE {table} (id int PRIMARY KEY, k {ty})", f"CREATE INDEX ON {table} (k)"]
        )
    assert "Delta Join" in plan(frazil, query)
    both.create_views("view")
    fill = [insert(table, enumerate(keys)) for table, keys in zip("abc", values, strict=True)]
    both.run(fill)
    for table, again in zip("abc", fill, strict=True):
        both.run([f"DELETE FROM {table}", again])
        both.compare(f"after filling {table} again")
    both.conclude()


@pytest.mark.parametrize("nodes", [1, 3])
def test_all_tables_change_during_a_load(new_frazil, postgres, rng):
    frazil = new_frazil("--workers", "2")
    both = Comparison(frazil, postgres, {name: QUERIES[name] for name in ("chain", "itself")})
    both.run(TABLES)
    both.run(
        f"INSERT INTO {t} SELECT n, n % 40, n % 37 FROM generate_series(0, 199) n" for t in "abc"
    )
    frazil.execute("SET background_ddl = on; SET backfill_rate_limit = 50")
    for name, query in both.queries.items():
        frazil.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        both.views[name].append(name)
    rounds = 0
    while frazil.rows("SHOW JOBS"):
        statements = [it for table in "abc" for it in changes(rng, table, 220, 40, 6)]
        both.run([f"BEGIN; {'; '.join(statements)}; COMMIT"])
        if (rounds := rounds + 1) == 5:
            frazil.restart()
    assert rounds > 5
    both.compare("after the load")
    both.conclude()


def test_tables_indexes_rows_and_view_in_one_transaction(frazil, postgres):
    fill = [f"INSERT INTO {t} SELECT n, n % 3, n FROM generate_series(1, 9) n" for t in "abc"]
    widen = ["ALTER TABLE c ADD COLUMN w int DEFAULT 7", "CREATE INDEX c_wide ON c (id)"]
    query = f"SELECT a.id, b.v, c.w FROM {CHAIN}"
    statements = [*TABLES, *fill, *widen, f"CREATE MATERIALIZED VIEW v AS {query}"]
    for database in (frazil, postgres):
        database.execute(f"BEGIN; {'; '.join(statements)}; COMMIT")
    assert "Delta Join" in plan(frazil, query)
    eventually(lambda: not frazil.rows("SHOW JOBS"))
    for statement in ("ALTER TABLE a ADD COLUMN w int", "UPDATE b SET v = -v", "TRUNCATE a"):
        for database in (frazil, postgres):
            database.execute(statement)
        assert sorted(frazil.rows("TABLE v")) == sorted(postgres.rows(query))


def test_a_change_that_meets_more_rows_than_fit_in_memory(new_frazil, postgres):
    frazil = new_frazil("--workers", "2", "--memory-limit", "32MiB")
    both = Comparison(frazil, postgres, {"hot": f"SELECT count(*), sum(a.v + c.v) FROM {CHAIN}"})
    both.run(TABLES)
    both.create_views("view")
    for statements in [
        "INSERT INTO a SELECT n, 1, n FROM generate_series(1, 30000) n; "
        "INSERT INTO b VALUES (1, 1, 1), (2, 1, 2); INSERT INTO c VALUES (1, 1, 1), (2, 2, 2)",
        "UPDATE a SET v = v + 1 WHERE id % 3 = 0; UPDATE c SET v = 5; DELETE FROM b WHERE id = 2",
    ]:
        both.run([f"BEGIN; {statements}; COMMIT"])
        both.compare(f"after {statements}")
    both.conclude()


@pytest.mark.parametrize(
    "source",
    [
        "a JOIN b ON b.k = a.k",
        "a JOIN b ON b.k = a.k LEFT JOIN c ON c.id = b.id",
        "a JOIN b ON b.v = a.k JOIN c ON c.id = b.id",
        "a JOIN b ON b.k = a.k AND b.v = a.v JOIN c ON c.id = b.id",
        "a JOIN b ON b.k = 1 AND a.k = 1 JOIN c ON c.id = b.id",
        "a JOIN b ON b.id = a.id JOIN a x ON x.id = b.id",
        "c x JOIN c y ON y.id = x.id JOIN c z ON z.id = y.id",
        "a JOIN b ON b.k = a.k JOIN expiring c ON c.id = b.id",
    ],
)
def test_other_joins_are_ordinary(frazil, source):
    frazil.execute("; ".join(TABLES))
    frazil.execute(
        """CREATE TABLE expiring (id int PRIMARY KEY, at timestamptz)
        WITH (retention = '1 day', retention_column = 'at')"""
    )
    assert "Delta Join" not in plan(frazil, f"SELECT count(*) FROM {source}")


def test_a_view_holds_its_indexes_until_it_is_planned_without_them(frazil):
    frazil.execute("; ".join(TABLES))
    frazil.execute("; ".join(f"INSERT INTO {table} VALUES (1, 2, 3)" for table in "abc"))
    frazil.execute(f"CREATE MATERIALIZED VIEW v AS {QUERIES['chain']}")
    assert frazil.rows("VERIFY MATERIALIZED VIEW v") == []
    frazil.execute("ALTER TABLE b ADD COLUMN unread int")
    for statement in ("DROP INDEX b_k", "ALTER TABLE b ALTER unread TYPE bigint"):
        with pytest.raises(psycopg.Error, match="SET enable_delta_join = off"):
            frazil.execute(statement)
    frazil.execute("SET enable_delta_join = off")
    frazil.execute("REFRESH MATERIALIZED VIEW v")
    frazil.execute("DROP INDEX b_k")
    assert frazil.rows("TABLE v") == [(1, 1, 2)]
