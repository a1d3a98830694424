"""After random writes, every view holds what Postgres computes from the same rows.

Both get the same statements, and must give the same outcome for each. Replay a failure with the
`--seed` that the run printed, and the same `--rounds`.
"""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from differential.tables import FEED, LARGE_TABLES, SMALL_TABLES
from differential.values import BY_VALUE
from differential.views import VIEWS, for_postgres, inputs
from differential.writes import Writes, insert
from harness import assert_same_rows, eventually

STEPS_A_ROUND = 60
TINY_MEMORY = "8MiB"


def contents(database, relation: str) -> tuple[list, list]:
    """A relation's column names and types, and its rows in a form that can be compared."""
    described = database.execute(f"SELECT * FROM {relation} LIMIT 0").description
    columns = [(column.name, psycopg.adapters.types[column.type_code].name) for column in described]
    readers = [
        BY_VALUE.get(type, str) if name.startswith("any_") else str for name, type in columns
    ]
    return columns, [
        tuple(cell and read(cell) for read, cell in zip(readers, row, strict=True))
        for row in database.text_rows(f"SELECT * FROM {relation}")
    ]


def outcome(database, statement: str) -> str:
    try:
        return database.execute(statement).statusmessage
    except psycopg.Error as error:
        if error.sqlstate is None or error.sqlstate == "XX000":
            raise
        return error.sqlstate


class Comparison:
    def __init__(self, frazil, postgres, topic, rng):
        self.frazil, self.postgres, self.topic, self.rng = frazil, postgres, topic, rng
        self.writes = Writes(rng)
        self.views: set[str] = set()

        self.run(f"CREATE TABLE {table.definition()}" for table in SMALL_TABLES + LARGE_TABLES)
        frazil.execute(f"CREATE SOURCE {FEED.definition()} {topic.source_clause()}")
        postgres.execute(f"CREATE TABLE {FEED.definition()}")
        for name, query in VIEWS.items():
            postgres.execute(f"CREATE VIEW {name} AS {for_postgres(query)}")

    def run(self, statements):
        for statement in statements:
            assert outcome(self.frazil, statement) == outcome(self.postgres, statement), statement

    def write(self, steps=STEPS_A_ROUND):
        for _ in range(steps):
            self.run(self.writes.step())
            if self.rng.random() < 0.2:
                rows = [FEED.row(self.rng) for _ in range(self.rng.randint(1, 8))]
                self.topic.send(rows)
                self.postgres.execute(insert(FEED, rows))

    def create_views(self, chosen=VIEWS, while_writing=True):
        """Creates each chosen view that is missing and whose inputs exist."""
        with ThreadPoolExecutor(1) as pool, self.frazil.connect() as connection:
            for name, query in VIEWS.items():
                if name not in chosen or name in self.views or not inputs(name) <= self.views:
                    continue
                statement = f"CREATE MATERIALIZED VIEW {name} AS {query}"
                creation = pool.submit(connection.execute, statement)
                if while_writing:
                    for _ in range(8 if re.search("stock|moves", query) else 0):
                        self.run(self.writes.large_step())
                    self.write(steps=1)
                creation.result()
                self.views.add(name)

    def drop_some_views(self):
        dropped = set(self.rng.sample(sorted(self.views - {"feed_count"}), 15))
        self.frazil.execute(f"DROP MATERIALIZED VIEW {', '.join(sorted(dropped))} CASCADE")
        for name in VIEWS:
            if inputs(name) & dropped:
                dropped.add(name)
        self.views -= dropped

    def restart(self, *flags, kill):
        if kill:
            self.frazil.kill()
        else:
            assert self.frazil.stop() == 0
        self.frazil.flags = list(flags)
        self.frazil.start()

    def compare(self, when: str):
        sent = self.postgres.value("SELECT n FROM feed_count")
        eventually(lambda: self.frazil.value("SELECT n FROM feed_count") >= sent)
        differences = []
        for name in [table.name for table in SMALL_TABLES + LARGE_TABLES] + sorted(self.views):
            columns, rows = contents(self.frazil, name)
            wanted_columns, wanted_rows = contents(self.postgres, name)
            assert columns == wanted_columns, name
            try:
                assert_same_rows(rows, wanted_rows, name)
            except AssertionError as difference:
                differences.append(str(difference))
        if differences:
            pytest.fail(f"{when}:\n" + "\n".join(differences), pytrace=False)
        assert self.frazil.rows("SELECT * FROM frazil.view_errors") == []
        assert self.frazil.rows("SELECT * FROM frazil.views WHERE state <> 'running'") == []


