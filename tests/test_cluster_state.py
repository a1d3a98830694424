"""A cluster's state as it moves: to another size, from a checkpoint, and through a backup."""

import os
import shutil
import signal

import psycopg
import pytest

from harness import HOST, assert_same_rows, eventually, unique_name
from harness.frazil import run
from harness.proxy import Proxy

pytestmark = pytest.mark.parametrize("nodes", [3])

# State of every placement: by key, by row, in a log, in an index, and on one worker for all vnodes.
TABLES = """
    CREATE TABLE items (id int PRIMARY KEY, parent int, code text UNIQUE);
    CREATE INDEX ON items (parent);
    CREATE TABLE visits (item int)"""
VIEWS = {
    "children": "SELECT parent, count(DISTINCT id % 5), max(code) FROM items GROUP BY parent",
    "visited": "SELECT parent FROM visits JOIN items ON id = item",
    "youngest": "SELECT DISTINCT ON (parent) parent, id FROM items ORDER BY parent, id DESC",
    "family": """
        WITH RECURSIVE f AS (SELECT 2 AS id UNION SELECT i.id FROM items i JOIN f ON parent = f.id)
        SELECT id FROM f""",
}


class Shop:
    """The same rows in Frazil and in Postgres."""

    def __init__(self, frazil, postgres):
        self.postgres, self.rounds = postgres, 0
        postgres.execute(TABLES)
        frazil.execute(TABLES)
        for name, query in VIEWS.items():
            frazil.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        self.go_on(frazil)

    def go_on(self, frazil):
        first, self.rounds = 300 * self.rounds + 1, self.rounds + 1
        ids = f"generate_series({first}, {first + 299}) g"
        writes = f"""
            INSERT INTO items SELECT g, g / 3, md5(g::text) FROM {ids};
            INSERT INTO visits SELECT g / 2 FROM {ids};
            UPDATE items SET parent = parent / 2 WHERE id % 11 = {self.rounds};
            DELETE FROM items WHERE id % 17 = {self.rounds + 4}"""
        frazil.execute(writes)
        self.postgres.execute(writes)
        self.compare(frazil)

    def compare(self, frazil):
        reads = {f"TABLE {name}": query for name, query in VIEWS.items()}
        indexed = "SELECT * FROM items WHERE parent BETWEEN 5 AND 50"
        for read, query in (reads | {it: it for it in ("TABLE items", indexed)}).items():
            assert_same_rows(frazil.rows(read), self.postgres.rows(query), read)


@pytest.fixture
def checkpointed(new_frazil, seaweedfs):
    def make(interval: int, endpoint=seaweedfs.s3_endpoint, place=None):
        place = place or f"s3://files/{unique_name('checkpoints')}"
        flags = [f"--checkpoints={place}", f"--checkpoint-interval={interval}", "--peer-timeout=2"]
        return new_frazil(*flags, env={"AWS_ENDPOINT_URL": endpoint})

    return make


def test_one_server_grows_to_three_and_shrinks_again(new_frazil, postgres, tmp_path):
    cluster = new_frazil(start=False)
    alone = cluster.nodes[0]
    alone.start()
    shop = Shop(alone, postgres)
    # Once the file is gone, a source that was read again would give nothing.
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "1.json").write_text("".join(f'{{"n": {n}}}\n' for n in range(500)))
    alone.execute(f"""
        CREATE SOURCE numbers (n int) WITH (connector = 'posix_fs', posix_fs.root = '{tmp_path}/in')
        FORMAT PLAIN ENCODE JSON;
        CREATE MATERIALIZED VIEW counted AS SELECT n % 100 AS n, count(*) FROM numbers GROUP BY 1;
        CREATE SINK out FROM counted {alone.lake.sink_clause("counted")}""")
    (tmp_path / "in" / "1.json").unlink()

    cluster.size = 1
    for more, size in enumerate((3, 2, 1), 1):
        cluster.resize(size)
        assert len(cluster.rows("SHOW CLUSTER")) == size
        shop.compare(cluster)
        shop.go_on(cluster)
        (tmp_path / "in" / f"more{more}.json").write_text(
            "".join(f'{{"n": {n}}}\n' for n in range(100))
        )
        alone.lake.await_rows("counted", [(n, 5 + more) for n in range(100)])

    cluster.kill()
    alone.flags = []
    alone.start()
    shop.go_on(alone)


