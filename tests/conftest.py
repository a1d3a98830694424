"""Fixtures. Outside systems start when a test first asks for them, and last for the whole run."""

import os
import random
from contextlib import closing
from functools import partial

import pytest

from harness import HOST, Cluster, Frazil, Kafka, Postgres, SeaweedFS
from harness.lake import ACCESS_KEY, REGION, SECRET_KEY
from harness.mysql import Mysql, MysqlServer
from harness.proxy import Proxy
from harness.schema_registry import SchemaRegistry
from harness.small_disk import SmallDisk
from harness.upstream import Upstream

SERVERS = pytest.StashKey[list[Frazil]]()


def pytest_addoption(parser):
    parser.addoption("--seed", default="1", help="for the random tests: a number, or 'random'")
    parser.addoption("--kills", type=int, default=4, help="how often the crash test kills")
    parser.addoption("--faults", type=int, default=16, help="how many the chaos test causes")
    parser.addoption("--cluster-faults", type=int, default=7, help="the same for a cluster")
    parser.addoption("--minutes", type=float, default=60, help="how long the soak lasts")
    parser.addoption("--rounds", type=int, default=6, help="rounds of writes to compare views over")
    parser.addoption("--queries", type=int, default=500, help="random queries to compare")
    parser.addoption("--views", type=int, default=120, help="random views to compare")
    parser.addoption("--features", default="all", help="of random views: 'all,-windows', 'joins'")
    parser.addoption("--shrink", type=int, default=1, help="how many failing views to shrink")
    parser.addoption("--nodes", type=int, default=1, help="of each server that a test asks for")
    parser.addoption("--full-size", action="store_true", help="run large loads, inside 1GiB")


def pytest_configure(config):
    if config.option.seed == "random":
        config.option.seed = str(random.randrange(10**9))
    # Nothing that a test starts may find real credentials, or look for them off this machine.
    for name in [name for name in os.environ if name.startswith(("AWS_", "PG", "FAILPOINTS"))]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_REGION=REGION,
        NO_PROXY=HOST,
        no_proxy=HOST,
    )


def pytest_report_header(config):
    return f"seed: {config.option.seed}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for server in item.stash.get(SERVERS, []):
            for node in getattr(server, "nodes", [server]):
                report.sections.append((f"End of {node.log_path}", node.log()[-6000:]))
    return report


@pytest.fixture
def rng(request):
    """Random numbers that depend only on --seed and on the test's name."""
    return random.Random(f"{request.config.option.seed} {request.node.name}")


@pytest.fixture
def nodes(request):
    """How many processes a server is. A test may be parametrized by it."""
    return request.config.option.nodes


@pytest.fixture
def new_frazil(request, tmp_path, nodes):
    """`new_frazil(*flags, env={...})` gives a server on a new directory, started unless told.

    With `hosts` it is a cluster, with a node on each.
    """
    servers = request.node.stash.setdefault(SERVERS, [])

    def make(*flags, env=None, start=True, hosts=(HOST,) * nodes if nodes > 1 else ()):
        directory = tmp_path / f"server{len(servers)}"
        directory.mkdir()
        kind = partial(Cluster, hosts=hosts) if hosts else Frazil
        server = kind(directory, *flags, env=env)
        servers.append(server)
        if start:
            server.start()
        return server

    yield make
    for server in servers:
        server.kill()


@pytest.fixture
def frazil(new_frazil):
    """A running server with no objects. Its built-in catalog is `frazil.lake`."""
    return new_frazil()


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "disk", mebibytes=400) as disk:
        yield disk


@pytest.fixture
def stock(frazil):
    """A server with the keyed table `stock`."""
    frazil.execute("CREATE TABLE stock (id integer PRIMARY KEY, amount integer)")
    frazil.execute("INSERT INTO stock VALUES (1, 10), (2, 20), (3, 30)")
    return frazil


@pytest.fixture
def catalog_proxy(frazil):
    """In front of the built-in catalog. Its `options` send a sink through it."""
    with Proxy(frazil.lake.uri) as proxy:
        proxy.options = {
            "catalog.type": "rest",
            "catalog.uri": proxy.url,
            "database.name": "public",
        }
        yield proxy


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres.running() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database on real Postgres."""
    with postgres_server.empty_database() as database:
        yield database


@pytest.fixture(params=["postgres", "frazil"])
def either(request):
    """Runs a test on each server, so that Postgres vouches for what the test expects."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFS.running(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def outside_lake(seaweedfs):
    """An unused namespace of a REST catalog outside Frazil, with its files on S3."""
    return seaweedfs.lake()


@pytest.fixture(scope="session")
def kafka():
    with closing(Kafka(os.environ.get("KAFKA_BROKERS"))) as cluster:
        yield cluster


@pytest.fixture
def topic(kafka):
    """An empty topic of four partitions."""
    return kafka.topic()


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server(tmp_path_factory):
    with MysqlServer.running(tmp_path_factory.mktemp("mysql")) as server:
        yield server


@pytest.fixture
def mysql(mysql_server):
    """An empty MySQL database whose changes can be captured."""
    return Mysql(mysql_server)


@pytest.fixture(scope="session")
def upstream_server():
    with Postgres.running("wal_level=logical", "max_replication_slots=60") as server:
        yield server


@pytest.fixture
def upstream(upstream_server):
    """An empty database whose changes can be captured."""
    with Upstream.on(upstream_server) as database:
        yield database
