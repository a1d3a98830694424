"""Each example runs, its report equals its query, and its Iceberg table equals what feeds it."""

import runpy
import signal
import sys

import pytest

from harness import Process, eventually
from harness.process import REPOSITORY

RUNNER = REPOSITORY / "examples" / "watch.py"
examples = runpy.run_path(RUNNER)


@pytest.mark.parametrize("name", examples["NAMES"])
def test_an_example(name, tmp_path):
    with examples["running"](name, tmp_path) as (frazil, step):
        for _ in range(40):
            step()
        eventually(lambda: frazil.rows("TABLE report"))
        if name == "shop":
            eventually(lambda: frazil.value("SELECT max(id) FROM sales") == 40)
            assert frazil.rows("SELECT DISTINCT accounted FROM report") == [(5000,)]
        for (source,) in frazil.rows("SHOW SOURCES"):
            frazil.execute(f"ALTER SOURCE {source} PAUSE")

        query = frazil.value("SELECT definition FROM pg_matviews WHERE matviewname = 'report'")
        assert sorted(frazil.rows("TABLE report")) == sorted(frazil.rows(query))
        table = frazil.value("SHOW SINKS").removesuffix("_to_lake")
        frazil.lake.await_rows(table, frazil.rows(f"TABLE {table}"))
        assert frazil.rows("TABLE frazil.view_errors") == []


def test_the_runner_prints_reports_until_it_is_interrupted(tmp_path):
    env = {"PYTHONPATH": str(REPOSITORY / "tests"), "TMPDIR": str(tmp_path)}
    with Process([sys.executable, RUNNER, "fleet"], tmp_path / "log", env) as runner:
        try:
            runner.wait_until(lambda: "Narvik" in runner.output())
        finally:
            assert runner.stop(signal.SIGTERM) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["log"]
