"""How soon a server with much state answers again, after a kill -9 in the middle of a load."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from harness import Frazil

BOUND_SECONDS = 5
# Random text does not compress. It is stored in the table, in the aggregate and in the view.
PIPELINE = """
    CREATE TABLE texts (id bigint PRIMARY KEY, body text) WITH (
        connector = 'datagen', datagen.rows.per.second = 1000000, fields.body.length = 2000,
        fields.id.kind = 'sequence', fields.id.start = 1, fields.id.end = 1000000000);
    CREATE MATERIALIZED VIEW grouped AS SELECT id / 2 AS pair, max(body) FROM texts GROUP BY 1;
    CREATE MATERIALIZED VIEW counted AS SELECT count(*), max(id) FROM texts;
    CREATE TABLE marks (n int)
"""


def stored_gigabytes(server: Frazil) -> float:
    total = 0
    for file in (server.data_dir / "state").glob("*.sst"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e9


def restart(server: Frazil) -> tuple[float, float]:
    """The seconds until it has answered a read, and until it has committed a write."""
    before = server.value("SELECT count FROM counted")
    server.kill()
    began = time.monotonic()
    server.start()
    count, newest = server.rows("TABLE counted")[0]
    assert before <= count == newest, "rows were lost"
    assert server.value(f"SELECT length(max) FROM grouped WHERE pair = {count // 4}") == 2000
    read = time.monotonic() - began
    server.execute("INSERT INTO marks VALUES (1)")
    return read, time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    wanted = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = Frazil(Path(folder))
        stack.callback(server.kill)
        server.start()
        server.execute(PIPELINE)
        # The files alone would count what a compaction is writing twice.
        live = "SELECT sum(stored_bytes) / 1e9 FROM frazil.pipeline"
        while min(stored_gigabytes(server), server.value(live)) < wanted:
            time.sleep(1)
        waits = []
        for _ in range(3):
            time.sleep(3)
            size, (read, write) = stored_gigabytes(server), restart(server)
            print(f"{size:.1f} GB: a read after {read:.2f} s, a write after {write:.2f} s")
            waits.append(write)
    return int(max(waits) > BOUND_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
