"""Iceberg sinks, judged by PyIceberg and DuckDB."""

import datetime as dt
import http.server
import json
import shutil
import threading
import urllib.error
import urllib.request
from collections import deque
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow
import pyarrow.parquet
import pytest
from pyiceberg.manifest import DataFileContent

from harness import HOST, assert_same_rows, eventually, free_port

UNDRAINED = "SELECT name, error FROM frazil.sinks WHERE pending_bytes > 0 OR state <> 'running'"
STOCK = pyarrow.schema([("id", pyarrow.int32()), ("amount", pyarrow.int32())])


def stock_rows(*rows: tuple) -> pyarrow.Table:
    return pyarrow.Table.from_pylist(
        [dict(zip(STOCK.names, row, strict=True)) for row in rows], STOCK
    )


def create_sink(frazil, table: str, query: str, options=None, lake=None) -> list[str]:
    """Creates the sink `{table}_sink`, and returns its notices."""
    notices = []
    clause = (lake or frazil.lake).sink_clause(table, options)
    with frazil.connect() as connection:
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        connection.execute(f'CREATE SINK "{table}_sink" AS {query} {clause}')
    return notices


def refusal(frazil, table: str, query: str, options=None, lake=None) -> str:
    with pytest.raises(psycopg.Error) as raised:
        create_sink(frazil, table, query, options, lake)
    return f"{raised.value.sqlstate}: {raised.value}"


def await_drained(frazil) -> None:
    eventually(lambda: assert_same_rows(frazil.rows(UNDRAINED), [], "undrained sinks"))


def await_error(frazil, text: str) -> None:
    def check():
        assert text in (frazil.value("SELECT error FROM frazil.sinks") or "")

    eventually(check)


def live_files(table) -> list:
    manifests = table.current_snapshot().manifests(table.io)
    return [entry.data_file for file in manifests for entry in file.fetch_manifest_entry(table.io)]


def local(location: str) -> Path:
    return Path(location.removeprefix("file://"))


@pytest.fixture
def stock(frazil):
    """A server with the keyed table `stock`."""
    frazil.execute("CREATE TABLE stock (id integer PRIMARY KEY, amount integer)")
    frazil.execute("INSERT INTO stock VALUES (1, 10), (2, 20), (3, 30)")
    return frazil


def await_stock(frazil, *others: tuple) -> None:
    await_drained(frazil)
    frazil.lake.await_rows("stock", [*frazil.rows("SELECT * FROM stock"), *others], timeout=0)


def test_every_type_arrives_and_what_does_not_fit_is_null_and_recorded(frazil):
    frazil.execute("""
        CREATE TABLE t (id smallint PRIMARY KEY, b boolean, big bigint, r real, d double precision,
            price numeric(7,2), n numeric, "Text. é" text, bytes bytea, day date, at timestamp,
            atz timestamptz, span interval);
        INSERT INTO t VALUES
            (1, true, -9007199254740993, 1.5, -0.25, -12345.67, 1.00000000005, repeat('é', 99),
             '\\x00ff', '1969-12-31', '2024-02-29 01:02:03.456789', '2024-01-01 01:00+01',
             '1 mon 2 days 03:00'),
            (2, NULL, NULL, NULL, NULL, NULL, 1e28, NULL, NULL, 'infinity', '-infinity',
             'infinity', NULL)""")
    notices = create_sink(frazil, "t", "SELECT * FROM t")
    assert len(notices) == 2 and "decimal(38,10)" in notices[0] and '"span"' in notices[1]

    numbers = (True, -9007199254740993, 1.5, -0.25, Decimal("-12345.67"), Decimal("1.0000000001"))
    times = (
        dt.date(1969, 12, 31),
        dt.datetime(2024, 2, 29, 1, 2, 3, 456789),
        dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
    )
    full = (1, *numbers, "é" * 99, b"\0\xff", *times, "1 mon 2 days 03:00:00")
    frazil.lake.await_rows("t", [full, (2, *[None] * 12)])
    await_drained(frazil)
    errors = frazil.rows("SELECT view, sqlstate FROM frazil.view_errors")
    assert_same_rows(errors, [("t_sink", "22003"), *[("t_sink", "22008")] * 3])

    # Another engine moves the rows, so the sink must read every type back to find them.
    frazil.lake.table("t").overwrite(frazil.lake.table("t").scan().to_arrow())
    frazil.execute("DELETE FROM t WHERE id = 2")
    frazil.lake.await_rows("t", [full])
    table = frazil.lake.table("t")
    assert table.current_snapshot().summary.operation.value == "delete"
    assert table.scan("price < -12345.00").count() == 1
    assert not list(table.scan("price > 0.00").plan_files())


