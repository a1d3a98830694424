"""Apache Superset, driven through its REST API. It takes minutes to install and set up, so this
file is named for pytest to pass it by, and `make superset-check` runs it."""

import os
import subprocess
from datetime import UTC, datetime

import pytest
import requests

from harness import HOST, Process, free_port, http_get
from harness.process import install

LOGIN = {"username": "admin", "password": "admin", "provider": "db"}


@pytest.fixture
def superset(tmp_path):
    """`superset(path, body)` posts to the API, or gets if there is no body."""
    program, port = install("superset") / "superset", free_port()
    config = tmp_path / "superset_config.py"
    config.write_text("SECRET_KEY = 'for this test alone ' * 3\nWTF_CSRF_ENABLED = False\n")
    env = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(config)}
    admin = "--username=admin --password=admin --firstname=A --lastname=B --email=a@example.com"
    for step in ("db upgrade", f"fab create-admin {admin}", "init"):
        subprocess.run([program, *step.split()], env=os.environ | env, check=True)

    url, command = f"http://{HOST}:{port}", [program, "run", "--host", HOST, "--port", port]
    with Process(command, tmp_path / "superset.log", env) as process, requests.Session() as session:

        def call(path, body=None):
            reply = session.request("POST" if body else "GET", f"{url}/api/v1/{path}", json=body)
            assert reply.ok, reply.text + process.output()[-3000:]
            return reply.json()

        process.wait_until(lambda: http_get(f"{url}/health")[0] == 200)
        session.headers["Authorization"] = "Bearer " + call("security/login", LOGIN)["access_token"]
        yield call


def test_superset_charts_a_materialized_view(frazil, superset):
    frazil.execute("""
        CREATE TABLE orders (id serial PRIMARY KEY, placed timestamptz, total numeric(8, 2));
        CREATE MATERIALIZED VIEW hourly AS
            SELECT date_trunc('hour', placed, 'UTC') AS hour, sum(total) FROM orders GROUP BY 1;
        INSERT INTO orders (placed, total)
        VALUES ('2026-01-01 10:15Z', 1.5), ('2026-01-01 23:00Z', 2), ('2026-01-02 00:00Z', 4)
    """)
    connection = {"database_name": "Frazil", "sqlalchemy_uri": frazil.url}
    assert superset("database/test_connection/", connection) == {"message": "OK"}
    database = superset("database/", connection)["id"]
    assert "public" in superset(f"database/{database}/schemas/")["result"]
    tables = superset(f"database/{database}/tables/?q=(schema_name:public)")["result"]
    assert {table["value"] for table in tables} == {"orders", "hourly"}

    source = {"database": database, "schema": "public", "table_name": "hourly"}
    dataset = superset("dataset/", source)["id"]
    day = {"columnType": "BASE_AXIS", "sqlExpression": "hour", "label": "day", "timeGrain": "P1D"}
    sales = {"expressionType": "SIMPLE", "aggregate": "SUM", "column": {"column_name": "sum"}}
    query = {
        "columns": [day],
        "metrics": [{**sales, "label": "sales"}],
        "filters": [{"col": "hour", "op": "TEMPORAL_RANGE", "val": "2026-01-01 : 2026-02-01"}],
    }

    def chart():
        request = {"datasource": {"id": dataset, "type": "table"}, "queries": [query]}
        points = superset("chart/data", {**request, "force": True})["result"][0]["data"]
        return {datetime.fromtimestamp(p["day"] / 1000, UTC).day: p["sales"] for p in points}

    assert chart() == {1: 3.5, 2: 4}
    frazil.execute("INSERT INTO orders (placed, total) VALUES ('2026-01-02 09:00Z', 10)")
    assert chart() == {1: 3.5, 2: 14}
