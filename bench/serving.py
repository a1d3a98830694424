"""What clients wait for: reads and writes beside Postgres's, under the same pgbench."""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import Figure, Setup, spread
from harness.postgres import Postgres
from harness.process import install

CLIENTS, ACCOUNTS = 8, 100_000
# The machine's speed drifts, so the two sides take many short turns.
SECONDS, TURNS_A_ROUND = 2, 3

TABLE = "CREATE TABLE payments (id bigint PRIMARY KEY, account integer, amount bigint)"
FILL = f"""INSERT INTO payments
    SELECT -n, n % {ACCOUNTS}, n % 1000 FROM generate_series(1, {3 * ACCOUNTS}) n"""
VIEW = """CREATE MATERIALIZED VIEW balances AS
    SELECT account, count(*) AS payments, sum(amount) AS total FROM payments GROUP BY account"""

ACCOUNT = f"\\set account random(0, {ACCOUNTS - 1})\n"
READ = ACCOUNT + "SELECT payments, total FROM balances WHERE account = :account"
WRITE = (
    ACCOUNT
    + "\\set id random(1, 1000000000000000000)\nINSERT INTO payments VALUES (:id, :account, 1)"
)


def pgbench(url: str, script: str) -> tuple[float, int]:
    """The transactions a second, and their number."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "script").write_text(f"{script};\n")
        command = [str(install("postgres") / "pgbench"), "--no-vacuum", "--protocol=prepared"]
        command += [f"--client={CLIENTS}", f"--time={SECONDS}", f"--file={file}", url]
        report = subprocess.check_output(command, text=True)
    (rate,), (count,) = (
        re.findall(r"tps = ([\d.]+)", report),
        re.findall(r"processed: (\d+)", report),
    )
    return float(rate), int(count)


def _ratio(name: str, ours: list[float], theirs: list[float]) -> float:
    frazil, postgres = (f"{statistics.median(it):,.0f} {spread(it)}" for it in (ours, theirs))
    print(f"{name} a second: {frazil}, and Postgres {postgres}")
    return statistics.median(ours) / statistics.median(theirs)


def measure(setup: Setup) -> list[Figure]:
    """Postgres's view has an index, and is not kept current."""
    with setup.serve() as server, Postgres.running("fsync=on", "shared_buffers=1GB") as postgres:
        for statement in (TABLE, FILL, VIEW):
            server.sql.execute(statement)
            postgres.execute(statement)
        postgres.execute("CREATE UNIQUE INDEX ON balances (account)")
        postgres.execute("VACUUM ANALYZE")
        postgres.execute("CHECKPOINT")
        everything = "SELECT * FROM balances ORDER BY account"
        if server.sql.execute(everything).fetchall() != postgres.rows(everything):
            sys.exit("the view differs from Postgres's")
        server.settle()

        def rounds(script: str) -> list[list[tuple[float, int]]]:
            runs = [
                [pgbench(url, script) for url in (server.url, postgres.url)]
                for _ in range(setup.rounds * TURNS_A_ROUND)
            ]
            return [[run[side] for run in runs] for side in (0, 1)]

        reads, writes = rounds(READ), rounds(WRITE)
        written = 3 * ACCOUNTS + sum(count for _, count in writes[0])
        if server.value("SELECT sum(payments) FROM balances") != written:
            sys.exit("the view lacks some of the inserts")

    reading = _ratio("point reads", *([rate for rate, _ in side] for side in reads))
    writing = _ratio("inserts", *([rate for rate, _ in side] for side in writes))
    return [
        Figure("point reads of a view to Postgres's", reading, least=1),
        Figure("inserts under a view to Postgres's plain ones", writing, least=0.5),
    ]
