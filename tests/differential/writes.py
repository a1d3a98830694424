"""Random writes whose outcome does not depend on the order in which rows are visited."""

import random

from differential.tables import (
    EVENTS,
    ITEMS,
    LARGE_ROWS,
    LARGE_TABLES,
    SMALL_TABLES,
    STOCK,
    TERMS,
    Table,
)


def literal(value) -> str:
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def insert(table: Table, rows: list[dict]) -> str:
    values = (f"({', '.join(map(literal, row.values()))})" for row in rows)
    return f"INSERT INTO {table.name} VALUES {', '.join(values)}"


class Writes:
    def __init__(self, rng: random.Random):
        self.rng = rng

    def first_rows(self) -> list[str]:
        statements = []
        for table in LARGE_TABLES:
            count = LARGE_ROWS // 64
            rows = [table.row(self.rng) | {"id": n + 1} for n in range(count)]
            statements.append(insert(table, rows))
            while count < LARGE_ROWS:
                columns = f"id + {count}, grp, (medium + id * 7) % 3000, word"
                statements.append(f"INSERT INTO {table.name} SELECT {columns} FROM {table.name}")
                count *= 2
        ids = self.rng.sample(ITEMS.columns["id"].common, 80)
        statements.append(insert(ITEMS, [ITEMS.row(self.rng) | {"id": n} for n in ids]))
        return statements + [self._insert(table) for table in SMALL_TABLES for _ in range(12)]

    def step(self) -> list[str]:
        """One statement, or a transaction of several."""
        if self.rng.random() < 0.8:
            return [self._statement()]
        body = [self._statement() for _ in range(self.rng.randint(2, 5))]
        return ["BEGIN", *body, "COMMIT" if self.rng.random() < 0.85 else "ROLLBACK"]

    def large_step(self) -> list[str]:
        return [self._write(self.rng.choice(LARGE_TABLES))]

    def clear_small_tables(self) -> list[str]:
        return [f"DELETE FROM {table.name}" for table in SMALL_TABLES]

    def _statement(self) -> str:
        (table,) = self.rng.choices(SMALL_TABLES + LARGE_TABLES, [5, 5, 2, 2, 2, 2, 1])
        return self._write(table)

    def _write(self, table: Table) -> str:
        kinds = [self._insert, self._update, self._update_key, self._delete, self._copy]
        (kind,) = self.rng.choices(kinds, [9, 6, 2, 3, 1])
        return kind(table)

    def _insert(self, table: Table) -> str:
        if table.key:
            # Postgres may name either of two faults in one statement, so risk one at a time.
            count = 1 if table is TERMS else self.rng.choice((1, 1, 2, 3))
            return insert(table, [table.row(self.rng) for _ in range(count)])
        rows = [table.row(self.rng) for _ in range(self.rng.randint(1, 6))]
        return insert(table, rows + self.rng.choices(rows, k=self.rng.randint(0, 2)))

    def _copy(self, table: Table) -> str:
        if table in (ITEMS, EVENTS):
            columns = ", ".join(EVENTS.columns)
            return f"INSERT INTO events SELECT {columns} FROM items WHERE {self._ids(ITEMS, 10)}"
        return self._insert(table)

    def _update(self, table: Table) -> str:
        free = [name for name in table.columns if name not in table.key]
        changes = []
        for name in self.rng.sample(free, self.rng.randint(1, min(3, len(free)))):
            choices = [literal(table.columns[name].value(self.rng))] * 3 + [name]
            if name in ("grp", "medium"):
                choices.append(f"{name} + 1")
            changes.append(f"{name} = {self.rng.choice(choices)}")
        return f"UPDATE {table.name} SET {', '.join(changes)} WHERE {self._predicate(table)}"

    def _update_key(self, table: Table) -> str:
        if not table.key:
            return self._update(table)
        if table in (ITEMS, STOCK) and self.rng.random() < 0.5:
            return f"UPDATE {table.name} SET id = -id WHERE {self._ids(table, 12)}"
        name = self.rng.choice(table.key)
        old, new = (literal(self.rng.choice(table.columns[name].common)) for _ in range(2))
        return f"UPDATE {table.name} SET {name} = {new} WHERE {name} = {old}"

    def _delete(self, table: Table) -> str:
        predicate = self._predicate(table)
        if "id" not in table.columns:
            predicate += f" AND {self._comparison(table, ('<', '>=', '<>'))}"
        return f"DELETE FROM {table.name} WHERE {predicate}"

    def _predicate(self, table: Table) -> str:
        if table in LARGE_TABLES:
            return self._ids(table, 300)
        if table is ITEMS and self.rng.random() < 0.6:
            return self._ids(table, 15)
        return f"{self._comparison(table, ('=',))} AND {self._comparison(table, ('<=', '>', '<>'))}"

    def _comparison(self, table: Table, operators: tuple[str, ...]) -> str:
        name, domain = self.rng.choice(list(table.columns.items()))
        value = domain.value(self.rng)
        if value is None:
            return f"{name} IS {'' if operators == ('=',) else 'NOT '}NULL"
        return f"{name} {self.rng.choice(operators)} {literal(value)}"

    def _ids(self, table: Table, most: int) -> str:
        """Ids of one sign, so that negating them never makes one take the place of another."""
        first = self.rng.choice(table.columns["id"].common)
        if self.rng.random() < 0.25:
            return f"id = {first}"
        last = first + self.rng.randint(1, most)
        if self.rng.random() < 0.1:
            first, last = -last, -first
        return f"id BETWEEN {first} AND {last}"
