"""Frazil as a user installs it, outside the checkout. It compiles everything, RocksDB included."""

import re
import subprocess

import pytest

from harness import HOST, Process, free_port
from harness.process import REPOSITORY, install


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """The last commit."""
    install("compiler")
    root = tmp_path_factory.mktemp("installed")
    # In a shared target directory, cargo would take another commit's crates for this one's.
    command = ["env", "-u", "ROCKSDB_LIB_DIR", "-u", "CARGO_TARGET_DIR", "cargo", "install"]
    command += ["--locked", "--git", REPOSITORY.as_uri(), "frazil-server", "--root", root]
    subprocess.run(command, check=True, cwd=root)
    return root / "bin" / "frazil"


def assert_demo_runs(program, folder):
    command = [program, "demo", "--seconds", "5"]
    command += ["--listen", f"{HOST}:{free_port()}", "--http", f"{HOST}:{free_port()}"]
    with Process(command, folder / "demo.log", cwd=folder) as demo:
        assert demo.wait() == 0
    assert re.search(r"in the view +2500 .* \d\d:\d\d:\d\d", demo.output()), demo.output()


def test_from_a_git_url(from_git, tmp_path):
    assert_demo_runs(from_git, tmp_path)


def test_from_a_debian_package(from_git, tmp_path):
    script, root = REPOSITORY / "packaging" / "deb.sh", tmp_path / "root"
    package = subprocess.check_output([script, from_git, tmp_path], text=True).strip()
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    assert_demo_runs(root / "usr" / "bin" / "frazil", tmp_path)
