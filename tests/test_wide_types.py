"""Arrays, structs, maps, JSON, uuid and time at the edges: on the wire, from JSON, into Iceberg."""

import json
import uuid
from datetime import date, time
from decimal import Decimal

import pytest
from psycopg.errors import DatatypeMismatch
from psycopg.pq import ExecStatus
from psycopg.types.json import Jsonb

from harness import eventually, with_options

ID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")

SAMPLES = {
    "bool": "t",
    "int2": "-2",
    "int4": "4",
    "int8": "-9223372036854775808",
    "float4": "1.5",
    "float8": "NaN",
    "numeric": "-12345.6780",
    "text": 'a "b", \\c',
    "varchar": "é",
    "bpchar": "a  ",
    "name": "pg_class",
    '"char"': "\\351",
    "bytea": "\\x00ff",
    "date": "1999-12-31",
    "time": "24:00:00",
    "timestamp": "2024-01-31 12:00:00.5",
    "timestamptz": "-infinity",
    "interval": "1 mon -2 days +00:00:03",
    "uuid": str(ID),
    "json": '{"b":1,  "a":2}',
    "jsonb": '{"a": [1.50, null], "b": "é"}',
    "oid": "4294967295",
    "int2vector": "1 0 3",
    "oidvector": "23 25",
}


def exchange(database, sql, parameters=(), oids=None, sent=0, received=0):
    """The oid and the bytes of a query's one value. A format is 0 for text and 1 for binary."""
    with database.connect() as connection:
        formats = [sent] * len(parameters)
        result = connection.pgconn.exec_params(sql.encode(), parameters, oids, formats, received)
    assert result.status == ExecStatus.TUPLES_OK, f"{sql}: {result.error_message}"
    return result.ftype(0), result.get_value(0, 0)


def test_binary_forms_are_those_of_postgres(frazil, postgres):
    for name, text in SAMPLES.items():
        element = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        matrix = f"[0:1][1:1]={{{{{element}}},{{NULL}}}}"
        for ty, value in [(name, text), (f"{name}[]", matrix), (f"{name}[]", "{}")]:
            query = f"SELECT '{value}'::{ty}"
            oid, binary = exchange(postgres, query, received=1)
            assert exchange(frazil, query, received=1) == (oid, binary), query
            echoed = exchange(frazil, "SELECT $1", [binary], [oid], sent=1)
            assert echoed == exchange(postgres, query), query


def test_records_and_names_in_binary(frazil, postgres):
    fields = ", ".join(f"'{text}'::{name}" for name, text in SAMPLES.items())
    for value in [f"ROW({fields}, NULL::int)", "ARRAY[ROW(1, ROW('a'::text))]", "'int4'::regtype"]:
        for received in (0, 1):
            ours, theirs = (
                exchange(database, f"SELECT {value}", received=received)
                for database in (frazil, postgres)
            )
            assert ours == theirs


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_python_values_survive_a_table_and_a_crash(frazil, placeholder):
    frazil.execute(
        "CREATE TABLE t (id uuid PRIMARY KEY, at time, doc jsonb, grid int[], tags text[])"
    )
    document = {"a": [1, None, "é"]}
    rest = ([[1, 2], [None, 4]], ["a b", "", "NULL", None])
    values = ", ".join([placeholder] * 5)
    frazil.execute(f"INSERT INTO t VALUES ({values})", (ID, time(1, 2, 3), Jsonb(document), *rest))
    frazil.kill()
    frazil.start()
    with frazil.connect() as connection:
        query = f"SELECT * FROM t WHERE id = {placeholder}"
        rows = connection.execute(query, [ID], binary=placeholder == "%b").fetchall()
    assert rows == [(ID, time(1, 2, 3), document, *rest)]


