"""Runs each file of the SQL suites. Those under postgres/ must pass on real Postgres too."""

import subprocess

import pytest

from harness import binary
from harness.process import REPOSITORY

SUITES = REPOSITORY / "sqllogictest" / "suites"


def files(pattern):
    return sorted(str(path.relative_to(SUITES)) for path in SUITES.glob(pattern))


def run(file, *flags):
    command = [binary("frazil-slt"), *flags, SUITES / file]
    assert subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0


@pytest.mark.parametrize("file", files("postgres/**/*.slt"))
def test_on_postgres(postgres_server, file):
    run(file, "--postgres", "--url", postgres_server.url)


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("file", files("**/*.slt"))
def test_on_frazil(frazil, file):
    # A different node for each file, and the same one each time.
    ways_in = [node.url for node in getattr(frazil, "nodes", [frazil])]
    run(file, "--url", ways_in[len(file) % len(ways_in)])
