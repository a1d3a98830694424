"""Faults of every kind, which overlap, while Kafka, Postgres and a client feed views and sinks.

A seed fixes the faults, their order and their lengths, but not how the threads interleave.
"""

import itertools
import random
import time
from collections import Counter

from harness import Lake, Postgres
from harness.proxy import Proxy
from harness.relay import Relay
from harness.upstream import Upstream
from workloads.books import MONEY, SINKS, UPSTREAM, VIEWS, Load

FAULTS = ["kill", "power", "disk", "broker", "upstream", "catalog", "store", "reply"]


class Faults:
    """Each method starts one. An outage lasts until it is mended, through other faults."""

    def __init__(self, frazil, disk, postgres, relay, catalogs, store, rng):
        self.frazil, self.small_disk, self.postgres, self.rng = frazil, disk, postgres, rng
        self.relay, self.catalogs, self.store_proxy = relay, catalogs, store
        self.lost_replies = 0

    def kill(self, loses_power=False):
        self.frazil.kill()
        if loses_power:
            self.small_disk.lose_unsynced(random.Random(self.rng.random()))
        # RocksDB needs room to recover.
        self.small_disk.empty()
        self.frazil.start()

    def power(self):
        self.kill(loses_power=True)

    def disk(self):
        self.small_disk.fill(self.rng.choice([0, 20 << 20]))

    def broker(self):
        self.relay.is_down = True

    def upstream(self):
        self.postgres.crash()

    def catalog(self):
        self.rng.choice(self.catalogs).is_down = True

    def store(self):
        self.store_proxy.is_down = True

    def reply(self):
        def lose(request):
            catalog.forward(request)
            self.lost_replies += 1

        catalog = self.rng.choice(self.catalogs)
        catalog.faults.append(lose)

    def mend(self):
        self.small_disk.empty()
        for outage in (self.relay, self.store_proxy, *self.catalogs):
            outage.is_down = False
        if not self.postgres.process.is_running():
            self.postgres.start()


def test_nothing_is_lost_doubled_or_half_seen(
    new_frazil, disk, topic, outside_lake, rng, pytestconfig
):
    frazil = new_frazil(start=False)
    disk.put_under(frazil)
    frazil.start()
    with (
        Postgres.running("wal_level=logical") as postgres,
        Upstream.on(postgres) as upstream,
        Relay(topic.brokers) as relay,
        Proxy(frazil.lake.uri) as own,
        Proxy(outside_lake.uri) as outside,
        Proxy(outside_lake.s3_endpoint) as store,
    ):
        upstream.execute(UPSTREAM)
        upstream.mirror(frazil, "accounts", "transfers")
        source = topic.source_clause({"properties.bootstrap.server": relay.address})
        frazil.execute(f"CREATE SOURCE events (id int, account int) {source}; {VIEWS}")
        through_own = {"catalog.type": "rest", "catalog.uri": own.url, "database.name": "public"}
        far = Lake(outside.url, outside_lake.namespace, outside_lake.warehouse, store.url)
        for name, kind in SINKS.items():
            # Snapshots expire as it goes, which keeps the disk small and tries that too.
            options = {"type": kind, "snapshot_expiration_max_age_millis": 60_000}
            near = frazil.lake.sink_clause(name, options | through_own)
            frazil.execute(f"CREATE SINK near_{name} FROM {name} {near}")
            frazil.execute(f"CREATE SINK far_{name} FROM {name} {far.sink_clause(name, options)}")

        load, count = Load(frazil, topic, upstream, rng), pytestconfig.option.faults
        faults = Faults(frazil, disk, postgres, relay, [own, outside], store, rng)
        rounds = (rng.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
        plan = list(itertools.islice(itertools.chain.from_iterable(rounds), count))
        with load.running():
            load.await_progress()
            assert store.requests
            for number, fault in enumerate(plan, 1):
                getattr(faults, fault)()
                time.sleep(rng.uniform(0.05, 1))
                if rng.random() < 0.5 or number % len(FAULTS) == 0 or number == count:
                    faults.mend()
                if number % len(FAULTS) == 0:
                    load.await_progress()
                    for lake in (frazil.lake, outside_lake):
                        assert sum(row[1] for row in lake.pyiceberg_rows("accounts")) == MONEY
                    for proxy in (own, outside, store):
                        proxy.requests.clear()

        load.check_outcome(frazil.lake, outside_lake)
        assert faults.lost_replies and "panicked" not in frazil.log()
        print(dict(Counter(plan)), "; events, transfers, payment rows:", load.seen)