def test_a_json_source_fills_every_type(frazil, tmp_path):
    good = {
        "id": str(ID),
        "at": "13:14:15.5",
        "code": "a",
        "doc": {"b": 1, "a": [True]},
        "raw": "text",
        "items": [{"sku": "x y", "sizes": [1, 2]}, None],
        "counts": {"b": 2, "a": None},
    }
    messages = [good, {}, good | {"items": [{"sizes": ["large"]}]}]
    (tmp_path / "input").mkdir()
    (tmp_path / "input" / "a.json").write_text("".join(json.dumps(m) + "\n" for m in messages))
    frazil.execute(
        "CREATE SOURCE s (id uuid, at time, code char(2), doc jsonb, raw json,"
        " items STRUCT<sku text, sizes int[]>[], counts MAP(text, int))"
        f" {with_options({'connector': 'posix_fs', 'posix_fs.root': tmp_path / 'input'})}"
        " FORMAT PLAIN ENCODE JSON"
    )
    frazil.execute("CREATE MATERIALIZED VIEW v AS SELECT * FROM s")
    items = r'{"(\"x y\",\"{1,2}\")",NULL}'
    assert frazil.text_rows("SELECT * FROM v ORDER BY id") == [
        (str(ID), "13:14:15.5", "a ", '{"a": [true], "b": 1}', '"text"', items, "{b:2,a:NULL}"),
        (None,) * 7,
    ]
    reason = eventually(lambda: frazil.value("SELECT reason FROM frazil.rejected_rows"))
    assert '"items"' in reason and '"sizes"' in reason and "not a number" in reason


def await_table(lake, table, rows):
    """As `Lake.await_rows`, for rows that cannot be hashed, sorted by their first value."""

    def check(read):
        assert sorted(read(table), key=lambda row: row[0]) == rows

    eventually(lambda: check(lake.pyiceberg_rows), timeout=20)
    check(lake.duckdb_rows)


def test_iceberg_takes_uuid_time_and_text_for_the_rest(frazil):
    frazil.execute(
        "CREATE TABLE t (n int PRIMARY KEY, id uuid, at time, code char(3), doc jsonb, raw json,"
        " owner oid)"
    )
    frazil.execute(
        f"""INSERT INTO t VALUES (1, '{ID}', '01:02:03', 'a', '{{"a":1}}', '[ ]', 4294967295),
        (2, NULL, '24:00', NULL, NULL, NULL, NULL)"""
    )
    frazil.execute(f"CREATE SINK s FROM t {frazil.lake.sink_clause('flat')}")
    types = [str(field.field_type) for field in frazil.lake.table("flat").schema().fields]
    assert types == ["int", "uuid", "time", "string", "string", "string", "long"]

    def check(read):
        first, second = sorted(read("flat"))
        assert first[1] in (ID, str(ID))
        assert first[2:] == (time(1, 2, 3), "a", '{"a": 1}', "[ ]", 4294967295)
        assert second == (2, *[None] * 6)

    eventually(lambda: len(frazil.lake.pyiceberg_rows("flat")) == 2)
    check(frazil.lake.pyiceberg_rows)
    check(frazil.lake.duckdb_rows)


def test_iceberg_takes_lists_structs_and_maps_as_its_own(frazil):
    frazil.execute(
        "CREATE TABLE t (n int, sizes smallint[],"
        " item STRUCT<price numeric, days date[], code bytea>, notes MAP(text, jsonb))"
    )
    frazil.execute(
        """INSERT INTO t VALUES (1, '[0:1]={1,NULL}', '(1.5,{2024-01-31},a)', '{k:[1],l:NULL}'),
        (2, '{}', '(,,)', '{}'), (3, NULL, NULL, NULL), (4, '{{1}}', '(1,{infinity},)', NULL)"""
    )
    item = {"price": Decimal("1.5"), "days": [date(2024, 1, 31)], "code": b"a"}
    rows = [
        (1, [1, None], item, [("k", "[1]"), ("l", None)]),
        (2, [], dict.fromkeys(item), []),
        (3, None, None, None),
        (4, None, None, None),
    ]
    create = f"CREATE SINK s FROM t {frazil.lake.sink_clause('nested')}"
    frazil.execute(create)
    await_table(frazil.lake, "nested", rows)

    # Rewritten by another engine, the rows are found again by their values.
    table = frazil.lake.table("nested")
    table.overwrite(table.scan().to_arrow())
    frazil.execute("DELETE FROM t WHERE n IN (1, 4)")
    await_table(frazil.lake, "nested", rows[1:3])


def test_a_nested_column_must_match_the_table(frazil):
    frazil.execute("CREATE TABLE a (v int[]); CREATE TABLE b (v text[])")
    frazil.execute(f"CREATE SINK a_out FROM a {frazil.lake.sink_clause('lists')}")
    frazil.execute("DROP SINK a_out")
    with pytest.raises(
        DatatypeMismatch, match="list<element int>, but the sink writes list<element str"
    ):
        frazil.execute(f"CREATE SINK b_out FROM b {frazil.lake.sink_clause('lists')}")
