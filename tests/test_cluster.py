"""Three nodes as one database: who may join, where the work goes, and what a loss looks like.

The SQL suites, the bank and the differential test also run on three nodes. `--nodes 3` runs any.
"""

import contextlib
import json
import os
import signal
import socket
import struct
from pathlib import Path

import psycopg
import pytest
import trustme

from harness import HOST, assert_same_rows, eventually, unique_name, with_options
from harness.database import refusal
from harness.lake import ACCESS_KEY, REGION, SECRET_KEY

pytestmark = pytest.mark.parametrize("nodes", [3])

ROWS = 30_000
NOTES = f"""
    CREATE TABLE notes (id int PRIMARY KEY, kind int, body text);
    INSERT INTO notes SELECT g, g % 7, repeat(md5(g::text), 4) FROM generate_series(1, {ROWS}) g"""


def traffic(cluster, column: str, work) -> list[int]:
    """How many bytes each node sends or receives during `work`."""

    def counts():
        return [count for (count,) in cluster.rows(f"SELECT {column} FROM frazil.nodes")]

    before = counts()
    work()
    return [now - then for now, then in zip(counts(), before, strict=True)]


def thread_names(node) -> str:
    return "".join(
        name.read_text() for name in Path(f"/proc/{node.process.pid}/task").glob("*/comm")
    )


@pytest.fixture
def identity(tmp_path):
    """The flags for TLS, with a certificate that no authority in common vouches for."""
    issued = trustme.CA().issue_cert("elsewhere.example")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "chain")
    issued.private_key_pem.write_to_path(tmp_path / "key")
    return ["--tls-cert", tmp_path / "chain", "--tls-key", tmp_path / "key"]


def test_a_write_on_one_node_is_in_the_next_read_on_any(frazil):
    frazil.execute("CREATE TABLE t (id int PRIMARY KEY, n int)")
    frazil.execute("CREATE MATERIALIZED VIEW sums AS SELECT n % 5 AS r, sum(n) FROM t GROUP BY 1")
    for n in range(60):
        frazil.nodes[n % 3].execute(f"INSERT INTO t VALUES ({n}, {n})")
        for node in frazil.nodes:
            assert node.value(f"SELECT n FROM t WHERE id = {n}") == n
            assert node.value(f"SELECT sum FROM sums WHERE r = {n % 5}") == sum(
                range(n % 5, n + 1, 5)
            )


def test_the_nodes_are_listed_and_measured(frazil):
    listed = frazil.nodes[2].rows("SHOW CLUSTER")
    assert [row[:4] for row in listed] == [
        (0, frazil.addresses[0], "leader", "0-85"),
        (1, frazil.addresses[1], "member", "86-170"),
        (2, frazil.addresses[2], "member", "171-255"),
    ]
    metrics = frazil.nodes[1].metrics()
    assert [metrics[f'frazil_node_vnodes{{node="{n}"}}'] for n in range(3)] == [86, 85, 85]
    assert all(metrics[f'frazil_node_sent_bytes_total{{node="{n}"}}'] > 0 for n in range(3))
    frazil.execute("CREATE USER ann")
    assert refusal(frazil.nodes[1].as_user("ann"), "SHOW CLUSTER").startswith("42501")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT body FROM notes WHERE id = 77",
        "SELECT id FROM notes WHERE body LIKE 'abc%' AND now() > '2000-01-01' ORDER BY id",
        "SELECT count(*), max(body), avg(id) FROM notes",
        "SELECT kind, min(body), sum(id) FILTER (WHERE id > 9) FROM notes GROUP BY 1 ORDER BY 1",
    ],
)
def test_only_the_answer_crosses_the_network(frazil, postgres, query):
    frazil.execute(NOTES)
    postgres.execute(NOTES)
    assert frazil.text_rows(query) == postgres.text_rows(query)
    everything = sum(traffic(frazil, "sent_bytes", lambda: frazil.rows("TABLE notes")))
    assert everything > ROWS * 128 / 2
    assert sum(traffic(frazil, "sent_bytes", lambda: frazil.rows(query))) < everything / 20


