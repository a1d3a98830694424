"""The server as a process, and what it promises to clients that work at the same time."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg import errors
from pyiceberg.exceptions import NoSuchNamespaceError

from harness import HOST, Lake, Process, assert_same_rows, binary, eventually, free_port

COUNTED = """
    CREATE TABLE t (id integer PRIMARY KEY, n integer);
    CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t;
    INSERT INTO t VALUES (1, 10), (2, 20);
"""


def files(directory: Path) -> dict:
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def concurrently(*tasks):
    with ThreadPoolExecutor(len(tasks)) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]


def test_a_second_server_on_a_directory_is_refused(frazil, new_frazil):
    frazil.execute(COUNTED)
    second = new_frazil(start=False)
    second.data_dir = frazil.data_dir
    assert f'"{frazil.data_dir}" is in use by another server' in second.refusal_to_start()

    frazil.execute("INSERT INTO t VALUES (3, 30)")
    frazil.kill()
    second.start()
    assert second.value("SELECT n FROM total") == 60


def test_a_newer_format_is_refused_untouched(frazil):
    frazil.execute(COUNTED)
    frazil.stop()
    version = frazil.data_dir / "FORMAT"
    assert version.read_text() == "2\n"
    version.write_text("3\n")
    before = files(frazil.data_dir)
    assert "has format 3, and this server reads format 2" in frazil.refusal_to_start()
    assert files(frazil.data_dir) == before


def test_a_directory_of_other_files_is_refused_untouched(new_frazil):
    server = new_frazil(start=False)
    server.data_dir.mkdir()
    notes = server.data_dir / "notes.txt"
    notes.write_bytes(b"mine")
    assert "is not empty" in server.refusal_to_start()
    assert files(server.data_dir) == {notes: b"mine"}


def test_a_port_in_use_is_named(frazil, new_frazil):
    second = new_frazil(start=False)
    second.port = frazil.port
    assert f"{HOST}:{frazil.port}" in second.refusal_to_start()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_signal_stops_it_cleanly(frazil, topic, how):
    frazil.execute(COUNTED)
    frazil.execute(f"CREATE SOURCE s (n integer) {topic.source_clause()}")
    frazil.execute(f"CREATE SINK k FROM s {frazil.lake.sink_clause('k', {'type': 'append-only'})}")
    topic.send({"n": n} for n in range(100))
    with frazil.connect() as unfinished:
        unfinished.execute("BEGIN; INSERT INTO t VALUES (3, 30)")
        assert frazil.process.stop(how) == 0
        unfinished.close()
    assert "panicked" not in frazil.log()

    frazil.start()
    assert frazil.value("SELECT n FROM total") == 30
    frazil.lake.await_rows("k", [(n,) for n in range(100)])


def test_options_read_only_exposed_variables(new_frazil, topic):
    def create(name, variable):
        clause = topic.source_clause({"topic": "${" + variable + "}"})
        server.execute(f"CREATE SOURCE {name} (n integer) {clause}")

    server = new_frazil(env={"TOPIC": topic.name, "HIDDEN": topic.name})
    with pytest.raises(psycopg.Error, match=r"(?s)TOPIC.*--expose-env"):
        create("s", "TOPIC")

    server.flags = ["--expose-env", "TOPIC,UNSET"]
    server.restart()
    for variable in ("HIDDEN", "UNSET"):
        with pytest.raises(psycopg.Error, match=variable) as refused:
            create("s", variable)
        assert topic.name not in str(refused.value)
    create("s", "TOPIC")
    server.execute("CREATE MATERIALIZED VIEW v AS SELECT n FROM s")

    # The name is what is stored, so it is looked up again at each start.
    server.restart()
    topic.send([{"n": 1}])
    eventually(lambda: server.rows("SELECT n FROM v") == [(1,)])
    server.flags = []
    server.restart()
    eventually(lambda: server.value("SELECT state FROM frazil.sources") == "failing")
    assert "TOPIC" in server.value("SELECT error FROM frazil.sources")
    assert server.rows("SELECT n FROM v") == [(1,)]


def test_a_statement_sees_everything_at_one_moment(frazil, rng):
    accounts, writers, transfers = 10, 3, 40
    for table in ("checking", "savings"):
        rows = ", ".join(f"({id}, 100)" for id in range(accounts))
        frazil.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, balance integer)")
        frazil.execute(f"INSERT INTO {table} VALUES {rows}")
    frazil.execute("""
        CREATE MATERIALIZED VIEW saved AS SELECT sum(balance) AS total FROM savings;
        CREATE MATERIALIZED VIEW owned AS
            SELECT id, c.balance + s.balance AS balance FROM checking c JOIN savings s USING (id);
        CREATE MATERIALIZED VIEW owned_in_all AS SELECT sum(balance) AS total FROM owned;
    """)
    totals = """
        SELECT c.total + s.total, c.total + saved.total, owned_in_all.total, saved.total
        FROM (SELECT sum(balance) AS total FROM checking) c,
             (SELECT sum(balance) AS total FROM savings) s, saved, owned_in_all"""
    moves = [
        [(rng.randint(1, 9), *rng.choices(range(accounts), k=2)) for _ in range(transfers)]
        for _ in range(writers)
    ]
    finished = threading.Event()

    def transfer(moves):
        with frazil.connect() as client:
            for amount, payer, payee in moves:

                def attempt(debit=(amount, payer), credit=(amount, payee)):
                    with client.transaction():
                        update = "UPDATE {} SET balance = balance {} %s WHERE id = %s"
                        client.execute(update.format("checking", "-"), debit)
                        client.execute(update.format("savings", "+"), credit)

                eventually(attempt, retry_on=(errors.SerializationFailure,))

    def write():
        try:
            concurrently(*(lambda mine=mine: transfer(mine) for mine in moves))
        finally:
            finished.set()

    def read():
        saved = []
        while not finished.is_set():
            ((*sums, now_saved),) = frazil.rows(totals)
            assert sums == [200 * accounts] * 3
            saved.append(now_saved)
        return saved

    _, saved = concurrently(write, read)
    assert saved == sorted(saved) and len(set(saved)) > 2
    moved = sum(amount for mine in moves for amount, _, _ in mine)
    assert frazil.value("SELECT total FROM saved") == 100 * accounts + moved


def test_single_statements_never_conflict_and_lose_nothing(frazil):
    frazil.execute(COUNTED)
    clients, updates = 8, 30

    def increment():
        with frazil.connect() as client:
            for turn in range(updates):
                (before,) = client.execute("SELECT n FROM total").fetchone()
                where = "id = 1" if turn % 2 else "id % 2 = 1"
                assert client.execute(f"UPDATE t SET n = n + 1 WHERE {where}").rowcount == 1
                assert client.execute("SELECT n FROM total").fetchone()[0] > before

    concurrently(*[increment] * clients)
    assert_same_rows(frazil.rows("SELECT * FROM t"), [(1, 10 + clients * updates), (2, 20)])
    assert frazil.value("SELECT n FROM total") == 30 + clients * updates


def test_of_racing_inserts_of_one_key_exactly_one_wins(frazil):
    frazil.execute(COUNTED)

    def claim():
        won = []
        with frazil.connect() as client:
            for id in range(100, 130):
                try:
                    client.execute(f"INSERT INTO t VALUES ({id}, 1)")
                    won.append(id)
                except errors.UniqueViolation:
                    pass
        return won

    assert sorted(id for won in concurrently(*[claim] * 4) for id in won) == list(range(100, 130))
    assert frazil.value("SELECT n FROM total") == 60


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ("UPDATE t SET n = n + 1 WHERE id = 1", "UPDATE t SET n = 0 WHERE id = 1"),
        ("UPDATE t SET n = n + 1 WHERE id = 1", "DELETE FROM t WHERE id = 1"),
        ("INSERT INTO t VALUES (3, 1)", "INSERT INTO t VALUES (3, 2)"),
        ("SELECT n FROM t WHERE id = 2; DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 2"),
        ("SELECT n FROM t WHERE id = 4; DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (4, 1)"),
        ("INSERT INTO t SELECT 3, count(*) FROM t WHERE n > 15", "INSERT INTO t VALUES (4, 40)"),
        ("INSERT INTO t SELECT 3, n FROM total", "UPDATE t SET n = 0 WHERE id = 2"),
    ],
    ids=["updated", "deleted", "same key", "write skew", "absent key", "phantom", "through a view"],
)
def test_a_transaction_fails_if_what_it_read_has_changed(frazil, mine, theirs):
    frazil.execute(COUNTED)
    with frazil.connect() as client:
        client.execute(f"BEGIN; {mine}")
        frazil.execute(theirs)
        committed = frazil.rows("SELECT * FROM t")
        with pytest.raises(errors.SerializationFailure):
            client.execute("COMMIT")
        assert client.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        assert_same_rows(client.execute("SELECT * FROM t"), committed)
    assert frazil.value("SELECT n FROM total") == sum(n for _, n in committed)


def test_a_transaction_keeps_its_snapshot_and_ignores_other_keys(frazil):
    frazil.execute(COUNTED)
    with frazil.connect() as reader, frazil.connect() as writer:
        reader.execute("BEGIN; SELECT * FROM t")
        writer.execute("BEGIN; UPDATE t SET n = 11 WHERE id = 1")
        frazil.execute("UPDATE t SET n = 22 WHERE id = 2")
        assert frazil.value("SELECT n FROM total") == 32
        writer.execute("COMMIT")
        assert frazil.value("SELECT n FROM total") == 33
        assert reader.execute("SELECT sum(t.n), min(total.n) FROM t, total").fetchone() == (30, 30)
        reader.execute("COMMIT")


def test_a_failed_view_stops_only_itself_and_its_dependants(frazil):
    def states():
        return dict(frazil.rows("SELECT name, state FROM frazil.views"))

    frazil.execute(COUNTED)
    frazil.execute(f"""
        CREATE TABLE other (n integer);
        CREATE MATERIALIZED VIEW doomed AS SELECT n, count(*) AS copies FROM other GROUP BY n;
        CREATE MATERIALIZED VIEW dependant AS SELECT sum(copies) AS copies FROM doomed;
        CREATE SINK copy FROM doomed {frazil.lake.sink_clause("copy", {"type": "upsert"})};
    """)
    frazil.restart(env={"FAILPOINTS": "operator-panic=1*panic(on purpose)"})
    frazil.execute("INSERT INTO other VALUES (1)")

    for _ in ("before a restart", "after it"):
        assert states() == {"total": "running", "doomed": "failed", "dependant": "failed"}
        assert frazil.value("SELECT state FROM frazil.sinks") == "failed"
        reasons = dict(frazil.rows("SELECT name, error FROM frazil.views"))
        assert "on purpose" in reasons["doomed"] and "doomed" in reasons["dependant"]
        for view in ("doomed", "dependant"):
            with pytest.raises(psycopg.Error, match=f"{view}.* failed"):
                frazil.rows(f"SELECT * FROM {view}")
        frazil.execute("INSERT INTO other VALUES (1); UPDATE t SET n = n + 1")
        assert frazil.value("SELECT n FROM total") == frazil.value("SELECT sum(n) FROM t")
        frazil.restart()

    frazil.execute("DROP MATERIALIZED VIEW doomed CASCADE")
    frazil.execute("CREATE MATERIALIZED VIEW doomed AS SELECT n, count(*) FROM other GROUP BY n")
    assert states() == {"total": "running", "doomed": "running"}
    assert frazil.rows("SELECT * FROM doomed") == [(1, 3)]


def test_the_demo_fills_a_table_that_outside_readers_can_read(tmp_path):
    sql, http = (f"{HOST}:{free_port()}" for _ in range(2))
    lake = Lake(f"http://{http}/iceberg", namespace="public")
    command = [binary(), "demo", "--listen", sql, "--http", http, "--seconds", "15"]
    with Process(command, tmp_path / "demo.log", cwd=tmp_path) as demo:
        ((_, table),) = demo.wait_until(
            lambda: lake.catalog().list_tables("public"), (OSError, NoSuchNamespaceError)
        )
        demo.wait_until(lambda: lake.pyiceberg_rows(table))
        assert lake.duckdb_rows(table)
        assert demo.wait() == 0
        assert re.search("psql .*" + sql.split(":")[1], demo.output())
        assert lake.uri in demo.output()