@pytest.mark.parametrize("nodes", [1, 3])
def test_views_equal_their_queries(new_frazil, postgres, topic, rng, pytestconfig):
    both = Comparison(new_frazil("--workers", "2"), postgres, topic, rng)
    early = {name for name in VIEWS if rng.random() < 0.5}
    both.create_views((early | {"feed_count"}) - {"stock_moves"}, while_writing=False)
    both.compare("over empty tables")
    both.run(both.writes.first_rows())
    both.compare("after the first rows")

    upheavals = [
        both.create_views,
        lambda: both.restart("--workers", "3", kill=True),
        lambda: both.restart("--workers", "1", "--memory-limit", TINY_MEMORY, kill=False),
        lambda: (both.drop_some_views(), both.create_views()),
        lambda: both.restart("--workers", "2", kill=True),
        lambda: (both.run(both.writes.clear_small_tables()), both.compare("after emptying tables")),
    ]
    for round in range(pytestconfig.option.rounds):
        # Each happens once, in order. From then on they come at random, and tables can grow.
        if round < len(upheavals):
            upheavals[round]()
        elif rng.random() < 0.5:
            rng.choice(upheavals)()
        both.write()
        both.compare(f"after round {round}")
    assert both.views == VIEWS.keys()


@pytest.mark.parametrize("nodes", [1, 3])
def test_views_load_over_many_epochs_while_rows_change(frazil, postgres, rng):
    def run(statement):
        assert outcome(frazil, statement) == outcome(postgres, statement), statement

    # An epoch loads at most 32,768 rows of an input.
    rows = 2**17
    run("CREATE TABLE t (id integer PRIMARY KEY, n integer)")
    run("INSERT INTO t VALUES (0, 0)")
    for step in range(17):
        run(f"INSERT INTO t SELECT id + {2**step}, n + {2**step} FROM t")
    views = {
        # It has no key, and comes to hold duplicates.
        "numbers": "SELECT n FROM t",
        "number_totals": "SELECT n % 10 AS digit, count(*), sum(n) FROM numbers GROUP BY 1",
        "pairs": """
            SELECT count(*), sum(a.n - b.id) FROM t a JOIN t b ON a.id = b.n
            WHERE a.id % 8 = 0 AND b.n % 8 = 0""",
    }
    untouched = iter(rng.sample(range(0, rows, 8), rows // 8))

    def change_rows_on_both_sides_of_the_cursor():
        # By key, so that it is ready to commit long before the load is.
        statements = []
        for _ in range(8):
            changed, moved, deleted = (next(untouched) for _ in range(3))
            statements += [
                f"UPDATE t SET n = n + 8 WHERE id = {changed}",
                f"UPDATE t SET id = id + {rows} WHERE id = {moved}",
                f"DELETE FROM t WHERE id = {deleted}",
                f"INSERT INTO t VALUES ({-1 - deleted}, {changed})",
            ]
        run("; ".join(statements))

    changes_while_loading = 0
    with ThreadPoolExecutor(1) as pool, frazil.connect() as connection:
        for name, query in views.items():
            postgres.execute(f"CREATE VIEW {name} AS {query}")
            creation = pool.submit(
                connection.execute, f"CREATE MATERIALIZED VIEW {name} AS {query}"
            )
            while not creation.done():
                change_rows_on_both_sides_of_the_cursor()
                state = frazil.rows(f"SELECT state FROM frazil.views WHERE name = '{name}'")
                changes_while_loading += state == [("loading",)]
            creation.result()
            change_rows_on_both_sides_of_the_cursor()
    assert changes_while_loading > 0
    for name in views:
        assert_same_rows(contents(frazil, name)[1], contents(postgres, name)[1], name)