def test_a_query_that_is_cancelled_stops_on_the_members(frazil):
    frazil.execute(NOTES)
    frazil.execute("SET statement_timeout = 300")
    slow = "SELECT count(*) FROM notes WHERE md5(repeat(body, 500)) = ''"
    assert refusal(frazil, slow).startswith("57014")
    frazil.execute("RESET statement_timeout")
    assert frazil.value("SELECT count(*) FROM notes") == ROWS


def test_each_node_reads_its_share_of_a_topic(frazil, topic):
    frazil.execute(f"""
        CREATE SOURCE events (n int, note text) {topic.source_clause()};
        CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n), max(length(note)) FROM events""")

    def send():
        topic.send([*({"n": n, "note": "x" * 1000} for n in range(4000)), *["not JSON"] * 4])
        eventually(lambda: frazil.rows("TABLE total") == [(4000, sum(range(4000)), 1000)])

    assert sum(traffic(frazil, "sent_bytes", send)) < 4000 * 1000 / 4
    assert all("rdk:" in thread_names(node) for node in frazil.nodes)
    eventually(lambda: frazil.value("SELECT count(*) FROM frazil.rejected_rows") == 4)


def test_late_rows_are_dropped_wherever_they_are_read(frazil, topic):
    frazil.execute(f"""
        CREATE SOURCE events (at int, note text, WATERMARK FOR at AS at - 10)
        {topic.source_clause()};
        CREATE MATERIALIZED VIEW kept AS SELECT at, count(*) FROM events GROUP BY at""")
    topic.send([{"at": 100}] * 4)
    eventually(lambda: frazil.value("SELECT max(watermark) FROM frazil.watermarks") == "90")
    topic.send([{"at": 5, "note": "old"}] * 4 + [{"at": 95}] * 4)
    eventually(lambda: assert_same_rows(frazil.rows("TABLE kept"), [(100, 4), (95, 4)]))
    late = frazil.rows("SELECT partition, encode(payload, 'escape') FROM frazil.rejected_rows")
    assert_same_rows(late, [(str(partition), "(5, old)") for partition in range(4)])
    frazil.execute("CREATE MATERIALIZED VIEW again AS SELECT count(*) FROM events")
    assert frazil.value("TABLE again") == 8


def test_each_node_reads_its_share_of_a_bucket(frazil, seaweedfs):
    folder = unique_name("in")
    for number in range(12):
        with seaweedfs.s3().open_output_stream(f"files/{folder}/{number}.json") as file:
            file.write("".join(json.dumps({"n": n}) + "\n" for n in range(100)).encode())
    options = {"connector": "s3", "s3.bucket_name": "files", "match_pattern": f"{folder}/*"}
    options |= {"s3.region_name": REGION, "s3.endpoint_url": seaweedfs.s3_endpoint}
    options |= {"s3.credentials.access": ACCESS_KEY, "s3.credentials.secret": SECRET_KEY}
    frazil.execute(f"""
        CREATE SOURCE numbers (n int) {with_options(options)} FORMAT PLAIN ENCODE JSON;
        CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM numbers""")
    eventually(lambda: frazil.rows("TABLE total") == [(1200, 12 * 4950)])
    frazil.restart()
    assert frazil.rows("TABLE total") == [(1200, 12 * 4950)]


def test_each_node_copies_a_part_of_a_first_load(frazil, upstream):
    upstream.execute("CREATE TABLE wide (id int PRIMARY KEY, body text)")
    upstream.execute("INSERT INTO wide SELECT g, repeat('x', 1000) FROM generate_series(1, 9000) g")
    sent = traffic(frazil, "sent_bytes", lambda: upstream.mirror(frazil, "wide"))
    assert min(sent[1:]) > 1_000_000
    upstream.await_equal(frazil, "TABLE wide")


