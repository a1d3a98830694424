"""Past a limit the refusal has its SQLSTATE, and the server goes on serving."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg import errors

from harness import eventually
from harness.database import refusal


def test_connections(new_frazil):
    frazil = new_frazil("--max-connections", "4")
    frazil.execute("CREATE USER ann; CREATE USER bob CONNECTION LIMIT 1")
    ann, bob = frazil.as_user("ann"), frazil.as_user("bob")
    with ExitStack() as stack:
        stack.enter_context(bob.connect())
        with pytest.raises(psycopg.OperationalError, match='too many connections for role "bob"'):
            bob.connect()
        held = [stack.enter_context(ann.connect()) for _ in range(2)]
        with pytest.raises(psycopg.OperationalError, match="too many clients"):
            ann.connect()
        reply = frazil.request("POST", "/sql", json={"sql": "SELECT 1"}, auth=("ann", ""))
        assert (reply.status_code, reply.json()["error"]["sqlstate"]) == (503, "53300")
        # There is still room for whoever has to sort it out.
        with frazil.connect() as root:
            assert root.execute("SHOW max_connections").fetchone() == ("4",)
        held[0].close()
        eventually(lambda: ann.connect().close(), retry_on=(psycopg.OperationalError,))


@pytest.mark.parametrize(
    ("setting", "then", "error"),
    [
        ("idle_in_transaction_session_timeout", "BEGIN", errors.IdleInTransactionSessionTimeout),
        ("idle_session_timeout", "SELECT 1", errors.IdleSessionTimeout),
    ],
)
def test_a_silent_session_is_ended(either, setting, then, error):
    with either.connect() as connection:
        alive = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {connection.info.backend_pid}"
        connection.execute(f"SET {setting} = '100ms'; {then}")
        eventually(lambda: either.value(alive) == 0)
        with pytest.raises(error):
            connection.execute("SELECT 1")


def test_an_idle_transaction_that_holds_the_catalog_lets_go(frazil):
    frazil.execute("ALTER SYSTEM SET idle_in_transaction_session_timeout = '300ms'")
    with frazil.connect() as idle:
        idle.execute("BEGIN; CREATE TABLE t (a int)")
        frazil.execute("CREATE TABLE t (b int)")
        idle.close()
    assert frazil.rows("SELECT b FROM t") == []


def test_a_session_can_be_terminated(either):
    with either.connect() as victim, ThreadPoolExecutor(1) as pool:
        pid = victim.info.backend_pid
        sleep = pool.submit(victim.execute, "SELECT pg_sleep(600)")
        activity = f"SELECT state, query FROM pg_stat_activity WHERE pid = {pid}"
        eventually(lambda: either.rows(activity) == [("active", "SELECT pg_sleep(600)")])
        assert either.value(f"SELECT pg_terminate_backend({pid})") is True
        assert isinstance(sleep.exception(), errors.AdminShutdown)
    eventually(lambda: either.rows(activity) == [])


def test_readers_that_stop_reading_hold_up_nobody(stock):
    endless = b"SELECT g, repeat('x', 1000) FROM stock, generate_series(1, 1000000000) g"
    with ExitStack() as stack:
        for _ in range(12):
            reader = stock.connect()
            stack.callback(reader.close)
            reader.pgconn.send_query(endless)
        eventually(lambda: str(stock.rows("SHOW PROCESSLIST")).count("generate_series") == 12)
        stock.execute("UPDATE stock SET amount = 0; ALTER TABLE stock ADD COLUMN note text")
        assert stock.value("SELECT sum(amount) FROM stock") == 0
        stock.execute("DROP TABLE stock")
    eventually(lambda: "generate_series" not in str(stock.rows("SHOW PROCESSLIST")))


def test_a_request_that_is_too_large(frazil):
    assert frazil.request("POST", "/sql", json={"sql": " " * (2 << 20)}).status_code == 413
    many = {"sql": "SELECT generate_series(1, 1000000000)"}
    (result,) = frazil.request("POST", "/sql", json=many).json()["results"]
    assert (len(result["rows"]), result["tag"]) == (10_000, None)


@pytest.mark.parametrize("left", [20 << 20, 0], ids=["below the reserve", "to the last byte"])
def test_a_full_disk_stops_writes_until_there_is_room(new_frazil, disk, topic, left):
    frazil = new_frazil(start=False)
    disk.put_under(frazil)
    frazil.start()
    frazil.execute(f"""
        CREATE TABLE t (n int); INSERT INTO t VALUES (1); CREATE TABLE spare (n int);
        CREATE SOURCE s (n int) {topic.source_clause()};
        CREATE MATERIALIZED VIEW v AS SELECT count(*) AS events FROM s;
        CREATE SINK k FROM s {frazil.lake.sink_clause("k", {"type": "append-only"})}
    """)
    disk.fill(left)
    assert refusal(frazil, "INSERT INTO t VALUES (2)").startswith("53100")
    assert frazil.get("/readyz")[0] == 503 and frazil.metrics()["frazil_writable"] == 0
    eventually(lambda: "writes and sources have stopped" in frazil.log())
    topic.send({"n": n} for n in range(100))
    assert frazil.rows("TABLE t") == [(1,)]
    if left:
        frazil.execute("DROP TABLE spare")

    disk.empty()
    eventually(lambda: frazil.get("/readyz")[0] == 200)
    frazil.execute("INSERT INTO t VALUES (3)")
    eventually(lambda: frazil.value("TABLE v") == 100)
    frazil.restart()
    assert frazil.rows("SELECT n FROM t ORDER BY n") == [(1,), (3,)]
    eventually(lambda: frazil.value('SELECT sum(record_count) FROM "k$files"') == 100)


def test_a_commit_that_fills_the_disk_is_whole_or_absent(new_frazil, disk, rng):
    frazil = new_frazil(start=False)
    disk.put_under(frazil)
    frazil.start()
    frazil.execute("CREATE TABLE t (n int, noise bytea)")
    disk.fill(45 << 20)
    with (
        pytest.raises(psycopg.Error, match="is full") as failure,
        frazil.connect() as connection,
        connection.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy,
    ):
        copy.set_types(["int4", "bytea"])
        for n in range(1000):
            copy.write_row((n, rng.randbytes(50_000)))
    assert frazil.value("SELECT count(*) FROM t") == 0

    disk.empty()
    eventually(lambda: frazil.get("/readyz")[0] == 200)
    frazil.execute("INSERT INTO t VALUES (0, '')")
    count = frazil.value("SELECT count(*) FROM t")
    assert count == {"08007": 1001, "53100": 1}[failure.value.sqlstate]
    frazil.restart()
    assert frazil.value("SELECT count(*) FROM t") == count
