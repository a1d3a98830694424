"""Nodes die, freeze, are cut off and lose their disks, while Kafka, Postgres and clients feed views
and sinks. A seed fixes the faults, their order and their lengths, but not how threads interleave.
"""

import itertools
import os
import signal
import time
from collections import Counter
from contextlib import closing

import psycopg
import pytest

from harness import Cluster, Kafka, Lake, Postgres, SeaweedFS, eventually
from harness.islands import Islands, has_own_network, run_in_own_network
from harness.process import install
from harness.upstream import Upstream
from workloads.books import MONEY, SINKS, UPSTREAM, VIEWS, Load

FAULTS = ["kill", "between", "freeze", "partition", "delay", "disk", "resize"]
PEER_TIMEOUT = 2
# The members have prepared, and then the leader has decided too.
BETWEEN_STEPS = [["before-epoch-commit", "after-epoch-commit"], ["after-prepare", "before-apply"]]


class Faults:
    """Each method causes one and mends it. Most do not wait for the cluster to serve again."""

    def __init__(self, cluster: Cluster, islands: Islands, rng):
        self.cluster, self.islands, self.rng = cluster, islands, rng

    def victim(self) -> int:
        return self.rng.randrange(self.cluster.size)

    def revive(self):
        for number, node in enumerate(self.cluster.members):
            if not node.is_running():
                self.cluster.configure(number).spawn()

    def for_a_while(self):
        """Long enough to be given up, or not."""
        time.sleep(self.rng.choice([0.3, PEER_TIMEOUT - 0.1, PEER_TIMEOUT + 0.5]))

    def kill(self):
        for number in {self.victim(), self.victim()}:
            self.cluster.nodes[number].kill()
        time.sleep(self.rng.uniform(0, 0.5))
        self.revive()

    def between(self):
        number = self.victim()
        point = self.rng.choice(BETWEEN_STEPS[number > 0])
        self.die_at(number, f"{point}={self.rng.randrange(1, 8)}*off->return")

    def die_at(self, number: int, failpoint: str):
        self.cluster.nodes[number].kill()
        doomed = self.cluster.configure(number).spawn({"FAILPOINTS": failpoint})
        self.revive()
        assert doomed.wait(120) == -signal.SIGABRT, doomed.output()
        self.revive()

    def freeze(self):
        pid = self.cluster.nodes[self.victim()].process.pid
        os.kill(pid, signal.SIGSTOP)
        self.for_a_while()
        os.kill(pid, signal.SIGCONT)

    def partition(self):
        one, *others = self.rng.sample(range(self.cluster.size), self.cluster.size)
        self.islands.cut(one, others[: self.rng.randint(1, len(others))])
        self.for_a_while()
        self.islands.mend()

    def delay(self):
        self.islands.slow(self.victim())
        self.for_a_while()
        self.islands.mend()

    def disk(self):
        self.cluster.lose_disk(self.victim())
        if self.rng.random() < 0.3:
            self.die_at(0, "during-rebuild=return")
        self.revive()

    def resize(self):
        """To the other of two and three, with a node killed on the way."""
        cluster, size = self.cluster, 5 - self.cluster.size
        # A rebuild would change the size in the resize's place.
        cluster.await_ready()
        points = [(0, "before-resize-commit"), (0, "after-resize-commit"), (1, "during-resize")]
        number, point = self.rng.choice(points)
        cluster.begin_resize(size, {number: f"{point}=return"})
        assert cluster.nodes[number].process.wait(120) == -signal.SIGABRT
        self.revive()
        cluster.await_ready()
        if size == 2:
            assert cluster.nodes[2].process.wait() == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="Postgres cannot run as root of a user namespace")
@pytest.mark.parametrize("checkpoint_interval", [0, 2])
def test_views_and_tables_end_equal_to_postgres(
    new_frazil, checkpoint_interval, tmp_path, rng, request, monkeypatch
):
    seed, count = request.config.option.seed, request.config.option.cluster_faults
    if not has_own_network():
        # Nothing can be fetched from in there.
        install("seaweedfs"), install("postgres")
        run_in_own_network(request.node.nodeid, f"--seed={seed}", f"--cluster-faults={count}")
        return
    (tmp_path / "s3").mkdir()
    with (
        Islands.made(3, tmp_path) as islands,
        SeaweedFS.running(tmp_path / "s3") as s3,
        Postgres.running("wal_level=logical") as postgres,
        Upstream.on(postgres) as upstream,
        closing(Kafka()) as kafka,
    ):
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, ",".join([os.environ[name], *islands.hosts]))
        flags = ["--insecure-no-password", "--workers=1", f"--peer-timeout={PEER_TIMEOUT}"]
        flags += ["--checkpoints=s3://files/checkpoints", "--warehouse=s3://files/warehouse"]
        flags += [f"--checkpoint-interval={checkpoint_interval}"]
        env = {"AWS_ENDPOINT_URL": s3.s3_endpoint}
        cluster = new_frazil(*flags, env=env, hosts=islands.hosts, start=False)
        for node, launcher in zip(cluster.nodes, islands.launchers, strict=True):
            node.launcher = launcher
        cluster.start()

        topic, outside = kafka.topic(), s3.lake()
        own = Lake(cluster.lake.uri, "public", s3_endpoint=s3.s3_endpoint)
        upstream.execute(UPSTREAM)
        upstream.mirror(cluster, "accounts", "transfers")
        cluster.execute(
            f"CREATE SOURCE events (id int, account int) {topic.source_clause()}; {VIEWS}"
        )
        for (name, kind), (side, lake) in itertools.product(
            SINKS.items(), enumerate([own, outside])
        ):
            options = {"type": kind, "snapshot_expiration_max_age_millis": 60_000}
            cluster.execute(
                f"CREATE SINK {name}{side} FROM {name} {lake.sink_clause(name, options)}"
            )

        load = Load(cluster, topic, upstream, rng, may_go_back=checkpoint_interval > 0)
        faults = Faults(cluster, islands, rng)
        rounds = (rng.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
        plan = list(itertools.islice(itertools.chain.from_iterable(rounds), count))

        def get_on():
            cluster.await_ready()
            load.await_progress()

        with load.running():
            get_on()
            for number, fault in enumerate(plan, 1):
                getattr(faults, fault)()
                # Otherwise the next one meets a cluster that is still forming.
                if rng.random() < 0.7:
                    cluster.await_ready()
                    time.sleep(rng.uniform(0, 1))
                if number % len(FAULTS) == 0 or number == count:
                    eventually(get_on, timeout=240, retry_on=(psycopg.OperationalError,))
                    for lake in (own, outside):
                        assert sum(row[1] for row in lake.pyiceberg_rows("accounts")) == MONEY

        load.check_outcome(own, outside)
        assert "panicked" not in cluster.log()
        print(dict(Counter(plan)), "; events, transfers, payment rows:", load.seen)