def test_every_node_writes_files_of_one_iceberg_commit(frazil, outside_lake):
    frazil.execute("CREATE TABLE t (kind int, price numeric(8, 2), body text) APPEND ONLY")
    frazil.execute(
        "INSERT INTO t SELECT g % 6, g, repeat('x', 500) FROM generate_series(1, 6000) g"
    )
    clause = outside_lake.sink_clause("t", {"type": "append-only", "partition_by": "kind"})

    def deliver():
        frazil.execute(f"CREATE SINK out FROM t {clause}")
        outside_lake.await_rows("t", frazil.rows("TABLE t"))

    # A table with no key begins on the leader, so only files can have brought members the text.
    assert min(traffic(frazil, "received_bytes", deliver)[1:]) > 2000 * 500
    table = outside_lake.table("t")
    assert table.snapshots()[0].summary["added-data-files"] == "6"
    assert len(table.scan(row_filter="price >= 6000.00").plan_files()) == 1


def test_tls_between_nodes(new_frazil, identity):
    cluster = new_frazil(*identity, start=False)
    for node in cluster.nodes:
        node.is_ready = lambda node=node: "listening" in node.process.output()
    cluster.start()
    cluster.execute(NOTES)
    cluster.execute("CREATE MATERIALIZED VIEW kinds AS SELECT kind, count(*) FROM notes GROUP BY 1")
    assert [node.value("SELECT sum(count) FROM kinds") for node in cluster.nodes] == [ROWS] * 3
    host, port = cluster.addresses[0].split(":")
    with socket.create_connection((host, port)) as stranger:
        assert stranger.recv(8) == b"FRAZIL\0\1"


def test_a_node_that_does_not_fit_is_told_why(new_frazil, identity):
    cluster, other = new_frazil(), new_frazil()
    cluster.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS n")
    cluster.nodes[1].kill()
    other.kill()

    def refusal_with(*flags, env=None, data_dir=None):
        node = cluster.configure(1)
        own, node.data_dir = node.data_dir, data_dir or node.data_dir
        node.flags[-len(flags) or len(node.flags) :] = flags
        node.env |= env or {}
        said, node.data_dir = node.refusal_to_start(), own
        return said

    assert "different cluster keys" in refusal_with(env={"FRAZIL_CLUSTER_KEY": "another key"})
    assert "needs a key" in refusal_with(env={"FRAZIL_CLUSTER_KEY": ""})
    assert "different versions" in refusal_with(env={"FAILPOINTS": "other-version=return"})
    assert "another size" in refusal_with(",".join(cluster.addresses[:2]))
    assert "same address twice" in refusal_with(",".join(cluster.addresses[:2] * 2))
    assert "another cluster" in refusal_with(data_dir=other.nodes[1].data_dir)
    assert "that of node 2" in refusal_with(data_dir=other.nodes[2].data_dir)
    assert "no checkpoint" in refusal_with(data_dir=other.data_dir.with_name("empty"))
    env = {"FRAZIL_TLS_CERT": str(identity[1]), "FRAZIL_TLS_KEY": str(identity[3])}
    assert "one node has TLS" in refusal_with(env=env)
    for cause in (
        "different cluster keys",
        "different versions",
        "another size",
        "another cluster",
    ):
        assert cause in cluster.nodes[0].log()
    cluster.nodes[1].flags = []
    assert "--peers" in cluster.nodes[1].refusal_to_start()
    cluster.start()
    assert cluster.value("SELECT sum(n) FROM t") == 5050


def test_a_stranger_on_the_peers_port_harms_nothing(stock):
    host, port = stock.addresses[1].split(":")
    greeting = b"FRAZIL\0\0" + bytes(32)
    for said in (b"GET / HTTP/1.1\r\n" * 9, greeting + struct.pack(">H", 2) + bytes(34)):
        with socket.create_connection((host, port), timeout=30) as stranger:
            stranger.sendall(said)
            assert stranger.recv(7) == b"FRAZIL\0"
    assert stock.value("SELECT sum(amount) FROM stock") == 60


