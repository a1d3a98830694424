"""Nexmark on Frazil and on Flink: every query but the sixth, which Flink cannot run."""

import datetime as dt
import re
import statistics
from functools import partial

import flink
from common import Figure, Setup
from dialects import FLINK, FRAZIL, Dialect
from versus_flink import Job, Script, compare, print_header

# With how many of each 50 events are theirs.
STREAMS = {
    "person": (
        1,
        """id BIGINT, name VARCHAR, email_address VARCHAR, credit_card VARCHAR,
        city VARCHAR, state VARCHAR, date_time TIMESTAMP(3), extra VARCHAR""",
    ),
    "auction": (
        3,
        """id BIGINT, item_name VARCHAR, description VARCHAR, initial_bid BIGINT,
        reserve BIGINT, date_time TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT,
        category BIGINT, extra VARCHAR""",
    ),
    "bid": (
        46,
        """auction BIGINT, bidder BIGINT, price BIGINT, channel VARCHAR, url VARCHAR,
        date_time TIMESTAMP(3), extra VARCHAR""",
    ),
}
WATERMARK = "WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND"
FIRST_MOMENT, GAP = dt.datetime(2015, 7, 15), dt.timedelta(microseconds=100)
TEN_SECONDS = "'10' SECOND"
BANDS = {
    "any": "",
    "low": " FILTER (WHERE price < 10000)",
    "middle": " FILTER (WHERE price >= 10000 AND price < 1000000)",
    "high": " FILTER (WHERE price >= 1000000)",
}


def _by_band(**calls: str) -> str:
    named = (
        (f"{call}{only}", f"{band}_{name}")
        for name, call in calls.items()
        for band, only in BANDS.items()
    )
    return ", ".join(f"{call} AS {name}" for call, name in named)


def queries(d: Dialect) -> dict[str, str]:
    day, minute = d.day("date_time"), d.minute("date_time")
    open_bids = """FROM auction a, bid b
        WHERE a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires"""
    hops = f"""SELECT auction, count(*) AS bids, window_start, window_end
        FROM {d.hop("bid", "date_time", "'2' SECOND", TEN_SECONDS)}
        GROUP BY auction, window_start, window_end"""
    people, auctions, bids = (d.tumble(table, "date_time", TEN_SECONDS) for table in STREAMS)
    statistics = _by_band(
        bids="count(*)", bidders="count(DISTINCT bidder)", auctions="count(DISTINCT auction)"
    )
    channel_id = d.group("url", "(&|^)channel_id=([^&]*)", 2)
    return {
        "q0": "SELECT auction, bidder, price, date_time, extra FROM bid",
        "q1": "SELECT auction, bidder, 0.908 * price AS euros, date_time, extra FROM bid",
        "q2": "SELECT auction, price FROM bid WHERE mod(auction, 123) = 0",
        "q3": """SELECT p.name, p.city, p.state, a.id
            FROM auction a JOIN person p ON a.seller = p.id
            WHERE a.category = 10 AND (p.state = 'OR' OR p.state = 'ID' OR p.state = 'CA')""",
        "q4": f"""SELECT category, {d.whole_mean("sold_at")} AS mean FROM (
                SELECT max(b.price) AS sold_at, a.category {open_bids} GROUP BY a.id, a.category) s
            GROUP BY category""",
        "q5": f"""SELECT counted.auction, counted.bids FROM ({hops}) counted JOIN (
                SELECT max(bids) AS most, window_start, window_end FROM ({hops}) again
                GROUP BY window_start, window_end) best
            ON counted.window_start = best.window_start AND counted.window_end = best.window_end
                AND counted.bids >= best.most""",
        "q7": f"""SELECT b.auction, b.price, b.bidder, b.date_time, b.extra FROM bid b JOIN (
                SELECT max(price) AS highest, window_end AS ended FROM {bids}
                GROUP BY window_start, window_end) w ON b.price = w.highest
            WHERE b.date_time BETWEEN w.ended - INTERVAL {TEN_SECONDS} AND w.ended""",
        "q8": f"""SELECT p.id, p.name, p.window_start AS began FROM (
                SELECT id, name, window_start, window_end FROM {people}
                GROUP BY id, name, window_start, window_end) p
            JOIN (
                SELECT seller, window_start, window_end FROM {auctions}
                GROUP BY seller, window_start, window_end) a
            ON p.id = a.seller AND p.window_start = a.window_start
                AND p.window_end = a.window_end""",
        "q9": f"""SELECT id, item_name, description, initial_bid, reserve, date_time, expires,
                seller, category, extra, bidder, price, bid_time, bid_extra FROM (
                SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
                    row_number() OVER (
                        PARTITION BY a.id ORDER BY b.price DESC, b.date_time) AS place
                {open_bids}) ranked
            WHERE place <= 1""",
        "q10": f"""SELECT auction, bidder, price, date_time, extra, {day} AS on_day,
            {minute} AS at_minute FROM bid""",
        "q11": d.either(
            f"""SELECT bidder, count(*) AS bids, began,
                max(date_time) + INTERVAL {TEN_SECONDS} AS ended
            FROM (SELECT bidder, date_time, first_value(date_time) OVER (PARTITION BY bidder
                ORDER BY date_time SESSION WITH GAP INTERVAL {TEN_SECONDS}) AS began FROM bid)
            GROUP BY bidder, began EMIT ON WINDOW CLOSE""",
            f"""SELECT bidder, count(*) AS bids, window_start AS began, window_end AS ended
            FROM SESSION(
                TABLE bid PARTITION BY bidder, DESCRIPTOR(date_time), INTERVAL {TEN_SECONDS})
            GROUP BY bidder, window_start, window_end""",
        ),
        "q12": f"""SELECT bidder, count(*) AS bids, window_start AS began, window_end AS ended
            FROM {d.tumble("bid", "came", TEN_SECONDS)}
            GROUP BY bidder, window_start, window_end""",
        "q13": f"""SELECT b.auction, b.bidder, b.price, b.date_time, s.note FROM bid b
            JOIN side_input FOR SYSTEM_TIME AS OF {d.either("PROCTIME()", "b.came")} AS s
            ON mod(b.auction, 10000) = s.id""",
        "q14": """SELECT auction, bidder, 0.908 * price AS euros, date_time, extra,
                CASE WHEN extract(hour FROM date_time) BETWEEN 8 AND 18 THEN 'light'
                    WHEN extract(hour FROM date_time) NOT BETWEEN 7 AND 19 THEN 'night'
                    ELSE 'other' END AS time_of_day,
                char_length(extra) - char_length(replace(extra, 'c', '')) AS letters
            FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000""",
        "q15": f"SELECT {day} AS on_day, {statistics} FROM bid GROUP BY {day}",
        "q16": f"""SELECT channel, {day} AS on_day, max({minute}) AS at_minute, {statistics}
            FROM bid GROUP BY channel, {day}""",
        "q17": f"""SELECT auction, {day} AS on_day, {_by_band(bids="count(*)")}, min(price) AS low,
                max(price) AS high, {d.whole_mean("price")} AS mean, sum(price) AS total
            FROM bid GROUP BY auction, {day}""",
        "q18": """SELECT auction, bidder, price, channel, url, date_time, extra FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY bidder, auction ORDER BY date_time DESC) AS age
                FROM bid) ranked
            WHERE age <= 1""",
        "q19": """SELECT * FROM (
                SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place
                FROM bid) ranked
            WHERE place <= 10""",
        "q20": """SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra,
                a.item_name, a.description, a.initial_bid, a.reserve,
                CAST(a.date_time AS TIMESTAMP(3)) AS opened, a.expires, a.seller, a.category,
                a.extra AS auction_extra
            FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10""",
        "q21": f"""SELECT auction, bidder, price, channel,
                CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                    WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
                    ELSE {channel_id} END AS channel_id
            FROM bid
            WHERE {channel_id} IS NOT NULL
                OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')""",
        "q22": f"""SELECT auction, bidder, price, channel, {d.part("url", "/", 3)} AS outer_folder,
            {d.part("url", "/", 4)} AS middle_folder, {d.part("url", "/", 5)} AS inner_folder
            FROM bid""",
    }


