"""Joins of Iceberg tables, reordered by size and scanned on every core. DuckDB is the judge."""

from harness import assert_same_rows
from harness.lake import duckdb_with_iceberg

TABLES = {
    "facts": "SELECT g AS id, g % 1000 AS shop, g % 7 AS kind, nullif(g % 50, 0) AS n"
    " FROM generate_series(1, 150000) AS s (g)",
    "shops": "SELECT g AS shop, g % 10 AS town FROM generate_series(0, 899) AS s (g)",
    "towns": "SELECT g AS town, 'town ' || g AS name FROM generate_series(0, 11) AS s (g)",
}
CHANGE = "DELETE FROM facts WHERE id % 1001 = 0"
QUERIES = [
    "SELECT kind, count(*), sum(n), min(id), max(id) FROM facts WHERE id % 3 > 0 GROUP BY 1",
    "SELECT id FROM facts WHERE n = 1 ORDER BY id DESC LIMIT 5",
    """SELECT name, count(*), sum(n) FROM facts, towns, shops
       WHERE facts.shop = shops.shop AND shops.town = towns.town AND name > 'town 6' GROUP BY 1""",
    """SELECT name, count(id) FROM towns LEFT JOIN shops USING (town)
       LEFT JOIN facts ON facts.shop = shops.shop AND n = 7 GROUP BY 1""",
    """SELECT count(*) FROM facts a JOIN facts b ON a.id = b.id + 1
       JOIN shops ON shops.shop = b.shop
       JOIN towns ON towns.town = shops.town AND towns.town < a.kind""",
    """SELECT town, count(*) FROM facts JOIN shops USING (shop) JOIN towns USING (town)
       WHERE n NOT IN (SELECT town FROM towns) GROUP BY 1""",
]


def test_the_answers_are_duckdb_s(frazil):
    with duckdb_with_iceberg() as duckdb:
        for name, rows in TABLES.items():
            duckdb.execute(f"CREATE TABLE {name} AS {rows}")
            frazil.execute(f"CREATE TABLE {name}_rows AS {rows}")
            clause = frazil.lake.sink_clause(name, {"primary_key": rows.split()[3].rstrip(",")})
            frazil.execute(f"CREATE SINK {name}_sink FROM {name}_rows {clause}")
            assert frazil.rows(f"VERIFY SINK {name}_sink") == []
            source = f"WITH (connector = 'iceberg', table.name = '{name}')"
            frazil.execute(f"CREATE SOURCE {name} {source}")
        duckdb.execute(CHANGE)
        frazil.execute(CHANGE.replace("facts", "facts_rows"))
        assert frazil.rows("VERIFY SINK facts_sink") == []
        for query in QUERIES:
            assert_same_rows(frazil.rows(query), duckdb.execute(query).fetchall(), query)
