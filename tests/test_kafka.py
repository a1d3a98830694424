"""The Kafka source: where it starts, what it rejects, and how it fails."""

import datetime as dt
import os
import re
import signal
import time
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import HOST, Kafka, assert_same_rows, eventually, free_port, unique_name
from harness.relay import TlsFront

REJECTED = 'SELECT partition::int, "offset", payload, reason FROM frazil.rejected_rows'


@pytest.fixture
def mock():
    """A mock cluster, even when KAFKA_BROKERS names another."""
    with closing(Kafka()) as cluster:
        yield cluster


def create(frazil, topic, options=None, columns="id INT", name="events"):
    """Makes a source, and the view `<name>_seen` of all its rows."""
    frazil.execute(f"CREATE SOURCE {name} ({columns}) {topic.source_clause(options)}")
    frazil.execute(f"CREATE MATERIALIZED VIEW {name}_seen AS SELECT * FROM {name}")


def send_ids(topic, ids, partition=None):
    """Each partition's last message travels alone, or Tansu would list too low an end."""
    messages = [{"id": n} for n in ids]
    topic.send(messages[: -topic.partitions], partition)
    for message in messages[-topic.partitions :]:
        topic.send([message], partition)


def await_ids(frazil, ids, view="events_seen"):
    eventually(lambda: assert_same_rows(frazil.rows(f"SELECT id FROM {view}"), zip(ids)))


def await_failure(frazil) -> str:
    query = "SELECT error FROM frazil.sources WHERE state = 'failing'"
    return eventually(lambda: frazil.rows(query))[0][0]


def test_reads_every_partition_once_across_a_crash(frazil, topic):
    send_ids(topic, range(20_000))
    create(frazil, topic)
    assert frazil.value("SELECT count(*) FROM events_seen") == 20_000
    frazil.kill()
    send_ids(topic, range(20_000, 20_100))
    frazil.start()
    frazil.execute("CREATE MATERIALIZED VIEW late AS SELECT id FROM events")
    await_ids(frazil, range(20_100))
    await_ids(frazil, range(20_100), "late")
    await_ids(frazil, range(20_100), "events")


def test_latest_is_pinned_when_the_source_is_created(frazil, topic):
    send_ids(topic, range(10))
    clause = topic.source_clause({"scan.startup.mode": "LATEST"})
    frazil.execute(f"CREATE SOURCE events (id INT) {clause}")
    frazil.kill()
    send_ids(topic, range(10, 20))
    frazil.start()
    frazil.execute("CREATE MATERIALIZED VIEW events_seen AS SELECT * FROM events")
    await_ids(frazil, range(10, 20))


def test_a_start_time_after_every_message_begins_at_the_end(frazil, mock):
    """Tansu answers a search by time wrongly, and the mock only ever finds nothing."""
    topic = mock.topic()
    send_ids(topic, range(10))
    tomorrow = int((time.time() + 86_400) * 1000)
    create(frazil, topic, {"scan.startup.mode": "earliest", "kafka.time.offset": tomorrow})
    send_ids(topic, range(10, 20))
    await_ids(frazil, range(10, 20))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches(frazil, kafka, codec):
    topic = kafka.topic(compression_codec=codec)
    send_ids(topic, range(500))
    create(frazil, topic)
    await_ids(frazil, range(500))


def test_transactional_producer(frazil, kafka):
    topic = kafka.topic(transactional_id=unique_name("producer"))
    topic.producer.init_transactions(30)
    topic.producer.begin_transaction()
    send_ids(topic, range(10))
    topic.producer.commit_transaction(30)
    create(frazil, topic)
    await_ids(frazil, range(10))
    await_ids(frazil, range(10), "events")


def test_values_follow_the_dialect(frazil, topic):
    create(frazil, topic, columns="id BIGINT, price NUMERIC(10,2), at TIMESTAMPTZ, note TEXT")
    topic.send(
        [
            '{"id": 1, "price": 1.005, "at": "2023-11-14T22:13:20Z", "note": "\\u00e9"}',
            '{"ID": "2", "Price": "1e2", "AT": 1700000000000, "note": {"a": [1]}, "other": 0}',
            '\ufeff {"at": "2023-11-14 22:13:20", "id": 3.0}\n',
        ]
    )
    at = dt.datetime(2023, 11, 14, 22, 13, 20, tzinfo=dt.UTC)
    wanted = [(1, Decimal("1.01"), at, "é"), (2, 100, at, '{"a": [1]}'), (3, None, at, None)]
    eventually(lambda: assert_same_rows(frazil.rows("SELECT * FROM events_seen"), wanted))


