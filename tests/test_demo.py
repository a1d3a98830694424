"""`frazil demo`: its counts move, and the lines that it prints can be pasted."""

import re
import signal

from harness import HOST, Database, Process, binary, eventually, free_port
from harness.lake import duckdb_with_iceberg


def demo(tmp_path, *flags) -> Process:
    """A demo whose temporary directory is under `tmp_path`."""
    addresses = ["--listen", f"{HOST}:{free_port()}", "--http", f"{HOST}:{free_port()}"]
    command = [binary(), "demo", *addresses, *flags]
    return Process(command, tmp_path / "demo.log", {"TMPDIR": str(tmp_path)})


def test_the_printed_lines_find_orders_in_the_view_and_in_iceberg(tmp_path):
    with demo(tmp_path) as process:
        process.wait_until(lambda: re.search(r"in the view +[1-9]", process.output()) is not None)
        output = process.output()

        url, query = re.search(r"psql (postgresql:\S+) -c '(.+)'", output).groups()
        with Database(url).connect() as connection:
            assert connection.execute(query).fetchall()

        attach, select = re.search(r"(ATTACH .+)\n(.+)", output).groups()
        with duckdb_with_iceberg() as duckdb:
            duckdb.execute(attach)
            eventually(lambda: duckdb.execute(select).to_arrow_table().num_rows)

        printed = []
        exec(
            "\n".join(re.search(r"(from pyi.+)\n +(.+)", output).groups()),
            {"print": printed.append},
        )
        assert printed[0].column_names == ["minute", "product", "orders", "revenue"]
        assert printed[0].num_rows > 0

        assert process.stop(signal.SIGINT) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["demo.log"]


def test_it_stops_by_itself(tmp_path):
    with demo(tmp_path, "--seconds", "1") as process:
        assert process.wait() == 0
        assert re.search(r"produced +500 ", process.output())
