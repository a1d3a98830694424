"""The console, in Chromium. CONSOLE_SCREENSHOTS names a folder in which to keep what it shows."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import eventually
from harness.process import REPOSITORY, install
from harness.proxy import Proxy

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = install("chromium") / "chromium"
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser, frazil):
    """Any script error, dialog or request to another server fails the test."""
    login = {"username": "ann", "password": "hers"}
    size = {"width": 1240, "height": 640}
    with browser.new_context(viewport=size, http_credentials=login) as context:
        page, faults, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert faults == [] and all(url.startswith(frazil.http_url) for url in urls)


def keep(page, name: str):
    if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def run(page, sql: str):
    page.get_by_label("SQL").fill(sql)
    page.get_by_role("button", name="Run").click()


def test_the_pipeline_and_its_iceberg_table(frazil, page):
    frazil.execute((REPOSITORY / "examples" / "fleet" / "pipeline.sql").read_text())
    page.goto(frazil.http_url)
    expect(page.locator(".stage")).to_have_count(6)
    expect(page.locator(".edge")).to_have_count(5)
    page.locator(".stage", has_text="report").click()
    expect(page.get_by_role("cell", name="Narvik")).to_be_visible()
    expect(page.locator(".stage", has_text="pings")).to_contain_text("rows/s")
    eventually(lambda: frazil.value("SELECT snapshots FROM frazil.sinks") or False)
    keep(page, "pipeline")

    page.get_by_role("link", name="Iceberg", exact=True).click()
    expect(page.get_by_role("cell", name=".parquet").first).to_be_visible()
    snapshot = frazil.lake.table("positions").snapshots()[0].snapshot_id
    expect(page.get_by_role("cell", name=str(snapshot))).to_be_visible()
    keep(page, "iceberg")
    frazil.kill()
    expect(page.locator("#trouble")).to_have_text("The server does not answer.")


@pytest.mark.parametrize("nodes", [3])
def test_every_node_is_shown(frazil, page):
    page.goto(frazil.http_url)
    page.get_by_role("link", name="Nodes").click()
    for address in frazil.addresses:
        expect(page.get_by_role("row", name=address)).to_contain_text("MiB")
    keep(page, "nodes")


def test_a_load_shows_its_progress(stock, page):
    stock.execute("INSERT INTO stock SELECT g, g FROM generate_series(4, 1000) g")
    stock.execute("SET background_ddl = on")
    stock.execute("CREATE MATERIALIZED VIEW slow WITH (backfill_rate_limit = 5) AS TABLE stock")
    page.goto(stock.http_url)
    expect(page.locator(".stage.loading")).to_contain_text("% loaded")


def test_the_editor_shows_tables_charts_and_errors_and_cancels(stock, page):
    page.goto(f"{stock.http_url}/#sql")
    run(page, "UPDATE stock SET amount = NULL WHERE id = 1; SELECT * FROM stock ORDER BY id")
    expect(page.get_by_role("cell")).to_have_text(["1", "NULL", "2", "20", "3", "30"])
    expect(page.get_by_text("UPDATE 1", exact=True)).to_be_visible()
    page.get_by_label("Show as").select_option("Chart")
    expect(page.locator(".chart rect")).to_have_count(2)
    waves = "SELECT now() + g * INTERVAL '1 min' AS at, sin(g / 9.0), cos(g / 9.0)"
    run(page, f"{waves} FROM generate_series(1, 90) g")
    expect(page.locator(".chart polyline")).to_have_count(2)
    keep(page, "chart")

    run(page, "SELECT amuont FROM stock")
    expect(page.locator(".failure")).to_contain_text("42703")
    run(page, "SELECT pg_sleep(600)")
    eventually(lambda: "pg_sleep" in str(stock.rows("SHOW PROCESSLIST")))
    page.get_by_role("button", name="Cancel").click()
    eventually(lambda: "pg_sleep" not in str(stock.rows("SHOW PROCESSLIST")))


def test_users_text_stays_text(frazil, topic, page):
    name = f'"{MARKUP}""; --"'
    frazil.execute(f"""
        CREATE SOURCE s (t text) {topic.source_clause()};
        CREATE MATERIALIZED VIEW {name} AS SELECT t AS {name}, t::int AS n FROM s
    """)
    topic.send([{"t": MARKUP}, MARKUP])
    page.goto(frazil.http_url)
    page.locator(".stage", has_text="onerror").click()
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("link", name="Errors").click()
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    expect(page.get_by_role("cell", name="22P02")).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)
    keep(page, "errors")


def test_a_user_sees_only_what_is_granted(stock, page):
    stock.execute("""
        CREATE TABLE wages (n int); CREATE USER ann PASSWORD 'hers'; GRANT SELECT ON stock TO ann;
        ALTER USER root PASSWORD 'closed'
    """)
    page.goto(stock.http_url)
    expect(page.locator("#user")).to_have_text("ann")
    expect(page.locator(".stage .name")).to_have_text(["stock"])


def test_a_page_on_another_port_cannot_run_sql(browser, stock):
    send = """([url, headers]) => fetch(url, {
        method: "POST", headers, mode: headers["Content-Type"] ? "cors" : "no-cors",
        body: new Blob([JSON.stringify({ sql: "DROP TABLE stock" })]),
    }).then((reply) => reply.status, () => "blocked")"""
    with Proxy(stock.http_url) as elsewhere, browser.new_page() as page:
        page.goto(f"{elsewhere.url}/healthz")
        ways = [{}, {"Content-Type": "application/json"}]
        assert [page.evaluate(send, [f"{stock.http_url}/sql", it]) for it in ways] == [0, "blocked"]
    assert stock.value("SELECT count(*) FROM stock") == 3
