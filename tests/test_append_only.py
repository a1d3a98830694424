"""Views and sinks over sources, whose rows are never retracted and keep their order."""

import threading

import pytest

from harness import assert_same_rows, eventually, with_options


class Events:
    """The source `events (k, v)`, over one file, in which v counts up."""

    def __init__(self, frazil, directory):
        directory.mkdir()
        self.frazil, self.path, self.count = frazil, directory / "events.json", 0
        clause = with_options({"connector": "posix_fs", "posix_fs.root": directory})
        frazil.execute(f"CREATE SOURCE events (k int, v int) {clause} FORMAT PLAIN ENCODE JSON")

    def append(self, keys) -> None:
        lines = [b'{"k": %d, "v": %d}\n' % (k, v) for v, k in enumerate(keys, self.count)]
        with self.path.open("ab") as file:
            file.write(b"".join(lines))
        self.count += len(lines)

    def await_read(self) -> None:
        eventually(lambda: self.frazil.value("SELECT rows_read FROM frazil.sources") == self.count)


@pytest.fixture
def events(new_frazil, tmp_path):
    return Events(new_frazil("--workers", "2"), tmp_path / "input")


def test_distinct_gives_each_row_once_however_many_epochs_repeat_it(events):
    frazil = events.frazil
    frazil.execute("""
        CREATE MATERIALIZED VIEW keys AS SELECT DISTINCT k FROM events;
        CREATE MATERIALIZED VIEW parity AS SELECT k % 2 FROM (SELECT DISTINCT k FROM events) x;
        CREATE MATERIALIZED VIEW joined AS SELECT v FROM keys JOIN events USING (k);
        CREATE MATERIALIZED VIEW top AS SELECT max(k), count(*) FROM keys
    """)
    frazil.execute(f"CREATE SINK s FROM keys {frazil.lake.sink_clause('keys')}")
    for keys in ([1], [1, 1], [1, 2]):
        events.append(keys)
        events.await_read()
        frazil.restart()
    assert_same_rows(frazil.rows("SELECT * FROM parity"), [(1,), (0,)])
    assert_same_rows(frazil.rows("SELECT * FROM joined"), zip(range(5)))
    assert frazil.rows("SELECT * FROM top") == [(2, 2)]
    frazil.lake.await_rows("keys", [(1,), (2,)])


@pytest.mark.parametrize("relation", ["events", "copied"])
def test_the_newest_row_of_a_key_wins_though_rows_arrive_during_the_load(events, relation):
    frazil, stop = events.frazil, threading.Event()
    frazil.execute("CREATE MATERIALIZED VIEW copied AS SELECT * FROM events")
    # Each key has a stretch of the file, so only its last stretch in the right order can win.
    events.append(n // 1000 for n in range(100_000))
    events.await_read()
    newest = {key: key * 1000 + 999 for key in range(100)}

    def keep_writing():
        for key in reversed(range(50, 100)):
            # The pauses grow, to meet a load of milliseconds as well as one of a second.
            if stop.wait(0.001 * (100 - key)):
                return
            newest[key] = events.count
            events.append([key])

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        clause = frazil.lake.sink_clause("newest", {"type": "upsert", "primary_key": "k"})
        frazil.execute(f"CREATE SINK s FROM {relation} {clause}")
    finally:
        stop.set()
        writer.join()
    assert events.count > 100_000
    frazil.lake.await_rows("newest", list(newest.items()))


def test_a_view_says_what_retention_removed_before_it_could_load(frazil, kafka):
    if not kafka.is_mock:
        pytest.skip("only the mock broker forgets messages so soon")
    topic = kafka.topic()
    frazil.execute(f"CREATE SOURCE events (id int) {topic.source_clause()}")
    for n in range(15):
        topic.send([{"id": n, "padding": "x" * 500_000}], partition=0)
        eventually(lambda n=n: frazil.value("SELECT rows_read FROM frazil.sources") > n)
    frazil.execute("CREATE MATERIALIZED VIEW late AS SELECT min(id) FROM events")
    first = frazil.value("SELECT * FROM late")
    (message,) = frazil.rows("SELECT message FROM frazil.view_errors WHERE view = 'late'")[0]
    assert f"offsets 0 to {first - 1} were deleted" in message