def test_silent_strangers_keep_no_node_out(stock):
    host, port = stock.addresses[0].split(":")
    stock.nodes[1].kill()
    eventually(lambda: "waiting" in stock.nodes[0].process.output().splitlines()[-1])
    with contextlib.ExitStack() as stack:
        first, *_ = (
            stack.enter_context(socket.create_connection((host, port))) for _ in range(300)
        )
        first.settimeout(2)
        while first.recv(100):
            pass
        stock.start()


def test_a_member_lets_go_of_a_client_that_the_leader_has(frazil):
    def open_files():
        return len(os.listdir(f"/proc/{frazil.nodes[1].process.pid}/fd"))

    before = open_files()
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            client = stack.enter_context(socket.create_connection((HOST, frazil.nodes[1].port)))
            client.sendall(b"\0\0\0\x08none")
            assert client.recv(1) == b"E"
        eventually(lambda: open_files() < before + 10)


def test_a_member_asks_for_passwords_too(new_frazil, tmp_path):
    cluster = new_frazil(f"--checkpoints={tmp_path}/kept", env={"FRAZIL_ROOT_PASSWORD": "open"})
    with pytest.raises(psycopg.OperationalError, match="password"):
        cluster.nodes[1].connect()
    assert cluster.nodes[1].as_user("root", "open").value("SELECT 1") == 1
    assert cluster.nodes[2].get("/metrics")[0] == 401


@pytest.mark.parametrize("lost", [0, 2])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_clients_hear_of_a_loss_and_the_cluster_goes_on_by_itself(new_frazil, lost, how):
    cluster = new_frazil("--peer-timeout=2")
    cluster.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS n")
    survivor, pid = cluster.nodes[1], cluster.nodes[lost].process.pid
    with survivor.connect() as connection:
        os.kill(pid, how)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("DELETE FROM t WHERE n > 50")

    def is_told_why():
        with pytest.raises(psycopg.OperationalError) as refused:
            survivor.connect()
        if "refused" in str(refused.value):
            raise RuntimeError("the port was closed")
        assert f"the cluster is waiting for node {lost}" in str(refused.value)

    eventually(is_told_why, retry_on=(pytest.fail.Exception,))
    assert survivor.get("/readyz")[0] == 503
    assert survivor.get("/healthz")[0] == 200
    if how == signal.SIGSTOP:
        os.kill(pid, signal.SIGCONT)
    else:
        cluster.nodes[lost].process.wait()
    cluster.start()
    assert cluster.value("SELECT count(*) FROM t") == 100


@pytest.mark.parametrize(
    ("node", "point", "is_committed", "memory"),
    [
        (0, "before-epoch-commit", False, "4GiB"),
        (0, "after-epoch-commit", True, "4GiB"),
        (1, "after-prepare", False, "4GiB"),
        (1, "before-apply", True, "4GiB"),
        (2, "after-prepare", False, "8MiB"),
        (2, "before-apply", True, "8MiB"),
    ],
)
def test_an_epoch_is_on_all_nodes_or_none(new_frazil, node, point, is_committed, memory):
    """With little memory, its writes are prepared as table files."""
    cluster = new_frazil(f"--memory-limit={memory}")
    create, insert = NOTES.split(";")
    cluster.execute(f"{create}; CREATE MATERIALIZED VIEW bodies AS SELECT body FROM notes")
    cluster.nodes[node].kill()
    # The epoch that starts the view again writes nothing on a member.
    cluster.start({"FAILPOINTS": f"{point}={'1*off->' * (node == 0)}return"})
    eventually(lambda: cluster.metrics()["frazil_commit_seconds_count"] == 1)
    with contextlib.suppress(psycopg.OperationalError):
        cluster.execute(insert)
    assert cluster.nodes[node].process.wait() == -signal.SIGABRT
    cluster.start()
    counts = "SELECT (SELECT count(*) FROM notes), (SELECT count(*) FROM bodies)"
    assert cluster.rows(counts) == [(ROWS * is_committed,) * 2]
