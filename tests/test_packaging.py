"""What is in docker/ and packaging/, as far as it can be tried with no container engine."""

import json
import re
import subprocess
from pathlib import Path

from harness import binary, eventually
from harness.process import REPOSITORY, install

DOCKER = REPOSITORY / "docker"


def output_of(*command, **settings) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **settings).stdout


def assert_variables_are_read(text: str):
    used = set(re.findall(r"\bFRAZIL_\w+", text))
    assert used and used <= set(re.findall(r"FRAZIL_\w+", output_of(binary(), "serve", "--help")))


def test_the_chart_lints_and_renders():
    helm, values = install("helm") / "helm", "--set=secret=login,tlsSecret=identity"
    output_of(helm, "lint", "--strict", values, DOCKER / "chart")
    rendered = output_of(helm, "template", "views", values, DOCKER / "chart")
    assert re.findall(r"^kind: (\w+)", rendered, re.M) == ["Service", "Service", "StatefulSet"]
    assert rendered.count('"scheme":"HTTPS"') == 3
    assert_variables_are_read(rendered + (DOCKER / "Dockerfile").read_text())
    plain = output_of(helm, "template", "--set=secret=login", DOCKER / "chart")
    assert "tls" not in plain.lower() and "FRAZIL_PEERS" not in plain
    shrinking = output_of(helm, "template", "db", f"{values},nodes=2,leaving=1", DOCKER / "chart")
    assert "replicas: 3" in shrinking and '"db-0.db-nodes:4568,db-1.db-nodes:4568"' in shrinking
    assert_variables_are_read(shrinking)
    unset = subprocess.run([helm, "template", DOCKER / "chart"], capture_output=True, text=True)
    assert unset.returncode and "FRAZIL_ROOT_PASSWORD" in unset.stderr


def test_the_stack_renders_and_opens_only_loopback():
    command = [install("compose") / "docker-compose", "config", "--format", "json"]
    rendered = output_of(*command, cwd=DOCKER, env={"PASSWORD": "long enough"})
    services = json.loads(rendered)["services"].values()
    assert {port["host_ip"] for it in services for port in it.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for it in services for volume in it.get("volumes", [])]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert_variables_are_read(rendered)


def test_the_stack_s_pipeline_runs_and_can_be_run_again(new_frazil, kafka):
    topic = kafka.topic()
    frazil = new_frazil(env={"FRAZIL_EXPOSE_ENV": "BROKERS", "BROKERS": kafka.brokers})
    for _ in range(2):
        frazil.execute((DOCKER / "pipeline.sql").read_text().replace("'orders'", f"'{topic.name}'"))
    eventually(lambda: frazil.value("SELECT count(DISTINCT product) FROM sales") == 3)
    assert frazil.rows("TABLE frazil.rejected_rows") == []


def test_the_package_s_settings_are_valid(new_frazil):
    frazil = new_frazil("--config", REPOSITORY / "packaging" / "frazil.toml")
    assert frazil.value("SELECT 1") == 1