def test_bad_messages_are_rejected_once_with_position_bytes_and_reason(frazil, topic):
    bad = {
        b'{"id": 1': "the message ends",
        b'{"id": 3.5}': 'column "id" cannot take the value 3.5',
        b'{"id": 4, "day": "01/02/2024"}': "ambiguous",
        b'{"id": 5} x': "expected the end of the message",
        b'\xff\x00{"id": 6}': "invalid UTF-8",
        b"": "empty",
        None: "tombstone",
    }
    create(frazil, topic, columns="id INT, day DATE")
    send_ids(topic, range(4))
    places = topic.send(bad)
    send_ids(topic, range(4, 8))
    await_ids(frazil, range(8))
    frazil.restart()
    frazil.execute("CREATE MATERIALIZED VIEW late AS SELECT id FROM events")
    await_ids(frazil, range(8), "late")

    rejected = frazil.rows(REJECTED)
    wanted = [(*place, payload) for place, payload in zip(places, bad, strict=True)]
    assert_same_rows([row[:3] for row in rejected], wanted)
    for *_, payload, reason in rejected:
        assert bad[payload] in reason


def test_on_error_null_and_stop(frazil, topic):
    create(frazil, topic, {"on_error": "null"}, name="lenient")
    create(frazil, topic, {"on_error": "stop"}, name="strict")
    topic.send([{"id": 1}, {"id": "x"}, "garbage", {"id": 2}], partition=2)

    await_ids(frazil, [1, None, 2], "lenient_seen")
    assert 'offset 1 of partition 2: column "id"' in await_failure(frazil)
    await_ids(frazil, [1], "strict_seen")
    assert frazil.rows("SELECT source, payload FROM frazil.rejected_rows") == [
        ("lenient", b"garbage")
    ]


@pytest.mark.parametrize("absence", ["killed", "stalled"])
def test_messages_lost_to_retention_stop_the_source(frazil, mock, absence):
    topic = mock.topic()
    create(frazil, topic)
    send_ids(topic, [0], partition=1)
    await_ids(frazil, [0])
    if absence == "killed":
        frazil.kill()
    else:
        os.kill(frazil.process.pid, signal.SIGSTOP)
    # The mock keeps the last 5 MiB of a partition. Each id is its message's offset.
    topic.send([{"id": n, "padding": "x" * 500_000} for n in range(1, 20)], partition=1)
    if absence == "killed":
        frazil.start()
    else:
        os.kill(frazil.process.pid, signal.SIGCONT)

    found = re.match(
        r"in partition 1, offsets (\d+) to (\d+) were deleted.*RESET", await_failure(frazil)
    )
    first, last = map(int, found.groups())
    await_ids(frazil, range(first))
    frazil.execute("ALTER SOURCE events RESET OFFSETS TO EARLIEST")
    await_ids(frazil, [*range(first), *range(last + 1, 20)])
    await_ids(frazil, range(last + 1, 20), "events")


@pytest.mark.parametrize("kind", ["SOURCE", "TABLE"])
def test_offsets_can_be_reset(frazil, topic, kind):
    frazil.execute(f"CREATE {kind} events (id INT) {topic.source_clause()}")
    frazil.execute("CREATE MATERIALIZED VIEW events_seen AS SELECT * FROM events")
    send_ids(topic, [1])
    await_ids(frazil, [1])
    frazil.execute(f"ALTER {kind} events RESET OFFSETS TO EARLIEST")
    await_ids(frazil, [1, 1])
    frazil.execute(f"ALTER {kind} events PAUSE")
    send_ids(topic, [2])
    frazil.execute(f"ALTER {kind} events RESET OFFSETS TO LATEST")
    frazil.restart()
    frazil.execute(f"ALTER {kind} events RESUME")
    send_ids(topic, [3])
    await_ids(frazil, [1, 1, 3])
    with pytest.raises(psycopg.errors.InvalidDatetimeFormat):
        frazil.execute(f"ALTER {kind} events RESET OFFSETS TO TIMESTAMP 'soon'")


def test_a_lag_monitor_sees_the_offsets_of_the_group(frazil, topic):
    create(frazil, topic, {"group.id.prefix": "team", "properties.auto.commit.interval.ms": 100})
    send_ids(topic, range(5), partition=2)
    with closing(
        Consumer({"bootstrap.servers": topic.brokers, "group.id": "team-events"})
    ) as monitor:
        eventually(lambda: monitor.committed([TopicPartition(topic.name, 2)], 10)[0].offset == 5)