@pytest.mark.parametrize(
    ("node", "point"),
    [(1, "during-resize"), (0, "before-resize-commit"), (0, "after-resize-commit")],
)
@pytest.mark.parametrize("then", [2, 3])
def test_a_resize_that_is_killed_can_be_finished_or_undone(frazil, postgres, node, point, then):
    shop = Shop(frazil, postgres)
    frazil.begin_resize(2, {node: f"{point}=return"})
    assert frazil.nodes[node].process.wait() == -signal.SIGABRT
    frazil.size = 3
    frazil.resize(then)
    shop.compare(frazil)
    shop.go_on(frazil)


def test_a_smaller_cluster_waits_for_the_node_that_leaves(stock):
    stock.kill()
    stock.size = 2
    for number in range(2):
        stock.configure(number).spawn()
    stock.nodes[1].process.wait_until(
        lambda: "node 2 to hand over" in stock.nodes[1].get("/readyz")[1]
    )
    assert stock.configure(2).spawn().wait() == 0
    stock.await_ready()
    assert stock.value("SELECT sum(amount) FROM stock") == 60


@pytest.mark.parametrize("lost", [[0], [2], [0, 1, 2]])
def test_with_a_checkpoint_for_each_commit_a_lost_disk_loses_nothing(checkpointed, postgres, lost):
    cluster = checkpointed(0)
    shop = Shop(cluster, postgres)
    cluster.execute(f"CREATE SINK out FROM children {cluster.lake.sink_clause('children')}")
    cluster.lake.await_rows("children", postgres.rows(VIEWS["children"]))
    shop.go_on(cluster)
    for number in lost:
        cluster.lose_disk(number)
    cluster.start()
    shop.compare(cluster)
    shop.go_on(cluster)
    cluster.lake.await_rows("children", postgres.rows(VIEWS["children"]))


def test_otherwise_it_loses_only_what_clients_wrote_since(checkpointed, upstream, topic):
    cluster = checkpointed(3600)
    upstream.execute("CREATE TABLE t (n int PRIMARY KEY)")
    upstream.mirror(cluster, "t")
    cluster.execute(f"""
        CREATE SOURCE events (n int) {topic.source_clause()};
        CREATE MATERIALIZED VIEW counted AS SELECT n, count(*) FROM events GROUP BY n""")
    cluster.execute("CREATE TABLE own AS SELECT 'with its definition' AS kept")

    cluster.execute("INSERT INTO own VALUES ('after it')")
    upstream.execute("INSERT INTO t SELECT generate_series(1, 50)")
    topic.send({"n": n} for n in range(50))
    upstream.await_equal(cluster, "TABLE t")
    eventually(lambda: cluster.value("SELECT count(*) FROM counted") == 50)
    assert cluster.metrics()["frazil_checkpoint_lag_epochs"] > 0
    cluster.lose_disk(1)
    cluster.start()

    assert cluster.rows("TABLE own") == [("with its definition",)]
    upstream.await_equal(cluster, "TABLE t")
    eventually(lambda: assert_same_rows(cluster.rows("TABLE counted"), [(n, 1) for n in range(50)]))
    cluster.execute("INSERT INTO own VALUES ('before a clean stop')")
    assert cluster.stop() == 0
    cluster.lose_disk(0)
    cluster.start()
    assert cluster.value("SELECT count(*) FROM own") == 2


def test_no_sink_passes_the_last_checkpoint(checkpointed, seaweedfs, outside_lake):
    with Proxy(seaweedfs.s3_endpoint) as store:
        cluster = checkpointed(3600, store.url)
        cluster.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
        cluster.execute(f"CREATE SINK out FROM t {outside_lake.sink_clause('t')}")
        outside_lake.await_rows("t", [(1,)])
        store.is_down = True
        cluster.execute("INSERT INTO t VALUES (2)")
        eventually(lambda: "checkpoint" in (cluster.value("SELECT error FROM frazil.sinks") or ""))
        assert outside_lake.pyiceberg_rows("t") == [(1,)]
        assert cluster.metrics()["frazil_checkpoint_failing"] == 1
        store.is_down = False
        outside_lake.await_rows("t", [(1,), (2,)])


