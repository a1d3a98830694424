"""Runs one example on a server of its own, and prints its view `report` until Ctrl-C."""

import argparse
import contextlib
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Frazil, Postgres
from harness.process import install

EXAMPLES = Path(__file__).parent
NAMES = sorted(path.parent.name for path in EXAMPLES.glob("*/pipeline.sql"))
STEPS_A_REPORT, STEP_SECONDS = 20, 0.1


@contextlib.contextmanager
def running(name: str, directory: Path) -> Iterator[tuple[Frazil, Callable[[], object]]]:
    """Gives the server, and a step that makes data if the example's sources do not."""
    with contextlib.ExitStack() as stack:
        server = Frazil(directory, "--expose-env", "UPSTREAM_PORT")
        schema, upstream = EXAMPLES / name / "upstream.sql", None
        if schema.exists():
            upstream = stack.enter_context(Postgres.running("wal_level=logical"))
            upstream.execute(schema.read_text())
            server.env["UPSTREAM_PORT"] = str(upstream.port)
        stack.callback(server.kill)
        server.start()
        psql(server, "--file", EXAMPLES / name / "pipeline.sql")
        yield server, lambda: upstream and upstream.execute("CALL trade()")


def psql(server: Frazil, *flags: str | Path) -> None:
    command = [install("postgres") / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
    subprocess.run([*command, server.url, *flags], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    name = parser.parse_args().name
    with tempfile.TemporaryDirectory() as folder, running(name, Path(folder)) as (server, step):
        while True:
            for _ in range(STEPS_A_REPORT):
                step()
                time.sleep(STEP_SECONDS)
            print(f"Console: {server.http_url}/   SQL: psql {server.url}\n", flush=True)
            psql(server, "--command", "SELECT * FROM report ORDER BY 1")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        main()