def test_files_are_as_the_spec_asks(stock):
    create_sink(stock, "stock", "SELECT * FROM stock")
    for statement in [
        "INSERT INTO stock VALUES (4, 40), (5, 50), (6, 60)",
        "UPDATE stock SET amount = 0 WHERE id IN (6, 3, 4, 1)",
    ]:
        await_drained(stock)
        stock.execute(statement)
    await_stock(stock)

    table = stock.lake.table("stock")
    summary = table.current_snapshot().summary
    assert (table.format_version, summary.operation.value) == (2, "overwrite")
    assert (summary["total-records"], summary["total-position-deletes"]) == ("10", "4")
    marker = f"frazil.sink.{summary['frazil.sink-id']}.{summary['frazil.sink-incarnation']}"
    assert json.loads(table.properties[marker])["epoch"] == int(summary["frazil.sink-epoch"])

    (deletes,) = [file for file in live_files(table) if file.content != DataFileContent.DATA]
    assert deletes.content == DataFileContent.POSITION_DELETES
    parquet = pyarrow.parquet.ParquetFile(local(deletes.file_path))
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in parquet.schema_arrow]
    assert ids == [2147483546, 2147483545]
    assert parquet.metadata.row_group(0).column(0).compression == "ZSTD"
    places = [tuple(row.values()) for row in parquet.read().to_pylist()]
    assert places == sorted(places) and [position for _, position in places] == [0, 2, 0, 2]

    # Files with no live row leave the table, and so do the deletes that named them.
    stock.execute("UPDATE stock SET amount = -1")
    await_stock(stock)
    assert [file.record_count for file in live_files(stock.lake.table("stock"))] == [6]
    stock.execute("DELETE FROM stock")
    await_stock(stock)
    assert live_files(stock.lake.table("stock")) == []


def test_changes_that_cancel_commit_nothing(stock):
    create_sink(stock, "stock", "SELECT * FROM stock", {"commit_checkpoint_interval": 3})
    await_drained(stock)
    stock.execute("UPDATE stock SET amount = amount + 1")
    stock.execute("UPDATE stock SET amount = amount - 1")
    await_stock(stock)
    assert len(stock.lake.table("stock").snapshots()) == 1


def test_each_kind_of_key_follows_random_writes_through_crashes(frazil, rng):
    frazil.execute("CREATE TABLE t (id integer PRIMARY KEY, a integer, b text)")
    groups = "SELECT a, b, count(*) AS n FROM t GROUP BY a, b"
    sinks = {
        "derived": (groups, {}),
        "given": (groups, {"type": "upsert", "primary_key": " b ,a"}),
        "whole_rows": ("SELECT a, b FROM t", {"type": "upsert"}),
        "kept_equal": ("SELECT a, b FROM t", {"type": "append-only"}),
    }
    for table, (query, options) in sinks.items():
        notices = create_sink(frazil, table, query, options)
        assert ["kept equal" in notice for notice in notices] == [True] * (table == "kept_equal")

    def write(first_id: int):
        a, b = [None, *range(12)], [None, "", "x"]
        rows = [(first_id + i, rng.choice(a), rng.choice(b)) for i in range(60)]
        with frazil.connect() as connection, connection.transaction():
            connection.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s)", rows)
            connection.execute("UPDATE t SET a = a + 1 WHERE id %% 5 = %s", [rng.randrange(5)])
            connection.execute("DELETE FROM t WHERE id %% 7 = %s", [rng.randrange(7)])

    write(0)
    await_drained(frazil)
    for number, point in enumerate(["after-iceberg-commit", "after-iceberg-files"], 1):
        frazil.restart({"FAILPOINTS": f"{point}=3*off->return"})
        write(number * 1000)
        frazil.process.wait()
        frazil.restart()
        write(number * 1000 + 500)
        await_drained(frazil)
    for table, (query, _) in sinks.items():
        frazil.lake.await_rows(table, frazil.rows(query), timeout=0)


