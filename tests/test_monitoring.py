"""Metrics as a real Prometheus scrapes them, and the queries of the alerts and the dashboards."""

import json
import re

import pytest
import requests

from harness import HOST, Database, Process, binary, eventually, free_port
from harness.process import REPOSITORY, install

MONITORING = REPOSITORY / "monitoring"
ODD_NAME = 'a "quoted\\\nname'


def targets(dashboard: str) -> list[dict]:
    panels = json.loads((MONITORING / "dashboards" / f"{dashboard}.json").read_text())["panels"]
    return [target for panel in panels for target in panel["targets"]]


class Prometheus(Process):
    def __init__(self, frazil, directory):
        login = {"username": "scraper", "password": "its own"}
        job = {"job_name": "frazil", "basic_auth": login}
        job["static_configs"] = [{"targets": [f"{HOST}:{frazil.http_port}"]}]
        settings = {"scrape_configs": [job], "rule_files": [str(MONITORING / "alerts.yml")]}
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (directory / "prometheus.yml").write_text(json.dumps(settings))
        self.address = f"{HOST}:{free_port()}"
        command = [install("prometheus") / "prometheus", f"--web.listen-address={self.address}"]
        super().__init__(command, directory / "prometheus.log", cwd=directory)

    def ask(self, path: str, **parameters):
        reply = requests.get(f"http://{self.address}/api/v1/{path}", parameters, timeout=30)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def series(self, query: str) -> list[dict]:
        return self.ask("query", query=query.replace("$__rate_interval", "1m"))["result"]

    def alerts(self) -> set[str]:
        names = {alert["labels"]["alertname"] for alert in self.ask("alerts")["alerts"]}
        return names - {"FrazilDiskFilling"}  # That one is about the machine.


@pytest.fixture
def prometheus(frazil, tmp_path):
    frazil.execute("CREATE USER scraper PASSWORD 'its own' IN ROLE pg_monitor")
    with Prometheus(frazil, tmp_path) as server:
        yield server


def test_the_figures_follow_what_happens(frazil, topic):
    def figure(name):
        return frazil.metrics().get(f"frazil_{name}")

    frazil.execute(f"""
        CREATE SOURCE s (n int) {topic.source_clause()};
        CREATE MATERIALIZED VIEW v AS SELECT n, 1 / n AS inverse FROM s;
        CREATE SINK k FROM v {frazil.lake.sink_clause("k")}
    """)
    epochs = figure("epochs_total")
    topic.send([*({"n": n} for n in range(10)), "no JSON"])
    wanted = {
        'source_rows_total{source="s"}': 10,
        'source_rejected_rows_total{source="s"}': 1,
        'source_lag_messages{source="s"}': 0,
        'view_changes_total{view="v"}': 10,
        'view_errors_total{view="v"}': 1,
        'sink_changes_total{sink="k"}': 10,
        'sink_pending_bytes{sink="k"}': 0,
        "sessions": 1,
    }

    def check():
        assert {name: figure(name) for name in wanted} == wanted

    eventually(check)
    assert figure("epochs_total") > epochs
    assert figure("view_latency_seconds_count") and figure("sink_latency_seconds_count")

    frazil.execute("ALTER SOURCE s PAUSE")
    topic.send({"n": n} for n in range(7))
    eventually(lambda: figure('source_lag_messages{source="s"}') == 7)
    frazil.execute("DROP SOURCE s CASCADE")
    assert set(re.findall(r"{(\w+)=", " ".join(frazil.metrics()))) == {"le", "node"}
    assert frazil.get("/no-such-page")[0] == 404


def test_prometheus_answers_the_dashboard_and_raises_alerts(
    frazil, prometheus, topic, catalog_proxy
):
    odd = '"' + ODD_NAME.replace('"', '""') + '"'
    frazil.execute(f"""
        CREATE SOURCE s (n int) {topic.source_clause()};
        CREATE MATERIALIZED VIEW {odd} AS SELECT count(*) FROM s;
        CREATE SINK k FROM s {frazil.lake.sink_clause("k", catalog_proxy.options)}
    """)
    topic.send([{"n": 1}])
    for target in targets("server"):
        prometheus.wait_until(lambda target=target: prometheus.series(target["expr"]))
    (view,) = prometheus.series("frazil_view_failing")
    assert view["metric"]["view"] == ODD_NAME

    (group,) = prometheus.ask("rules")["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"frazil_\w+", rule["query"])}
    # These need a capture of Postgres, and checkpoints.
    absent = {"frazil_source_lag_bytes", "frazil_checkpoint_failing"}
    assert used - set(prometheus.ask("label/__name__/values")) == absent
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert prometheus.alerts() == set()

    catalog_proxy.is_down = True
    topic.send([{"n": 2}, "no JSON"])
    eventually(lambda: prometheus.alerts() == {"FrazilSinkFailing", "FrazilRowsRejected"})
    frazil.kill()
    eventually(lambda: "FrazilDown" in prometheus.alerts())


def test_the_demo_answers_its_dashboard(tmp_path):
    address = f"{HOST}:{free_port()}"
    command = [binary(), "demo", "--listen", address, "--http", f"{HOST}:{free_port()}"]
    with Process(command, tmp_path / "demo.log", {"TMPDIR": str(tmp_path)}) as demo:
        demo.wait_until(lambda: re.search(r"in the view +[1-9]", demo.output()) is not None)
        with Database(f"postgresql://root@{address}/dev") as database:
            # What Grafana puts in the macro's place.
            period = "minute BETWEEN '2020-01-01T00:00:00.5Z' AND '2999-01-01T00:00:00.5Z'"
            for target in targets("sales"):
                assert database.rows(target["rawSql"].replace("$__timeFilter(minute)", period))
