"""What a cluster may not do outside once it has been replaced, or while checkpoints fail."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from harness import eventually
from harness.engine_tables import ENGINE, assert_in_iceberg, await_sink_error
from harness.proxy import Proxy
from harness.sinks import ON_DEMAND, assert_no_orphans, commit, create_sink

pytestmark = pytest.mark.parametrize("nodes", [2])


class HeldCommit:
    """A fault of a proxy: the commit reaches the catalog only when it is released."""

    def __init__(self, proxy: Proxy):
        self.proxy, self.reply = proxy, None
        self.arrived, self.released = threading.Event(), threading.Event()
        proxy.faults.append(self)

    def __call__(self, request):
        self.arrived.set()
        self.released.wait(120)
        self.reply = self.proxy.forward(request)
        return self.reply

    def release(self) -> int:
        self.released.set()
        eventually(lambda: self.reply is not None)
        return self.reply.status


@pytest.fixture
def place(tmp_path):
    return tmp_path / "checkpoints"


@pytest.fixture
def new_cluster(new_frazil, place):
    """Each after the first is rebuilt from the checkpoints of the one before, and replaces it."""
    return lambda: new_frazil(f"--checkpoints={place}", "--checkpoint-interval=3600")


@pytest.fixture
def lake(new_frazil):
    """A REST catalog outside the clusters."""
    return new_frazil(hosts=()).lake


@pytest.fixture
def proxy(lake):
    with Proxy(lake.uri) as proxy:
        yield proxy


def fill_and_sink(cluster, proxy, options) -> None:
    cluster.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
    catalog = {"catalog.type": "rest", "catalog.uri": proxy.url, "database.name": "public"}
    create_sink(cluster, "t", "SELECT * FROM t", catalog | options)


def await_fence(lake, before: int) -> None:
    """One snapshot follows `before`, and it changes no file."""
    eventually(lambda: lake.table("t").current_snapshot().snapshot_id != before, timeout=20)
    fence = lake.table("t").current_snapshot()
    assert fence.parent_snapshot_id == before
    assert not [it for it in fence.summary.additional_properties if it.startswith("added-")]


@contextmanager
def failing_checkpoints(place):
    kept = place.rename(place.with_name("kept"))
    place.touch()
    yield
    place.unlink()
    kept.rename(place)


@pytest.mark.parametrize(
    "kind",
    [{}, {"force_append_only": "true"}, {"format_version": 3}],
    ids=["upsert", "append", "format 3"],
)
def test_a_delivery_of_a_replaced_leader_is_refused(new_cluster, lake, proxy, kind):
    old = new_cluster()
    fill_and_sink(old, proxy, kind)
    lake.await_rows("t", [(1,)])
    before, held = lake.table("t").current_snapshot().snapshot_id, HeldCommit(proxy)
    old.execute("INSERT INTO t VALUES (2)")
    assert held.arrived.wait(30)
    # Otherwise the new cluster's own delivery would shut the old one out.
    old.execute("ALTER SINK t_sink PAUSE")

    new = new_cluster()
    await_fence(lake, before)
    proxy.requests.clear()
    assert held.release() == 409
    with pytest.raises(psycopg.Error, match="has been replaced"):
        old.execute("VACUUM t_sink")
    assert not [request for request in proxy.requests if request.method == "POST"]
    lake.await_rows("t", [(1,)], timeout=0)

    new.execute("ALTER SINK t_sink RESUME")
    new.execute("INSERT INTO t VALUES (3)")
    lake.await_rows("t", [(1,), (2,), (3,)])
    new.execute("VACUUM t_sink")
    assert_no_orphans(lake.table("t"))


def test_so_is_its_compaction_though_there_is_nothing_to_deliver(new_cluster, lake, proxy):
    old = new_cluster()
    fill_and_sink(old, proxy, ON_DEMAND | {"enable_compaction": "false"})
    commit(old, "t")
    old.execute("INSERT INTO t VALUES (2), (3)")
    commit(old, "t")
    before, held = lake.table("t").current_snapshot().snapshot_id, HeldCommit(proxy)
    with ThreadPoolExecutor() as pool:
        vacuum = pool.submit(old.execute, "VACUUM FULL t_sink")
        assert held.arrived.wait(30)
        new = new_cluster()
        await_fence(lake, before)
        assert held.release() == 409
        with pytest.raises(psycopg.Error, match="has been replaced"):
            vacuum.result()

    new.execute("DELETE FROM t WHERE n = 2")
    commit(new, "t")
    lake.await_rows("t", [(1,), (3,)], timeout=0)
    # A restart replaces nobody.
    last = lake.table("t").current_snapshot().snapshot_id
    new.restart()
    new.execute("VACUUM t_sink")
    assert lake.table("t").current_snapshot().snapshot_id == last
    assert_no_orphans(lake.table("t"))


def test_a_delivery_that_lands_just_before_the_fence_counts_once(new_cluster, lake, proxy):
    def lets_the_old_one_go_first(request):
        statuses.append(held.release())
        return proxy.forward(request)

    old, statuses = new_cluster(), []
    fill_and_sink(old, proxy, {"force_append_only": "true"})
    lake.await_rows("t", [(1,)])
    held = HeldCommit(proxy)
    old.execute("INSERT INTO t VALUES (2)")
    assert held.arrived.wait(30)
    old.kill()
    proxy.faults.append(lets_the_old_one_go_first)
    new = new_cluster()
    new.execute("INSERT INTO t VALUES (3)")
    lake.await_rows("t", [(1,), (2,), (3,)])
    assert statuses == [200]
    assert any(name.startswith("frazil.term.") for name in lake.table("t").properties)


@pytest.mark.parametrize("shape", ["(n int PRIMARY KEY)", "(n int) APPEND ONLY"])
def test_an_engine_table_waits_for_a_checkpoint_and_outlives_a_rebuild(new_cluster, place, shape):
    cluster = new_cluster()
    cluster.execute(f"CREATE TABLE t {shape} {ENGINE}")
    cluster.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t")
    cluster.execute("INSERT INTO t VALUES (1)")
    assert_in_iceberg(cluster, "t", quick=True)
    cluster.execute("CREATE TABLE its_checkpoint_is_the_last (n int)")
    with failing_checkpoints(place):
        cluster.execute("INSERT INTO t VALUES (2)")
        await_sink_error(cluster, "checkpoint")
        assert cluster.lake.pyiceberg_rows("t") == [(1,)]
    cluster.lake.await_rows("t", [(1,), (2,)])

    cluster.lose_disk(1)
    cluster.start()
    cluster.execute("INSERT INTO t VALUES (4)")
    assert_in_iceberg(cluster, "t")
    assert cluster.value("TABLE total") == 7


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_slot_stays_until_a_checkpoint_has_the_drop(new_cluster, place, upstream, is_rebuilt):
    cluster, warnings = new_cluster(), []
    upstream.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
    upstream.mirror(cluster, "t")
    cluster.execute("CREATE TABLE its_checkpoint_has_the_load (n int)")
    with failing_checkpoints(place), cluster.connect() as connection:
        connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        connection.execute("DROP SOURCE shop CASCADE")
        assert any("could not store a checkpoint" in warning for warning in warnings)
        assert len(upstream.slots()) == 1
        if is_rebuilt:
            cluster.lose_disk(0)
    if is_rebuilt:
        cluster.start()
        upstream.execute("INSERT INTO t VALUES (2)")
        upstream.await_equal(cluster, "TABLE t")
    else:
        eventually(lambda: upstream.slots() == [])