def test_a_cluster_that_has_been_replaced_commits_nothing(checkpointed, outside_lake):
    place = f"s3://files/{unique_name('checkpoints')}"
    old = checkpointed(0, place=place)
    old.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
    old.execute(f"CREATE SINK out FROM t {outside_lake.sink_clause('t')}")
    outside_lake.await_rows("t", [(1,)])
    for node in old.nodes:
        os.kill(node.process.pid, signal.SIGSTOP)
    new = checkpointed(0, place=place)
    new.execute("INSERT INTO t VALUES (2)")
    outside_lake.await_rows("t", [(1,), (2,)])

    for node in old.nodes:
        os.kill(node.process.pid, signal.SIGCONT)
    while old.nodes[0].is_running():
        with pytest.raises(psycopg.OperationalError):
            old.nodes[0].execute("INSERT INTO t VALUES (3)")
    assert "has been replaced" in old.nodes[0].log()
    new.execute("INSERT INTO t VALUES (4)")
    new.lose_disk(0)
    new.start()
    assert_same_rows(new.rows("TABLE t"), [(1,), (2,), (4,)])
    outside_lake.await_rows("t", [(1,), (2,), (4,)])


def test_a_cluster_that_has_gone_back_leaves_its_checkpoints_alone(checkpointed):
    cluster = checkpointed(0)
    cluster.kill()
    for node in cluster.nodes:
        shutil.copytree(node.data_dir, node.data_dir.with_name("copy"))
    cluster.start()
    cluster.execute("CREATE TABLE t AS SELECT 1 AS n")
    cluster.kill()
    for number, node in enumerate(cluster.nodes):
        node.data_dir = node.data_dir.with_name("copy")
        cluster.configure(number).spawn()
    assert cluster.nodes[0].process.wait() == 1 and "older than its own" in cluster.log()
    cluster.lose_disk(0)
    cluster.start()
    assert cluster.value("TABLE t") == 1


def test_a_disk_that_comes_back_during_a_rebuild_loses_nothing(checkpointed, tmp_path):
    cluster = checkpointed(3600)
    cluster.execute("CREATE TABLE t (n int)")
    cluster.execute("INSERT INTO t VALUES (1)")
    member = cluster.nodes[1]
    member.kill()
    own, member.data_dir = member.data_dir, tmp_path / "not mounted"
    assert member.spawn({"FAILPOINTS": "after-download=return"}).wait() == -signal.SIGABRT
    member.data_dir = own
    cluster.start()
    cluster.execute("CREATE TABLE copy AS TABLE t")
    assert cluster.value("TABLE copy") == 1


def test_a_member_that_has_been_replaced_is_refused(checkpointed, tmp_path):
    cluster = checkpointed(0)
    cluster.execute("CREATE TABLE t AS SELECT 1 AS n")
    member = cluster.nodes[2]
    member.kill()
    member.data_dir.rename(tmp_path / "old")
    cluster.start()
    member.kill()
    new, member.data_dir = member.data_dir, tmp_path / "old"
    assert "has been replaced" in member.refusal_to_start()
    member.data_dir = new
    cluster.start()
    assert cluster.value("TABLE t") == 1


def test_an_old_copy_of_a_disk_is_not_taken_for_the_node_s_state(frazil, postgres, tmp_path):
    shop, member = Shop(frazil, postgres), frazil.nodes[1]
    member.kill()
    shutil.copytree(member.data_dir, tmp_path / "copy")
    frazil.start()
    shop.go_on(frazil)
    member.kill()
    member.data_dir = tmp_path / "copy"
    assert "old copy" in member.refusal_to_start()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_backup_is_restored_at_any_size(frazil, new_frazil, postgres, tmp_path, size):
    shop, kept = Shop(frazil, postgres), tmp_path / "kept"
    assert "node 0" in run("backup", "--data-dir", frazil.nodes[1].data_dir, "--to", kept, status=1)
    run("backup", "--data-dir", frazil.data_dir, "--to", kept)
    frazil.kill()
    assert "node 0" in run("backup", "--data-dir", frazil.data_dir, "--to", kept, status=1)

    copy = new_frazil(hosts=(HOST,) * size if size > 1 else (), start=False)
    for number, node in enumerate(getattr(copy, "nodes", [copy])):
        place = [f"--node={number}", f"--nodes={size}"] * (size > 1)
        run("restore", "--from", kept, "--data-dir", node.data_dir, *place)
    copy.start()
    shop.compare(copy)
    shop.go_on(copy)
