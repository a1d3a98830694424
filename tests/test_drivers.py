"""Drivers for other languages. Each has a program that prints all that it learns from a server,
and must print for Frazil what it prints for Postgres."""

import os
import subprocess
from urllib.parse import urlsplit

from harness import binary
from harness.process import REPOSITORY, install

PROGRAMS = REPOSITORY / "tests" / "clients"


def transcript(*command, **env):
    result = subprocess.run(command, env=os.environ | env, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr
    assert result.stdout.endswith("done\n")
    return result.stdout.splitlines()


def test_jdbc(frazil, postgres, tmp_path):
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    classes = f"{install('jdbc') / 'postgresql.jar'}:{tmp_path}"
    javac = ["javac", *(f"-J{flag}" for flag in quick_start), "-encoding", "UTF-8"]
    subprocess.run([*javac, "-d", tmp_path, PROGRAMS / "Jdbc.java"], check=True)

    def run(server):
        url = urlsplit(server.url)
        address = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?user={url.username}"
        java = ["java", *quick_start, "-Duser.timezone=Europe/Paris", "-Dfile.encoding=UTF-8"]
        return transcript(*java, "-cp", classes, "Jdbc", address)

    theirs = run(postgres)
    assert run(frazil) == theirs


def test_node_postgres(frazil, postgres):
    env = {"NODE_PATH": str(install("node") / "node_modules"), "TZ": "Europe/Paris"}
    theirs, ours = (
        transcript("node", PROGRAMS / "node-postgres.js", server.url, **env)
        for server in (postgres, frazil)
    )
    assert ours == theirs


def test_tokio_postgres(frazil, postgres):
    theirs, ours = (transcript(binary("frazil-tokio"), server.url) for server in (postgres, frazil))
    assert ours == theirs
