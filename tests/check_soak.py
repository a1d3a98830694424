"""Under a steady load whose state is bounded, nothing that the server holds keeps growing."""

import contextlib
import itertools
import os
import time

from harness import eventually

PIPELINE = """
    CREATE SOURCE readings (
        sensor int, value int, at timestamptz, WATERMARK FOR at AS at - INTERVAL '2 seconds'
    ) WITH (
        connector = 'datagen', datagen.rows.per.second = 1000, fields.sensor.max = 9999,
        fields.at.max_past = '1s', fields.at.max_past_mode = 'relative');
    CREATE TABLE notes (sensor int PRIMARY KEY, version int) ON CONFLICT OVERWRITE;
    CREATE MATERIALIZED VIEW totals AS SELECT sensor, count(*), max(value) FROM readings GROUP BY 1;
    CREATE MATERIALIZED VIEW recent AS
        SELECT sensor % 100 AS zone, count(*), min(value) FROM readings
        WHERE at > now() - INTERVAL '1 minute' GROUP BY 1;
    CREATE MATERIALIZED VIEW windows
        WITH (retention = '2 minutes', retention_column = 'window_end') AS
        SELECT window_end, sensor % 100 AS zone, count(DISTINCT value)
        FROM TUMBLE(readings, at, INTERVAL '5 seconds') GROUP BY 1, 2 EMIT ON WINDOW CLOSE;
    CREATE MATERIALIZED VIEW noted AS
        SELECT sensor, version, newest
        FROM notes JOIN (SELECT sensor, max(n) AS newest FROM pings GROUP BY 1) USING (sensor);
    CREATE SUBSCRIPTION changes FROM noted WITH (retention = '1 minute')
"""
SINKS = ["totals", "recent", "windows", "noted"]
# By default the snapshots of the last hour stay, so their files could not level off within one.
EXPIRY = {"commit_checkpoint_interval": 3, "snapshot_expiration_max_age_millis": 120_000}
GROWTH = 1.2


def sizes(directory) -> list[int]:
    found = []
    for folder, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                found.append(os.path.getsize(os.path.join(folder, name)))
    return found


def measure(frazil) -> dict[str, float]:
    metrics, lake = frazil.metrics(), sizes(frazil.data_dir / "warehouse")
    return {
        "memory, MiB": metrics["frazil_memory_bytes"] / 2**20,
        "open files": metrics["frazil_open_files"],
        "state, MiB": sum(sizes(frazil.data_dir / "state")) / 2**20,
        "warehouse, MiB": sum(lake) / 2**20,
        "warehouse files": len(lake),
        "live files": int(frazil.value("SELECT sum(data_files + delete_files) FROM frazil.sinks")),
    }


def test_it_levels_off(new_frazil, topic, pytestconfig):
    frazil = new_frazil("--memory-limit", "512MiB")
    frazil.execute(f"CREATE SOURCE pings (sensor int, n int) {topic.source_clause()}; {PIPELINE}")
    for name in SINKS:
        frazil.execute(
            f"CREATE SINK {name}_sink FROM {name} {frazil.lake.sink_clause(name, EXPIRY)}"
        )
    began, length = time.monotonic(), 60 * pytestconfig.option.minutes
    sixths = [[] for _ in range(6)]
    for step in itertools.count():
        sixth = int(6 * (time.monotonic() - began) / length)
        if sixth >= len(sixths):
            break
        topic.send({"sensor": (step * 50 + n) % 1000, "n": step} for n in range(50))
        with frazil.connect() as connection:
            connection.execute("INSERT INTO notes VALUES (%s, %s)", [step % 1000, step])
            connection.execute("SELECT * FROM recent JOIN windows USING (zone) LIMIT 5").fetchall()
        if step % 10 == 9:
            eventually(lambda: frazil.value("SELECT count(snapshots) FROM frazil.sinks") == 4)
            sixths[sixth].append(measure(frazil))
        time.sleep(0.5)

    peaks = {name: [max(it[name] for it in part) for part in sixths] for name in sixths[0][0]}
    print("\nThe peak in each sixth of the run:")
    for name, values in peaks.items():
        print(f"{name:16}", *(f"{value:8.1f}" for value in values))
    assert frazil.rows("SELECT name, error FROM frazil.pipeline WHERE state <> 'running'") == []
    assert frazil.value("SELECT sum(count) FROM totals") > 990 * length
    assert [name for name, it in peaks.items() if max(it[4:]) > GROWTH * max(it[2:4])] == []
