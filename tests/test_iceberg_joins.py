"""Joins of Iceberg tables, reordered by size and run on every core. DuckDB is the judge."""

from harness import assert_same_rows
from harness.lake import duckdb_with_iceberg

TABLES = {
    "facts": "SELECT g AS id, g % 1000 AS shop, g % 7 AS kind, nullif(g % 50, 0) AS n"
    " FROM generate_series(1, 150000) AS s (g)",
    "shops": "SELECT g AS shop, g % 10 AS town FROM generate_series(0, 899) AS s (g)",
    "towns": "SELECT g AS town, 'town ' || g AS name FROM generate_series(0, 11) AS s (g)",
}
# The second file gives a second core its share.
CHANGES = [
    "DELETE FROM facts WHERE id % 1001 = 0",
    "INSERT INTO facts SELECT g, g % 1100, g % 5, nullif(g % 60, 0)"
    " FROM generate_series(150001, 300000) AS s (g)",
]
# Few keys, with a NULL; keys too far apart for a bitmap; more rows than are held unasked; none.
OTHERS = [
    "SELECT nullif(town * 3, 9) AS k FROM towns",
    "SELECT town * 100000000 - 99999993 AS k FROM towns",
    "SELECT id + 40 AS k FROM facts WHERE kind < 3",
    "SELECT town AS k FROM towns WHERE town < 0",
]
SIDES = [
    sides
    for other in OTHERS
    for sides in [
        ("(SELECT n AS k FROM facts)", f"({other})"),
        (f"({other})", "(SELECT n AS k FROM facts)"),
    ]
]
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
    "SELECT count(*), count(n), sum(n * 1.5), avg(kind::float8), min(n), max(id) FROM facts",
    "SELECT count(*), max(c) FROM (SELECT count(*) AS c FROM facts GROUP BY id % 99991, n) s",
    "SELECT count(*) FROM facts JOIN shops ON facts.shop = shops.shop AND kind = town",
    "SELECT count(*), sum(n), min(id), bool_and(kind > 0) FROM facts WHERE id % 400000 = 300001",
    "SELECT count(*) FROM (SELECT DISTINCT id, kind FROM facts) s",
    *(
        f"SELECT count(*), count(a.k), count(b.k), sum(a.k), sum(b.k)"
        f" FROM {left} a {kind} JOIN {right} b ON a.k {equals} b.k"
        for left, right in SIDES
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
        for equals in ("=", "IS NOT DISTINCT FROM")[: 1 + (kind == "INNER")]
    ),
    *(
        f"SELECT count(*), sum(k) FROM {left} a WHERE {test.format(right)}"
        for left, right in SIDES
        for test in ("k IN {}", "k NOT IN {}", "NOT EXISTS (SELECT 1 FROM {} b WHERE a.k = b.k)")
    ),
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
        for change in CHANGES:
            duckdb.execute(change)
            frazil.execute(change.replace("facts", "facts_rows"))
            assert frazil.rows("VERIFY SINK facts_sink") == []
        for query in QUERIES:
            assert_same_rows(frazil.rows(query), duckdb.execute(query).fetchall(), query)