def test_the_newest_live_row_of_a_key_wins(stock):
    stock.execute("CREATE TABLE log (id integer, amount integer)")
    options = {"type": "upsert", "primary_key": "id"}
    (notice,) = create_sink(stock, "log", "SELECT * FROM log", options)
    assert "not known to be unique" in notice
    for statements, rows in [
        (["INSERT INTO log VALUES (1, 1), (NULL, 1)", "INSERT INTO log VALUES (1, 2)"], [2, 1]),
        (["INSERT INTO log VALUES (1, 3)", "INSERT INTO log VALUES (NULL, 5)"], [3, 5]),
        (["DELETE FROM log WHERE amount IN (3, 5)"], [2, 1]),
        (["DELETE FROM log WHERE id = 1 AND amount = 1", "INSERT INTO log VALUES (1, 1)"], [1, 1]),
    ]:
        for statement in statements:
            stock.execute(statement)
        await_drained(stock)
        assert_same_rows(stock.lake.pyiceberg_rows("log"), zip([1, None], rows, strict=True))
        stock.restart()
    stock.execute("DELETE FROM log")
    stock.lake.await_rows("log", [])


def test_keys_that_round_to_one_keep_their_own_rows(frazil):
    frazil.execute("CREATE TABLE t (k numeric PRIMARY KEY, v integer)")
    create_sink(frazil, "unique", "SELECT * FROM t")
    create_sink(frazil, "newest", "SELECT k + 0 AS k, v FROM t", {"primary_key": "k"})
    for statement, values in [
        ("INSERT INTO t VALUES (1.000000000001, 7), (1.000000000002, 7), (1, 8)", [7, 7, 8]),
        ("UPDATE t SET v = 9 WHERE k = 1.000000000002", [7, 9, 8]),
        ("DELETE FROM t WHERE k = 1.000000000001", [9, 8]),
    ]:
        frazil.execute(statement)
        await_drained(frazil)
        for table in ("unique", "newest"):
            assert_same_rows(frazil.lake.pyiceberg_rows(table), [(1, v) for v in values], table)


def test_force_append_only_and_snapshot(stock):
    forced = {"type": "append-only", "force_append_only": "true"}
    assert create_sink(stock, "forced", "SELECT * FROM stock", forced) == []
    create_sink(stock, "recent", "SELECT * FROM stock", {"snapshot": "false"})
    await_drained(stock)
    stock.execute("UPDATE stock SET amount = 11 WHERE id = 1; DELETE FROM stock WHERE id = 2")
    stock.lake.await_rows("forced", [(1, 10), (2, 20), (3, 30), (1, 11)])
    stock.lake.await_rows("recent", [(1, 11)])


def test_a_new_sink_on_a_table_with_rows(stock):
    catalog = stock.lake.catalog()
    catalog.create_namespace("public")
    reordered = pyarrow.schema([STOCK.field("amount"), ("extra", pyarrow.string()), STOCK[0]])
    catalog.create_table("public.reordered", reordered)
    create_sink(stock, "reordered", "SELECT * FROM stock")
    stock.lake.await_rows("reordered", [(10, None, 1), (20, None, 2), (30, None, 3)])

    catalog.create_table("public.stock", STOCK).append(stock_rows((1, 0), (1, 5), (2, 20), (9, 9)))
    error = refusal(stock, "stock", "SELECT * FROM stock", {"type": "append-only"})
    assert error.startswith("55000") and "snapshot = true" in error
    create_sink(stock, "stock", "SELECT * FROM stock")
    await_stock(stock, (9, 9))
    assert stock.lake.table("stock").current_snapshot().summary["added-records"] == "2"

    stock.execute("DROP SINK stock_sink; UPDATE stock SET amount = 21 WHERE id = 2")
    create_sink(stock, "stock", "SELECT * FROM stock")
    await_stock(stock, (9, 9))


def test_other_engines_may_rewrite_delete_and_expire(stock):
    create_sink(stock, "stock", "SELECT * FROM stock")
    await_drained(stock)
    stock.execute("UPDATE stock SET amount = 11 WHERE id = 1")
    await_drained(stock)

    table = stock.lake.table("stock")
    table.overwrite(table.scan().to_arrow().sort_by([("id", "descending")]))
    table.append(stock_rows((9, 9), (8, 8)))
    table.maintenance.expire_snapshots().older_than(dt.datetime.now(dt.UTC)).commit()
    stock.execute("UPDATE stock SET amount = 22 WHERE id = 2")
    await_stock(stock, (9, 9), (8, 8))

    with stock.lake.duckdb() as duckdb:
        duckdb.execute("DELETE FROM lake.public.stock WHERE id IN (3, 8)")
    stock.execute("UPDATE stock SET amount = amount + 1")
    await_stock(stock, (9, 9))