def test_tls_with_a_private_authority(frazil, mock):
    topic = mock.topic()
    with TlsFront(mock.brokers) as front:
        options = {
            "properties.bootstrap.server": front.address,
            "properties.security.protocol": "ssl",
        }
        options |= {"properties.sync.call.timeout": "2s"}
        with pytest.raises(psycopg.OperationalError, match="certificate verify failed"):
            create(frazil, topic, options)
        create(frazil, topic, options | {"properties.ssl.ca.pem": front.root})
        frazil.execute(f"CREATE SECRET root WITH (backend = 'meta') AS '{front.root}'")
        as_file = "WITH (properties.ssl.ca.location = SECRET root AS FILE,"
        clause = topic.source_clause(options).replace("WITH (", as_file)
        frazil.execute(f"CREATE SINK k AS SELECT 7 AS id {clause}")
        await_ids(frazil, [7])


def test_a_broker_that_goes_away_fails_the_source(frazil):
    with closing(Kafka()) as kafka:
        topic = kafka.topic()
        create(frazil, topic, {"properties.sync.call.timeout": "2s"})
        send_ids(topic, range(4))
        await_ids(frazil, range(4))
        topic.producer.close()
    assert kafka.brokers in await_failure(frazil)
    await_ids(frazil, range(4))
    frazil.execute("DROP SOURCE events CASCADE")


def test_mistakes_are_errors_at_create(frazil, topic):
    nobody = f"{HOST}:{free_port()}"
    unreachable = {"properties.bootstrap.server": nobody, "properties.sync.call.timeout": "500ms"}
    kerberos = {
        "properties.security.protocol": "sasl_plaintext",
        "properties.sasl.mechanism": "GSSAPI",
    }
    mistakes = [
        (unreachable, "08001", nobody),
        ({"topic": "no_such_topic"}, "42704", '"no_such_topic" does not exist'),
        ({"topic": None}, "22023", '"topic" is required'),
        ({"topic": None, "topik": "t"}, "22023", 'did you mean "topic"'),
        ({"kafka.topic": "t"}, "22023", "given again"),
        ({"scan.startup.mod": "latest"}, "22023", 'did you mean "scan.startup.mode"'),
        ({"scan.startup.mode": "newest"}, "22023", "earliest, latest"),
        ({"scan.startup.timestamp.millis": -1}, "22023", "scan.startup.timestamp.millis"),
        ({"properties.sync.call.timeout": "soon"}, "22023", "sync.call.timeout"),
        ({"properties.client.idd": "x"}, "22023", 'did you mean "properties.client.id"'),
        ({"properties.fetch.max.bytes": "many"}, "22023", "fetch.max.bytes"),
        ({"properties.plugin.library.paths": "no_such_plugin"}, "22023", "not allowed"),
        ({"properties.sasl.kerberos.kinit.cmd": "true"}, "22023", "not allowed"),
        ({"properties.topic.auto.offset.reset": "latest"}, "22023", "exactly-once"),
        ({"properties.isolation.level": "read_uncommitted"}, "22023", "exactly-once"),
        ({"properties.security.protocol": "tls"}, "22023", "security.protocol"),
        (kerberos, "0A000", "SASL mechanism"),
        ({"connector": "kafak"}, "22023", 'did you mean "kafka"'),
        ({"connector": "postgres-cdc"}, "0A000", "FORMAT clause on a CDC source"),
    ]
    usual = topic.source_clause()
    clauses = [(topic.source_clause(options), *outcome) for options, *outcome in mistakes] + [
        (usual.replace("ENCODE JSON", "ENCODE PARQUET"), "0A000", "ENCODE PARQUET"),
        (usual.replace("FORMAT PLAIN", "FORMAT DEBEZIUM"), "42P16", "FORMAT DEBEZIUM"),
        (usual.replace("FORMAT PLAIN ENCODE JSON", ""), "22023", "FORMAT"),
    ]
    for clause, sqlstate, words in clauses:
        with pytest.raises(psycopg.Error) as refusal:
            frazil.execute(f"CREATE SOURCE events (id INT) {clause}")
        assert (refusal.value.sqlstate, words in str(refusal.value)) == (sqlstate, True), refusal
    assert frazil.rows("SELECT name FROM frazil.sources") == []
