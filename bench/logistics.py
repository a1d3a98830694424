"""A join of a fleet's seven tables, as ordinary joins and as a delta join over indexes."""

import re
import sys
from dataclasses import dataclass

from common import Figure, Server, Setup

PLACES = 500
# Each with its columns, its rows for each truck, and its values in row `n`, of truck `t`.
TABLES = {
    "trucks": ("truck_id int PRIMARY KEY, model text, tons int", 1, "t, 'model ' || t % 9, t % 40"),
    "drivers": ("driver_id int PRIMARY KEY, name text, truck_id int", 1, "n, 'driver ' || n, t"),
    "shipments": (
        "shipment_id text PRIMARY KEY, destination text, kg int, truck_id int",
        4,
        f"'shipment ' || n, 'place ' || n % {PLACES}, n % 9000, t",
    ),
    "routes": (
        "route_id text PRIMARY KEY, truck_id int, eta timestamptz",
        2,
        "'route ' || n, t, to_timestamp(1750000000 + n)",
    ),
    "fuel": ("truck_id int, liters int, station text", 3, "t, 50 + n % 997, 'station ' || n % 70"),
    "repairs": ("truck_id int, cost int", 2, "t, 100 + n % 4999"),
}
WAREHOUSES = f"""CREATE TABLE warehouses (warehouse_id int PRIMARY KEY, location text);
    INSERT INTO warehouses SELECT n, 'place ' || n FROM generate_series(0, {PLACES - 1}) n"""
INDEXES = [
    *(f"{table} (truck_id)" for table in TABLES if table != "trucks"),
    "shipments (destination)",
    "warehouses (location)",
]
QUERY = """SELECT t.truck_id, d.name, t.tons, s.shipment_id, w.location, r.route_id, r.eta,
        f.liters, m.cost
    FROM drivers d LEFT JOIN trucks t ON t.truck_id = d.truck_id
    JOIN shipments s ON s.truck_id = t.truck_id JOIN warehouses w ON w.location = s.destination
    JOIN routes r ON r.truck_id = t.truck_id JOIN fuel f ON f.truck_id = t.truck_id
    JOIN repairs m ON m.truck_id = t.truck_id"""
DIGEST = "SELECT count(*), sum(hashtext(joined::text)::bigint) FROM joined"
ROUNDS_OF_UPDATES = 50


@dataclass(frozen=True)
class Cost:
    state_bytes: int
    index_bytes: float
    load_seconds: float
    update_seconds: float
    digest: object


def _fill(server: Server, trucks: int) -> None:
    server.sql.execute(WAREHOUSES)
    for name, (columns, each, values) in TABLES.items():
        rows = f"SELECT n, n % {trucks} AS t FROM generate_series(0, {each * trucks - 1}) n"
        server.sql.execute(f"CREATE TABLE {name} ({columns})")
        server.sql.execute(f"INSERT INTO {name} SELECT {values} FROM ({rows}) numbered")


def _update(server: Server, trucks: int) -> None:
    """Each transaction changes two tables by key, and adds rows to a third."""
    for turn in range(ROUNDS_OF_UPDATES):
        ids = [(turn * 20 + it) * 7919 % trucks for it in range(20)]
        server.sql.execute(f"""BEGIN;
            UPDATE trucks SET tons = tons + 1 WHERE truck_id IN {tuple(ids)};
            UPDATE drivers SET name = name || '.' WHERE driver_id IN {tuple(ids[::2])};
            INSERT INTO repairs VALUES {", ".join(f"({id}, {turn})" for id in ids)}; COMMIT""")


def _size_of_index(server: Server, name: str) -> float:
    """Of its keys and values before compression, as a view's state is measured."""
    lines = server.sql.execute(f"EXPLAIN ANALYZE INDEX {name}").fetchall()
    ((number, unit),) = re.findall(r"stored=([\d.]+) (\w+)", str(lines))
    return float(number) * float(1024 ** ["B", "KiB", "MiB", "GiB"].index(unit))


def _run(setup: Setup, trucks: int, indexes: list[str]) -> Cost:
    with setup.serve() as server:
        _fill(server, trucks)
        filled = server.settle().cpu_seconds
        for number, index in enumerate(indexes):
            server.sql.execute(f"CREATE INDEX i{number} ON {index}")
        server.sql.execute(f"CREATE MATERIALIZED VIEW joined AS {QUERY}")
        loaded = server.settle().cpu_seconds
        _update(server, trucks)
        updated = server.settle().cpu_seconds
        state_bytes = server.value("SELECT bytes FROM frazil.view_state")
        index_bytes = sum(_size_of_index(server, f"i{number}") for number in range(len(indexes)))
        digest = server.sql.execute(DIGEST).fetchall()
    return Cost(state_bytes, index_bytes, loaded - filled, updated - loaded, digest)


def measure(setup: Setup) -> list[Figure]:
    trucks = max(setup.events // 500, 20)
    ordinary, delta = _run(setup, trucks, []), _run(setup, trucks, INDEXES)
    if ordinary.digest != delta.digest:
        sys.exit(f"the two views differ: {ordinary.digest} and {delta.digest}")
    print(f"{trucks:,} trucks, and the view has (rows, digest): {delta.digest}")
    for name, it in (("ordinary joins", ordinary), ("a delta join", delta)):
        print(
            f"{name}: state of {it.state_bytes / 2**20:.1f} MiB, indexes of "
            f"{it.index_bytes / 2**20:.1f} MiB, {it.load_seconds:.2f} CPU-s to load and "
            f"{it.update_seconds:.2f} to update"
        )
    share = (delta.state_bytes + delta.index_bytes) / ordinary.state_bytes
    return [
        Figure("state and indexes of a delta join, to the state of ordinary joins", share, most=1)
    ]
