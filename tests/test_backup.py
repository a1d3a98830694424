"""A backup of a running server, and what its sources and sinks do after a restore."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_same_rows, eventually, unique_name
from harness.captures import await_stop
from harness.frazil import run


def back_up(server, to, *flags, **settings) -> str:
    """Gives the backup's name."""
    printed = run("backup", "--data-dir", server.data_dir, "--to", to, *flags, **settings)
    return re.search(r"^Backup (\S+)", printed, re.M)[1]


@pytest.fixture
def restored(new_frazil):
    def restore(source, *flags, env=None):
        server = new_frazil(env=env, start=False)
        run("restore", "--from", source, "--data-dir", server.data_dir, *flags, env=env)
        server.start()
        return server

    return restore


def test_a_backup_under_writes_holds_one_moment(stock, restored, tmp_path):
    def move():
        with stock.connect() as connection:
            while not done.is_set():
                connection.execute("UPDATE stock SET amount = amount + id - 2")

    stock.execute("CREATE MATERIALIZED VIEW most AS SELECT max(amount) FROM stock")
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(move)
        eventually(lambda: stock.value("TABLE most") > 30)
        names = [back_up(stock, tmp_path / "kept") for _ in range(2)]
        done.set()
        writer.result()
    copies = [restored(tmp_path / "kept", "--backup", names[0]), restored(tmp_path / "kept")]
    for copy in copies:
        assert copy.rows("SELECT sum(amount), max(amount) FROM stock") == [
            (60, copy.value("TABLE most"))
        ]
    assert 30 < copies[0].value("TABLE most") < copies[1].value("TABLE most")


def test_only_what_is_new_is_copied_and_old_backups_go(frazil, restored, tmp_path):
    def size():
        return sum(file.stat().st_size for file in (kept / "files").iterdir())

    kept = tmp_path / "kept"
    frazil.execute("CREATE TABLE t AS SELECT md5(g::text) FROM generate_series(1, 50000) g")
    back_up(frazil, kept)
    whole = size()
    frazil.execute("INSERT INTO t VALUES ('one more')")
    back_up(frazil, kept)
    assert whole < size() < 1.1 * whole

    frazil.execute("INSERT INTO t VALUES ('and the last')")
    frazil.kill()
    shutil.copytree(frazil.data_dir, tmp_path / "it can also be copied")
    name = back_up(frazil, kept, "--keep", "1")
    assert [file.stem for file in (kept / "backups").iterdir()] == [name]
    assert restored(kept).value("SELECT count(*) FROM t") == 50_002


def test_to_a_bucket_with_the_key_kept_apart(new_frazil, seaweedfs, restored, tmp_path):
    bucket, key = f"s3://files/{unique_name('backups')}", {"FRAZIL_SECRET_KEY": "k" * 32}
    s3 = {"AWS_ENDPOINT_URL": seaweedfs.s3_endpoint}
    frazil = new_frazil(env=key)
    frazil.execute("CREATE TABLE t AS SELECT 7 AS n")
    back_up(frazil, bucket, env=s3)
    keyless = run("restore", "--from", bucket, "--data-dir", tmp_path / "new", env=s3, status=1)
    assert "another secret key" in keyless
    assert restored(bucket, env=s3 | key).value("TABLE t") == 7


def test_what_cannot_be_restored_says_why(stock, tmp_path):
    def refusal(*flags, to=tmp_path / "new"):
        return run("restore", "--from", kept, "--data-dir", to, *flags, status=1)

    kept = tmp_path / "kept"
    assert "no backup" in refusal()
    assert "nowhere" in run("backup", "--data-dir", tmp_path / "nowhere", "--to", kept, status=1)
    name = back_up(stock, kept)
    assert name in refusal("--backup", "yesterday")
    assert "is not empty" in refusal(to=stock.data_dir)
    largest = max((kept / "files").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[::-1])
    assert "damaged" in refusal()
    assert not (tmp_path / "new" / "FORMAT").exists()


def pipeline(frazil, topic, lake):
    frazil.execute(f"""
        CREATE SOURCE events (n int) {topic.source_clause()};
        CREATE MATERIALIZED VIEW totals AS SELECT n % 10 AS digit, count(*) FROM events GROUP BY 1;
        CREATE SINK log FROM events {lake.sink_clause("log", {"type": "append-only"})};
        CREATE SINK sums FROM totals {lake.sink_clause("sums", {"type": "upsert"})}
    """)


def send_and_await(topic, lake, start: int, end: int):
    topic.send({"n": n} for n in range(start, end))
    lake.await_rows("log", [(n,) for n in range(end)])
    lake.await_rows("sums", [(digit, end // 10) for digit in range(10)])


def test_the_warehouse_moves_with_it_and_all_goes_on_exactly_once(
    frazil, topic, restored, tmp_path
):
    pipeline(frazil, topic, frazil.lake)
    send_and_await(topic, frazil.lake, 0, 100)
    send_and_await(topic, frazil.lake, 100, 200)
    back_up(frazil, tmp_path / "kept")
    send_and_await(topic, frazil.lake, 200, 300)
    frazil.kill()
    shutil.rmtree(frazil.data_dir)

    copy = restored(tmp_path / "kept")
    send_and_await(topic, copy.lake, 300, 400)
    assert not frazil.data_dir.exists()


def test_a_sink_whose_table_has_gone_on_stops_until_it_is_resynced(
    frazil, topic, outside_lake, restored, tmp_path
):
    pipeline(frazil, topic, outside_lake)
    send_and_await(topic, outside_lake, 0, 100)
    back_up(frazil, tmp_path / "kept")
    send_and_await(topic, outside_lake, 100, 200)
    frazil.kill()

    copy = restored(tmp_path / "kept")
    eventually(lambda: copy.value("SELECT sum(count) FROM totals") == 200)
    errors = "SELECT name FROM frazil.sinks WHERE error LIKE '%RESYNC%'"
    eventually(lambda: assert_same_rows(copy.rows(errors), [("log",), ("sums",)]))
    outside_lake.await_rows("log", [(n,) for n in range(200)])
    copy.execute("ALTER SINK log RESYNC; ALTER SINK sums RESYNC")
    send_and_await(topic, outside_lake, 200, 300)


def test_a_capture_whose_slot_has_gone_on_stops_until_it_is_resynced(
    frazil, upstream, restored, tmp_path
):
    upstream.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
    upstream.mirror(frazil, "t")
    back_up(frazil, tmp_path / "kept")
    upstream.execute("INSERT INTO t VALUES (2)")
    passed = f"confirmed_flush_lsn >= '{upstream.value('SELECT pg_current_wal_lsn()')}'"
    slot = f"SELECT {passed} FROM pg_replication_slots WHERE database = current_database()"
    eventually(lambda: upstream.value(slot))
    frazil.kill()

    copy = restored(tmp_path / "kept")
    assert "RESYNC" in await_stop(copy, "t")
    assert copy.rows("TABLE t") == [(1,)]
    copy.execute("ALTER TABLE t RESYNC")
    upstream.await_equal(copy, "TABLE t")
