"""What .slt files cannot say about a statement: its description, where its error is, its size."""

import psycopg
import pytest
from psycopg.pq import DiagnosticField, ExecStatus

TABLE = """CREATE TABLE t (id int PRIMARY KEY, big bigint, price numeric(10,2), code varchar(5),
                           note text, at timestamptz)"""

DESCRIBED = [
    "SELECT $1",
    "SELECT $1::int2, $2 + 1, $3 || 'a', length($4), round($5, 2), $6 AND true",
    "SELECT * FROM t WHERE id = $1 AND price > $2 AND code = $3 AND at < $4 LIMIT $5 OFFSET $6",
    "SELECT id FROM t WHERE big IN ($1, $2) AND $3 BETWEEN id AND big AND note LIKE $4",
    "SELECT coalesce($1, big), CASE WHEN $2 THEN $3 ELSE price END, at + $4 FROM t",
    "SELECT $1 UNION SELECT big FROM t",
    "SELECT $1 = ANY (SELECT price FROM t)",
    "SELECT * FROM generate_series(1, $1)",
    "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6)",
    "INSERT INTO t (id, at) SELECT $1, $2",
    "UPDATE t SET price = $2, code = $3 WHERE id = $1",
    "DELETE FROM t WHERE big = $1 + 1",
    "SELECT $2",
    "SELECT $1 + $2",
    "SELECT $1 FROM t WHERE id = $1",
    "CREATE MATERIALIZED VIEW v AS SELECT $1::int",
    # A type's modifier survives only where the value must still obey it.
    "SELECT price, +price, price + 0, (price), price::numeric, id::numeric(5,1), code FROM t",
    "SELECT coalesce(price, price), coalesce(price, 0), nullif(price, 0), upper(code) FROM t",
    "SELECT min(price), sum(price), (SELECT code FROM t), count(*) FROM t",
    "SELECT price, code FROM t UNION SELECT price, 'a' FROM t",
    "SELECT 1, 'a', true, NULL, -id, 1::bigint, 'a'::varchar, now(), current_date FROM t",
    "SELECT at AT TIME ZONE 'UTC', extract(day FROM at), trim(note), id::text::int FROM t",
    "SELECT CASE WHEN true THEN 1 ELSE id END, CASE WHEN true THEN 1 END::int8 FROM t",
]

MISPLACED = [
    "SELECT 1 +* FROM t",
    "SELECT 'é',\n  nope FROM t",
    "SELECT 1; SELECT * FROM missing",
    "SELECT id + 'x' FROM t",
    "SELECT no_such_function(1)",
    "SELECT (1",
    "INSERT INTO t (id, nope) VALUES (1, 2)",
    "CREATE TABLE u (a int b)",
]


def describe(database, sql):
    with database.connect() as connection:
        prepared = connection.pgconn.prepare(b"", sql.encode())
        if prepared.status == ExecStatus.FATAL_ERROR:
            return prepared.error_field(DiagnosticField.SQLSTATE)
        found = connection.pgconn.describe_prepared(b"")
        parameters = [found.param_type(i) for i in range(found.nparams)]
        columns = [(found.fname(i), found.ftype(i), found.fmod(i)) for i in range(found.nfields)]
        return parameters, columns


def failure(database, sql):
    with pytest.raises(psycopg.Error) as raised:
        database.execute(sql)
    return raised.value.sqlstate, raised.value.diag.statement_position


def test_parameters_and_columns_are_described_as_by_postgres(frazil, postgres):
    for database in frazil, postgres:
        database.execute(TABLE)
    ours = {sql: describe(frazil, sql) for sql in DESCRIBED}
    assert ours == {sql: describe(postgres, sql) for sql in DESCRIBED}


def test_an_error_points_where_postgres_points(frazil, postgres):
    for database in frazil, postgres:
        database.execute(TABLE)
    ours = {sql: failure(frazil, sql) for sql in MISPLACED}
    assert ours == {sql: failure(postgres, sql) for sql in MISPLACED}


def nest(template, depth, core="id"):
    for _ in range(depth):
        core = template.format(core)
    return core


def test_long_statements_run(frazil):
    frazil.execute(TABLE)
    rows = ", ".join(f"({i}, {i}, {i}.5, 'c', 'note', '2024-01-01')" for i in range(10_000))
    assert frazil.execute(f"INSERT INTO t VALUES {rows}").rowcount == 10_000

    count = "SELECT count(*) FROM t WHERE "
    assert frazil.value(count + f"big IN ({', '.join(map(str, range(0, 20_000, 2)))})") == 5_000
    assert frazil.value(count + f"big NOT IN ({', '.join(map(str, range(200)))})") == 9_800
    assert (
        frazil.value(count + f"(big IN ({', '.join(map(str, range(200)))}, NULL)) IS NULL") == 9_800
    )
    assert frazil.value(count + " OR ".join(f"t.big = {i}" for i in range(1_000))) == 1_000
    assert len(frazil.rows(" UNION ".join(f"SELECT {i % 700}" for i in range(1_000)))) == 700

    one_row = "SELECT {} FROM t WHERE id = 1"
    assert frazil.value(one_row.format(" + ".join(["id"] * 450))) == 450
    assert frazil.value(one_row.format(nest("abs({})", 120))) == 1
    assert frazil.value(one_row.format(nest("(SELECT {})", 30))) == 1
    assert frazil.value(one_row.format(" + ".join(["(SELECT 1)"] * 200))) == 200
    assert frazil.value(nest("SELECT id FROM ({}) s", 60, one_row.format("id"))) == 1


def test_statements_past_the_limits_are_refused(frazil):
    frazil.execute(TABLE)
    doubling = ", ".join(f"w{i + 1} AS (SELECT 1 FROM w{i} a, w{i} b)" for i in range(40))
    expressions = [
        " + ".join(["id"] * 600),
        " + ".join(["id"] * 24_000),
        " + ".join(["id"] * 30_000),
        " OR ".join(["true"] * 30_000),
        "id" + "::int" * 30_000,
        "NOT " * 10_000 + "true",
        "- " * 10_000 + "id",
        "t." * 10_000 + "id",
        nest("({})", 5_000),
        nest("CASE WHEN true THEN {} END", 1_000),
        nest("(SELECT {})", 100),
        nest("({} BETWEEN false AND true)", 60, "true"),
        nest("position({})", 60, "1 1"),
        " + ".join(["(SELECT 1)"] * 400),
    ]
    statements = [f"SELECT {expression} FROM t" for expression in expressions] + [
        " UNION ".join(["SELECT 1"] * 30_000),
        " EXCEPT ".join(["SELECT 1"] * 2_000),
        "SELECT 1 FROM " + ", ".join(f"t t{i}" for i in range(2_000)),
        "SELECT 1 FROM t " + " ".join(f"CROSS JOIN t t{i}" for i in range(2_000)),
        f"WITH w0 AS (SELECT 1), {doubling} SELECT * FROM w40",
    ]
    for sql in statements:
        assert failure(frazil, sql)[0] == "54001", sql[:100]
    assert frazil.value("SELECT 1") == 1