def test_a_rollback_or_a_new_table_stops_the_sink(stock):
    create_sink(stock, "stock", "SELECT * FROM stock")
    await_drained(stock)
    stock.execute("INSERT INTO stock VALUES (4, 40)")
    await_drained(stock)
    first, second = (snapshot.snapshot_id for snapshot in stock.lake.table("stock").snapshots())

    stock.lake.table("stock").manage_snapshots().rollback_to_snapshot(first).commit()
    stock.execute("INSERT INTO stock VALUES (5, 50)")
    await_error(stock, "was rolled back")
    stock.lake.table("stock").manage_snapshots().set_current_snapshot(second).commit()
    await_stock(stock)

    stock.lake.catalog().drop_table("public.stock")
    stock.lake.catalog().create_table("public.stock", STOCK)
    stock.execute("INSERT INTO stock VALUES (6, 60)")
    await_error(stock, "was replaced")


def test_a_restored_data_directory_stops_the_sink(stock, outside_lake, tmp_path):
    # As in the articles, the keys are only in the server's environment.
    keyless = {"s3.access.key": None, "s3.secret.key": None, "s3.path.style.access": None}
    create_sink(stock, "stock", "SELECT * FROM stock", keyless, outside_lake)
    await_drained(stock)
    stock.stop()
    shutil.copytree(stock.data_dir, tmp_path / "backup")
    stock.start()
    for amount in (1, 2):
        stock.execute(f"UPDATE stock SET amount = {amount} WHERE id = {amount}")
        await_drained(stock)
    rows = stock.rows("SELECT * FROM stock")

    stock.stop()
    shutil.rmtree(stock.data_dir)
    shutil.move(tmp_path / "backup", stock.data_dir)
    stock.start()
    for amount in range(20):
        stock.execute(f"UPDATE stock SET amount = {amount} WHERE id = 3")
    await_error(stock, "cannot explain")
    outside_lake.await_rows("stock", rows, timeout=0)


