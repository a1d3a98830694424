"""pgbench: its own tables and its built-in scripts."""

import subprocess

from harness.process import install


def pgbench(server, *options):
    command = [install("postgres") / "pgbench", *options, server.url]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.returncode == 0 and "error" not in result.stderr, result.stderr
    return result.stdout


def run(server, script, protocol):
    # Each transaction of tpcb-like updates the only branch, so concurrent ones conflict.
    options = ["--client=2", "--transactions=5", "--max-tries=1000", "--no-vacuum"]
    report = pgbench(server, f"--builtin={script}", f"--protocol={protocol}", *options)
    assert "processed: 10/10" in report, report


def test_the_built_in_scripts_keep_the_books(either):
    pgbench(either, "--initialize")
    assert either.value("SELECT count(*) FROM pgbench_accounts") == 100_000

    for protocol in ("simple", "extended", "prepared"):
        run(either, "tpcb-like", protocol)
    totals = either.rows("""
        SELECT (SELECT sum(abalance) FROM pgbench_accounts),
               (SELECT sum(tbalance) FROM pgbench_tellers),
               (SELECT sum(bbalance) FROM pgbench_branches)
    """)
    moved = either.value("SELECT sum(delta) FROM pgbench_history")
    assert totals == [(moved, moved, moved)]

    run(either, "simple-update", "prepared")
    run(either, "select-only", "prepared")
    assert either.value("SELECT count(*) FROM pgbench_history") == 40

    # A run that is not told otherwise first vacuums, and empties the history.
    pgbench(either, "--transactions=1")
    assert either.value("SELECT count(*) FROM pgbench_history") == 1


def test_the_server_can_generate_the_rows(frazil):
    pgbench(frazil, "--initialize", "--init-steps=dtGp")
    assert frazil.rows("SELECT count(*), max(bid) FROM pgbench_accounts") == [(100_000, 1)]