def _check(d: Dialect, name: str, events: int) -> str:
    """Leaves out what ties and clocks decide."""
    # Flink's watermark leaps ahead when its input ends, and closes the sessions that are open.
    closed = FIRST_MOMENT + events * GAP - dt.timedelta(seconds=5)
    bids = d.either("sum(bids) FROM answer", "count(*) FROM bid")
    return {
        "q9": "SELECT id, description, seller, price, bid_time FROM answer",
        "q11": f"SELECT * FROM answer WHERE ended < TIMESTAMP '{closed}'",
        # Flink gives no window of the clock that is open when its input ends.
        "q12": f"SELECT bidder, {bids} GROUP BY bidder",
        "q18": "SELECT auction, bidder, date_time FROM answer",
        "q19": "SELECT auction, price, place FROM answer",
    }.get(name, "SELECT * FROM answer")


def _script(d: Dialect, name: str, streams: list[str], events: int, splits: int) -> Script:
    query, tables = queries(d)[name], []
    came = d.either(", came TIMESTAMPTZ AS proctime()", ", came AS PROCTIME()") * ("came" in query)
    for stream in streams:
        columns = f"{stream} ({STREAMS[stream][1]}{came}, {WATERMARK})"
        tables.append(
            d.either(
                f"""CREATE SOURCE {columns.replace("(3)", "")} WITH (connector = 'nexmark',
                nexmark.table.type = '{stream}', nexmark.event.num = {events},
                nexmark.split.num = {splits})""",
                f"""CREATE TABLE {columns}
                WITH ('connector' = 'nexmark', 'kind' = '{stream}', 'events' = '{events}')""",
            )
        )
    if "side_input" in query:
        tables.append(
            d.either(
                """CREATE TABLE side_input (id BIGINT PRIMARY KEY, note VARCHAR);
                INSERT INTO side_input SELECT n, 'side ' || n FROM generate_series(0, 9999) n""",
                """CREATE TABLE side_input (id BIGINT, note VARCHAR)
                WITH ('connector' = 'nexmark', 'kind' = 'side_input')""",
            )
        )
    return Script(tables, query, _check(d, name, events))


def job(name: str, events: int, splits: int = 1) -> Job:
    """Each side makes only the streams and columns that the query reads."""
    query = queries(FRAZIL)[name]
    streams = [it for it in STREAMS if re.search(rf"(FROM |JOIN |TUMBLE\(|HOP\(|a, ){it}\b", query)]
    rows = sum(STREAMS[stream][0] for stream in streams) * (events // 50)
    scripts = (
        _script(dialect, name, streams, events // 50 * 50, splits) for dialect in (FRAZIL, FLINK)
    )
    return Job(next(scripts), next(scripts), rows)


def measure(setup: Setup) -> list[Figure]:
    print_header()
    with flink.start() as peer:
        names = filter(setup.wants, queries(FRAZIL))
        ratios = [compare(setup, peer, name, partial(job, name)) for name in names]
    return [
        Figure("Nexmark to Flink, geometric mean", statistics.geometric_mean(ratios), least=5),
        Figure("Nexmark to Flink, worst query", min(ratios), least=1.5),
    ]
