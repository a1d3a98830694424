"""Views of the kind that tutorials show, from JSON files, on Frazil and on Flink.

Flink's windows need a watermark, and give each row once. Frazil has none here, so it also keeps its
open windows current, and never frees their state.
"""

import statistics
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import duckdb

import flink
from common import Figure, Setup
from dialects import FLINK, FRAZIL, Dialect
from versus_flink import Job, Script, compare, print_header


@dataclass(frozen=True)
class Feed:
    # Each column's type, and its value in row `n`.
    columns: dict[str, tuple[str, str]]
    # `None` for a stream of events.
    rows: int | None = None


def _any(count: int, salt: int) -> str:
    return f"(hash(n, {salt}) % {count})::BIGINT"


def _one_of(salt: int, *words: str) -> str:
    return f"{list(words)}[{_any(len(words), salt)} + 1]"


def _time(millis_apart: int) -> tuple[str, str]:
    time = f"TIMESTAMP '2025-01-15' + to_milliseconds(n * {millis_apart} - {_any(1000, 0)})"
    return "TIMESTAMP(3)", f"strftime({time}, '%Y-%m-%dT%H:%M:%S.%g')"


PRODUCTS, CUSTOMERS, DEVICES = 10_000, 100_000, 1000
FEEDS = {
    "orders": Feed(
        {
            "order_id": ("BIGINT", "n"),
            "customer_id": ("BIGINT", _any(CUSTOMERS, 1)),
            "product_id": ("BIGINT", _any(PRODUCTS, 2)),
            "quantity": ("INT", f"{_any(10, 3)} + 1"),
            "price": ("DECIMAL(10,2)", f"({_any(50_000, 4)} + 100) * 0.01"),
            "status": (
                "VARCHAR",
                _one_of(5, "pending", "paid", "shipped", "delivered", "cancelled"),
            ),
            "happened": _time(8),
        }
    ),
    "clicks": Feed(
        {
            # A visit has about 20 clicks, and 500 go on at a time.
            "visit": ("VARCHAR", f"'visit-' || (n // 20 + {_any(500, 1)})"),
            "page": ("VARCHAR", f"'/catalog/page-' || {_any(200, 2)}"),
            "referrer": ("VARCHAR", _one_of(3, "search", "mail", "direct", "advert")),
            "happened": _time(8),
        }
    ),
    "readings": Feed(
        {
            "device": ("VARCHAR", f"'device-' || {_any(DEVICES, 1)}"),
            "metric": ("VARCHAR", _one_of(2, "heat", "pressure", "vibration")),
            "reading": ("DOUBLE PRECISION", f"{_any(4000, 3)} / 32"),
            "happened": _time(1),
        }
    ),
    "products": Feed(
        {"id": ("BIGINT", "n"), "category": ("VARCHAR", "'category-' || n % 50")}, PRODUCTS
    ),
    "customers": Feed(
        {"id": ("BIGINT", "n"), "segment": ("VARCHAR", "'segment-' || n % 40")}, CUSTOMERS
    ),
    "devices": Feed(
        {"id": ("VARCHAR", "'device-' || n"), "plant": ("VARCHAR", "'plant-' || n % 12")}, DEVICES
    ),
}


def views(d: Dialect) -> dict[str, tuple[list[str], str]]:
    """Each with the feeds that it reads."""
    windows = "window_start, window_end"
    hour, day = d.floor("happened", "hour"), d.floor("happened", "day")
    return {
        "revenue": (
            ["orders"],
            f"""
            SELECT product_id, {windows}, count(*) AS sales, sum(quantity * price) AS revenue
            FROM {d.tumble("orders", "happened", "'1' HOUR")} WHERE status <> 'cancelled'
            GROUP BY product_id, {windows}""",
        ),
        "categories": (
            ["orders", "products"],
            f"""
            SELECT category, {hour} AS began, count(*) AS sales, sum(quantity * price) AS revenue
            FROM orders JOIN products ON product_id = id GROUP BY category, {hour}""",
        ),
        "segments": (
            ["orders", "customers"],
            f"""
            SELECT segment, {day} AS began, count(DISTINCT customer_id) AS buyers,
                sum(quantity * price) AS revenue
            FROM orders JOIN customers ON customer_id = id GROUP BY segment, {day}""",
        ),
        "sensors": (
            ["readings", "devices"],
            f"""
            SELECT device, plant, metric, {windows}, avg(reading) AS mean, max(reading) AS high,
                min(reading) AS low, count(*) AS readings
            FROM {d.tumble("readings", "happened", "'1' MINUTE")} JOIN devices ON device = id
            GROUP BY device, plant, metric, {windows}""",
        ),
        "visits": (
            ["clicks"],
            f"""
            SELECT visit, {windows}, count(*) AS clicks, count(DISTINCT page) AS pages,
                min(page) AS first_page, max(happened) AS latest
            FROM {d.hop("clicks", "happened", "'1' MINUTE", "'10' MINUTE")}
            GROUP BY visit, {windows}""",
        ),
    }


def _table(d: Dialect, name: str, folder: Path) -> str:
    feed = FEEDS[name]
    columns = ", ".join(f"{column} {kind}" for column, (kind, _) in feed.columns.items())
    watermark = ", WATERMARK FOR happened AS happened - INTERVAL '2' SECOND" * (feed.rows is None)
    return d.either(
        f"""CREATE SOURCE {name} ({columns.replace("(3)", "")})
        WITH (connector = 'posix_fs', posix_fs.root = '{folder}') FORMAT PLAIN ENCODE JSON""",
        f"""CREATE TABLE {name} ({columns}{watermark}) WITH ('connector' = 'filesystem',
        'path' = '{folder}', 'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601')""",
    )


def write_feed(root: Path, name: str, events: int) -> Path:
    feed = FEEDS[name]
    rows = feed.rows or events
    if not (folder := root / f"{name}-{rows}").exists():
        folder.mkdir()
        values = ", ".join(f"{value} AS {column}" for column, (_, value) in feed.columns.items())
        duckdb.execute(f"COPY (SELECT {values} FROM range({rows}) _(n)) TO '{folder}/rows.json'")
    return folder


def job(root: Path, name: str, events: int) -> Job:
    feeds = {feed: write_feed(root, feed, events) for feed in views(FRAZIL)[name][0]}
    ours, theirs = (
        Script([_table(d, *feed) for feed in feeds.items()], views(d)[name][1])
        for d in (FRAZIL, FLINK)
    )
    return Job(ours, theirs, sum(FEEDS[feed].rows or events for feed in feeds))


def measure(setup: Setup) -> list[Figure]:
    """With a fifth of the events, since Flink takes several times as long over each."""
    print_header()
    setup = replace(setup, events=setup.events // 5)
    with flink.start() as peer, tempfile.TemporaryDirectory(prefix="frazil-feeds-") as root:
        names = filter(setup.wants, views(FRAZIL))
        ratios = [compare(setup, peer, name, partial(job, Path(root), name)) for name in names]
    return [
        Figure("JSON views to Flink, geometric mean", statistics.geometric_mean(ratios), least=5)
    ]