class FaultyCatalog(http.server.ThreadingHTTPServer):
    """Frazil's own catalog behind a prefix and a token. Each of `faults` spoils one commit."""

    TOKEN = "the-secret-token"

    def __init__(self, upstream: str):
        super().__init__((HOST, 0), FaultyHandler)
        self.upstream, self.faults, self.delayed = upstream, deque(), []
        self.options = {
            "catalog.type": "rest",
            "catalog.uri": f"http://{HOST}:{self.server_port}/",
            "catalog.token": self.TOKEN,
            "catalog.header": "X-Team=data; X-Zone=eu",
            "database.name": "public",
        }

    def forward(self, path: str, body: bytes | None) -> tuple[int, bytes]:
        url = self.upstream + path.replace("/v1/main/", "/v1/")
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        try:
            response = urllib.request.urlopen(request, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    def answer(self, path: str, headers, body: bytes | None) -> tuple[int, bytes]:
        if (headers["Authorization"], headers["X-Zone"]) != (f"Bearer {self.TOKEN}", "eu"):
            return 401, f"who is {headers['Authorization']}?".encode()
        if path.startswith("/v1/config"):
            return 200, b'{"defaults": {"prefix": "other"}, "overrides": {"prefix": "main"}}'
        if not (body and b"add-snapshot" in body and self.faults):
            return self.forward(path, body)
        return self.faults.popleft()(path, body)

    def applies_then_answers(self, status: int):
        return lambda path, body: (self.forward(path, body), (status, b"lost"))[1]

    def delays(self, path: str, body: bytes) -> tuple[int, bytes]:
        self.delayed.append((path, body))
        return 504, b"timed out"

    def applies_delayed_first(self, path: str, body: bytes) -> tuple[int, bytes]:
        assert self.forward(*self.delayed.pop())[0] == 200
        return self.forward(path, body)


class FaultyHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)) or None
        status, reply = self.server.answer(self.path, self.headers, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def faulty(frazil):
    with FaultyCatalog(frazil.lake.uri) as catalog:
        threading.Thread(target=catalog.serve_forever, args=[0.05], daemon=True).start()
        yield catalog
        catalog.shutdown()


@pytest.mark.parametrize("options", [{}, {"force_append_only": "true"}], ids=["upsert", "append"])
def test_commits_that_are_lost_late_or_refused_happen_once(stock, faulty, options):
    def another_engine_first(path, body):
        stock.lake.table("stock").append(stock_rows((0, 0)))
        return faulty.forward(path, body)

    create_sink(stock, "stock", "SELECT * FROM stock", faulty.options | options)
    await_drained(stock)
    stories = [
        [faulty.applies_then_answers(500)],
        [faulty.applies_then_answers(409)],
        [faulty.delays, faulty.applies_delayed_first],
        [lambda *_: (403, b"not now")],
        [another_engine_first],
    ]
    for number, faults in enumerate(stories, 10):
        faulty.faults.extend(faults)
        stock.execute(f"INSERT INTO stock VALUES ({number}, 0)")
        await_drained(stock)
        assert not faulty.faults
    await_stock(stock, (0, 0))

    # The files of commits that were definitely refused are gone.
    table = stock.lake.table("stock")
    written = {str(path) for path in (local(table.location()) / "data").iterdir()}
    assert written == {str(local(file.file_path)) for file in live_files(table)}


def test_a_delayed_commit_cannot_land_after_its_changes_were_undone(stock, faulty):
    def undo_and_delay(path, body):
        with stock.connect() as connection:
            connection.execute("UPDATE stock SET amount = 10 WHERE id = 1")
        return faulty.delays(path, body)

    create_sink(stock, "stock", "SELECT * FROM stock", faulty.options)
    await_drained(stock)
    faulty.faults.append(undo_and_delay)
    stock.execute("UPDATE stock SET amount = 11 WHERE id = 1")
    await_drained(stock)
    assert faulty.forward(*faulty.delayed.pop())[0] == 409
    await_stock(stock)


def test_any_name_reaches_a_rest_catalog_as_written(stock, faulty):
    namespace, table = ("a/b", "c d"), "100% é?#+;/.."
    options = faulty.options | {"database.name": ".".join(namespace)}
    create_sink(stock, table, "SELECT * FROM stock", options)
    await_drained(stock)
    assert stock.lake.catalog().load_table((*namespace, table)).scan().count() == 3


def test_wrong_options_are_refused_by_name(stock):
    for options, state, text in [
        ({"partition_by": "id"}, "0A000", "partition_by"),
        ({"format_version": 3}, "0A000", "format_version"),
        ({"enable_compaction": "true"}, "0A000", "enable_compaction"),
        ({"catalog.type": "glue"}, "0A000", "catalog.type"),
        ({"warehouse.path": "s3://files/"}, "0A000", "catalog.type"),
        ({"catalog.credential": "a:b"}, "0A000", "catalog.credential"),
        ({"primary_kye": "id"}, "22023", '"primary_key"'),
        ({"primary_key": "id, amuont"}, "42703", '"amount"'),
        ({"type": "upsert", "force_append_only": "true"}, "22023", "force_append_only"),
        ({"commit_checkpoint_interval": 0}, "22023", "commit_checkpoint_interval"),
        ({"database.name": ".."}, "22023", "invalid Iceberg name"),
        ({"catalog.type": "rest", "catalog.uri": "thrift://x"}, "22023", "catalog.uri"),
        ({"create_table_if_not_exists": "false"}, "42P01", "public.stock"),
    ]:
        error = refusal(stock, "stock", "SELECT * FROM stock", options)
        assert error.startswith(state) and text in error, error
    assert stock.lake.catalog().list_namespaces() == []
    same = {"format_version": 2, "enable_compaction": "false", "write_mode": "merge-on-read"}
    assert create_sink(stock, "stock", "SELECT * FROM stock", same) == []


def test_a_table_that_does_not_match_is_refused(stock):
    catalog = stock.lake.catalog()
    catalog.create_namespace("public")
    catalog.create_table("public.missing", STOCK.remove(1))
    catalog.create_table("public.wide", STOCK.set(1, pyarrow.field("amount", pyarrow.int64())))
    catalog.create_table("public.required", STOCK.set(0, STOCK[0].with_nullable(False)))
    catalog.create_table("public.old", STOCK, properties={"format-version": "1"})
    with catalog.create_table("public.partitioned", STOCK).update_spec() as spec:
        spec.add_identity("id")
    for table, state, text in [
        ("missing", "42703", '"amount"'),
        ("wide", "42804", "is of type long, but the sink writes int"),
        ("required", "23502", '"id"'),
        ("old", "0A000", "format version 1"),
        ("partitioned", "0A000", "partitioned,"),
    ]:
        error = refusal(stock, table, "SELECT * FROM stock")
        assert error.startswith(state) and text in error, error


def test_what_cannot_be_reached_is_an_error_with_no_secret(stock, faulty, outside_lake):
    nobody = f"{HOST}:{free_port()}"
    for lake, options, text in [
        (None, faulty.options | {"catalog.token": "hunter2-token"}, "401"),
        (None, faulty.options | {"catalog.uri": f"http://me:hunter2@{nobody}"}, "could not reach"),
        (outside_lake, {"s3.secret.key": "hunter2-key"}, "could not write"),
    ]:
        error = refusal(stock, "stock", "SELECT * FROM stock", options, lake)
        assert text in error and "hunter2" not in error, error
    assert "hunter2" not in stock.log()
    assert stock.rows("SELECT * FROM frazil.sinks") == []
