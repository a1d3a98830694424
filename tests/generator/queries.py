"""Random queries that have one right answer.

Whatever depends on the order of rows (LIMIT, DISTINCT ON, ROWS frames, ordered aggregates) gets a
total order. Wherever one of several equal values stands for them all, they are spelled alike first.

Three things that Frazil refuses are left out: NaN as a numeric(p, s), a subquery as a key of
DISTINCT ON or GROUP BY, and a subquery that reads both sides in a right or full join's condition.
"""

import random
from dataclasses import dataclass, replace
from itertools import count

from generator import operations
from generator.expressions import PLACEHOLDER, Expressions, Scope
from generator.tree import Node, listed, optional
from generator.values import COLUMNS, EDGE_ROWS, FAMILIES, INTEGERS, TYPES

RANGE_OFFSETS = {
    **dict.fromkeys(INTEGERS, "2"),
    **dict.fromkeys(["numeric", "float8"], "1.5"),
    **dict.fromkeys(["date", "timestamp", "timestamptz", "interval"], "interval '1 mon 1 day'"),
}
EXCLUSIONS = ["", "", "", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", " EXCLUDE TIES"]


@dataclass
class Query:
    tree: Node
    is_ordered: bool = False
    # One operation on one row: whether and how it fails is defined.
    is_single_operation: bool = False


def generate(rng: random.Random) -> Query:
    kind = rng.random()
    if kind < 0.25:
        return Queries(rng, is_extreme=True).single_operation()
    return Queries(rng, is_extreme=kind < 0.32).statement()


class Queries(Expressions):
    def __init__(self, rng: random.Random, is_extreme: bool):
        super().__init__(rng, is_extreme)
        self._numbers = count(1)
        self._ctes: dict[str, list[str]] = {}

    def single_operation(self) -> Query:
        scope = Scope([Node(name, ty=ty) for name, ty in COLUMNS.items()])
        template = self.rng.choice(operations.EVERY_OPERATION)
        if self.chance(0.3):
            template = self.with_another_operand(template)
        operation = self.fill(template, scope, 0)
        rows = f" FROM edges WHERE id = {self.rng.randrange(EDGE_ROWS)}"
        return Query(Node("SELECT ", operation, rows), is_single_operation=True)

    def with_another_operand(self, template: str) -> str:
        """Changes one operand's type to one that is akin, or unknown, to test resolution."""
        operands = [found for found in PLACEHOLDER.finditer(template) if found[2] in TYPES]
        if not operands or "::" in template:
            return template
        operand = self.rng.choice(operands)
        kin = next((family for family in FAMILIES if operand[2] in family), None)
        other = self.rng.choice(kin) if kin and self.chance(0.7) else f"'{operand[2]}"
        return f"{template[: operand.start()]}<{other}>{template[operand.end() :]}"

    def statement(self) -> Query:
        scope = Scope(nesting=self.rng.choice([0, 1, 1, 2]))
        ctes = [self.cte() for _ in range(self.rng.choice([0] * 8 + [1, 2]))]
        is_ordered = self.chance(0.3)
        body = self.query(self.some_types(), scope, is_ordered)
        return Query(Node("WITH RECURSIVE ", listed(ctes), " ", body) if ctes else body, is_ordered)

    def some_types(self) -> list[str]:
        return [self.any_type() for _ in range(self.rng.randint(1, 3))]

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def cte(self) -> Node:
        name, types = self.name("w"), self.some_types()
        if self.chance(0.3):
            # A counter ends the recursion. The cast gives both terms the same type modifier.
            ty = self.rng.choice(["int8", "text", "bool", "date", "int4[]", "jsonb"])
            types = ["int4", ty]
            step = self.expression(ty, Scope([Node("x0", ty="int4"), Node("x1", ty=ty)]), 1)
            union = self.rng.choice(["UNION", "UNION ALL"])
            body = Node("SELECT 0, ", self.literal(ty), f" {union} SELECT x0 + 1, ", step)
            body = Node(body, f"::{ty} FROM {name} WHERE x0 < 3")
        else:
            body = self.query(types, Scope(), self.chance(0.2))
        self._ctes[name] = types
        how = self.rng.choice(["", "", "MATERIALIZED ", "NOT MATERIALIZED "])
        return Node(f"{name} ({self.column_names(types)}) AS {how}(", body, ")")

    def column_names(self, types: list[str]) -> str:
        return ", ".join(f"x{index}" for index in range(len(types)))

    def query(self, types: list[str], around: Scope, is_ordered: bool = False) -> Node:
        if self.chance(0.12):
            left, right = (Node("(", self.select(types, around, True), ")") for _ in range(2))
            operator = self.rng.choice(["UNION", "INTERSECT", "EXCEPT"])
            operator += self.rng.choice(["", " ALL"])
            body = Node(left, f" {operator} ", right, simpler=[left, right])
        else:
            body = self.select(types, around, is_ordered)
        if not is_ordered:
            return body
        positions = self.rng.sample(range(1, len(types) + 1), len(types))
        order = ", ".join(f"{position} {self.word('direction')}" for position in positions)
        limit = self.rng.choice(["", " LIMIT <n>", " LIMIT <positive> OFFSET <n>", " OFFSET <n>"])
        return Node(body, f" ORDER BY {order}", optional(self.fill(limit, around, 0)))

    def select(self, types: list[str], around: Scope, is_compared: bool) -> Node:
        source, rows = self.from_clause(around)
        clauses = [" FROM ", source]
        if self.chance(0.5):
            clauses.append(optional(" WHERE ", self.condition(rows)))
        shape = self.rng.random()
        if shape < 0.3:
            grouping, rows = self.group_by(rows)
            clauses.append(grouping)
            if self.chance(0.3):
                clauses.append(optional(" HAVING ", self.condition(rows)))
        if 0.26 < shape < 0.5:
            rows = replace(rows, call=lambda ty, rows=rows: self.window_call(ty, rows))
        is_distinct = self.chance(0.1)
        outputs = [self.expression(ty, rows, self.rng.randint(0, 3)) for ty in types]
        if types[0] in operations.SET_FUNCTIONS and not self.is_extreme and self.chance(0.1):
            template = self.rng.choice(operations.SET_FUNCTIONS[types[0]])
            outputs[0] = Node(self.fill(template, rows.flat(), 0), ty=types[0])
        if is_compared or is_distinct:
            outputs = [self.one_spelling(output) for output in outputs]
        distinct = optional("DISTINCT ") if is_distinct else ""
        return Node("SELECT ", distinct, listed(outputs), *clauses)

    def condition(self, scope: Scope) -> Node:
        return self.expression("bool", scope, self.rng.randint(1, 2))

    def subquery(self, ty: str, scope: Scope) -> Node:
        visible = scope.outer if scope.is_grouped else scope.outer + scope.columns
        inner = Scope(outer=visible, nesting=scope.nesting - 1)
        if ty == "bool" and self.chance(0.4):
            return Node(f"({self.word('not')} EXISTS (", self.query(["int4"], inner), "))")
        if ty == "bool":
            compared = self.any_type(scope)
            test = self.rng.choice(["<not> IN", "<compare> <quantifier>"])
            left = self.fill(f"<{compared}> {test}", replace(scope, nesting=0), 1)
            return Node("(", left, " (", self.query([compared], inner), "))")
        if ty.endswith("[]"):
            return Node("ARRAY(", self.query([ty[:-2]], inner, is_ordered=True), ")")
        source, rows = self.from_clause(inner)
        rest = Node(" FROM ", source, optional(" WHERE ", self.condition(rows)))
        if self.chance(0.6):
            return Node("(SELECT ", self.aggregate(ty, rows), rest, ")")
        output = self.one_spelling(self.expression(ty, rows, 1))
        return Node("(SELECT ", output, rest, f" ORDER BY 1 {self.word('direction')} LIMIT 1)")

    def from_clause(self, around: Scope) -> tuple[Node, Scope]:
        source, scope = self.from_item(around)
        joins = [0, 0, 0, 1] if around.outer or self.is_extreme else [0, 0, 0, 1, 1, 2]
        for _ in range(self.rng.choice(joins)):
            source, scope = self.join(source, scope, around)
        return source, scope

    def join(self, source: Node, left: Scope, around: Scope) -> tuple[Node, Scope]:
        kind = self.rng.choice(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"])
        if kind not in ("RIGHT", "FULL") and self.chance(0.25):
            item, right = self.lateral_item(replace(around, outer=around.outer + left.columns))
        else:
            item, right = self.from_item(around)
        identity = left.identity and right.identity and left.identity + right.identity
        both = replace(around, columns=left.columns + right.columns, identity=identity)
        pairs = [(a, b) for a in left.columns for b in right.columns if a.ty == b.ty]
        tested = both
        if kind in ("RIGHT", "FULL"):
            one_side = replace(both, columns=self.rng.choice([left, right]).columns)
            tested = self.rng.choice([one_side, replace(both, nesting=0)])
        if kind == "CROSS":
            on = ""
        elif pairs and (kind == "FULL" or self.chance(0.7)):
            a, b = self.rng.choice(pairs)
            more = optional(" AND ", self.condition(tested)) if self.chance(0.3) else ""
            on = Node(" ON ", a, " = ", b, more)
        else:
            # Postgres runs a full join only on an equality.
            on = Node(" ON ", "true" if kind == "FULL" else self.condition(tested))
        return Node(source, f" {kind} JOIN ", item, on), both

    def from_item(self, around: Scope) -> tuple[Node, Scope]:
        if self._ctes and self.chance(0.6):
            name = self.rng.choice(list(self._ctes))
            return self.aliased(Node(name), self._ctes[name], around)
        if around.nesting and self.chance(0.2):
            return self.derived_table(around)
        if self.chance(0.04):
            return self.join_using(around)
        if self.chance(0.04):
            types = self.some_types()
            rows = (Node("(", listed(map(self.literal, types)), ")") for _ in range(3))
            return self.aliased(Node("(VALUES ", listed(rows), ")"), types, around)
        return self.table(around)

    def table(self, around: Scope) -> tuple[Node, Scope]:
        tables = ["edges"] if self.is_extreme else ["keyed", "heap"] * 10 + ["empty"]
        alias = self.name("t")
        key = Node(f"{alias}.id", ty="int4")
        columns = [key, *(Node(f"{alias}.{name}", ty=ty) for name, ty in COLUMNS.items())]
        scope = replace(around, columns=columns, identity=[key])
        return Node(f"{self.rng.choice(tables)} {alias}"), scope

    def join_using(self, around: Scope) -> tuple[Node, Scope]:
        (left, _), (right, _) = self.table(around), self.table(around)
        kind = self.rng.choice(["INNER", "LEFT", "RIGHT", "FULL"])
        names, alias = self.rng.sample(list(COLUMNS), self.rng.choice([1, 1, 2])), self.name("j")
        columns = [Node(f"{alias}.{name}", ty=COLUMNS[name]) for name in names]
        item = Node("(", left, f" {kind} JOIN ", right, f" USING ({', '.join(names)})) {alias}")
        return item, replace(around, columns=columns)

    def derived_table(self, around: Scope) -> tuple[Node, Scope]:
        types, inner = self.some_types(), replace(around, nesting=max(around.nesting - 1, 0))
        if self.chance(0.15):
            source, rows = self.table(inner)
            key = self.expression(self.any_type(), rows.flat(), 0)
            outputs = listed(self.expression(ty, rows, 1) for ty in types)
            order = Node(" ORDER BY ", key, f" {self.word('direction')}, ", *rows.identity)
            body = Node("SELECT DISTINCT ON (", key, ") ", outputs, " FROM ", source, order)
        else:
            body = self.query(types, inner, self.chance(0.3))
        return self.aliased(Node("(", body, ")"), types, around)

    def lateral_item(self, around: Scope) -> tuple[Node, Scope]:
        if self.is_extreme or self.chance(0.5):
            item, scope = self.derived_table(around)
            return Node("LATERAL ", item), scope
        ty = self.rng.choice(list(operations.SET_FUNCTIONS))
        call = self.fill(self.rng.choice(operations.SET_FUNCTIONS[ty]), Scope(around.outer), 0)
        if self.chance(0.5):
            return self.aliased(Node(call, " WITH ORDINALITY"), [ty, "int8"], around)
        return self.aliased(call, [ty], around)

    def aliased(self, item: Node, types: list[str], around: Scope) -> tuple[Node, Scope]:
        alias = self.name("s")
        columns = [Node(f"{alias}.x{index}", ty=ty) for index, ty in enumerate(types)]
        return Node(item, f" {alias} ({self.column_names(types)})"), replace(
            around, columns=columns
        )

    def group_by(self, rows: Scope) -> tuple[Node, Scope]:
        columns = self.rng.sample(rows.columns, min(len(rows.columns), self.rng.randint(0, 3)))
        keys = [self.group_key(column, rows) for column in columns]
        has_sets = bool(keys) and self.chance(0.3)

        def call(ty: str) -> Node:
            if has_sets and ty == "int4" and self.chance(0.5):
                return Node("grouping(", listed(keys), ")")
            return self.aggregate(ty, rows)

        groups = replace(rows, columns=keys, identity=None, call=call, is_grouped=True)
        if not has_sets:
            return Node(" GROUP BY ", listed(keys or ["()"])), replace(groups, identity=keys)
        form = self.rng.choice(["ROLLUP", "CUBE", "GROUPING SETS"])
        sets = keys
        if form == "GROUPING SETS":
            some = self.rng.sample(keys, self.rng.randint(0, len(keys)))
            sets = [Node("(", listed(members), ")") for members in (keys, some, keys[:1])]
        return Node(f" GROUP BY {form} (", listed(sets), ")"), groups

    def group_key(self, column: Node, rows: Scope) -> Node:
        if self.chance(0.25):
            other = self.expression(column.ty, rows.flat(), 1)
            column = Node("coalesce(", column, ", ", other, ")", ty=column.ty)
        return self.one_spelling(column)

    def aggregate(self, ty: str, rows: Scope) -> Node:
        templates = operations.AGGREGATES[ty] * 2 + operations.GROUP_AGGREGATES[ty]
        call = self.fill(self.rng.choice(templates), rows.flat(), self.rng.randint(0, 1))
        return Node(call, self.filter(rows))

    def filter(self, rows: Scope) -> Node | str:
        if self.chance(0.85):
            return ""
        return optional(" FILTER (WHERE ", self.condition(rows.flat()), ")")

    def window_call(self, ty: str, rows: Scope) -> Node | None:
        is_total = bool(rows.identity) and self.chance(0.6)
        aggregates = operations.AGGREGATES[ty]
        others = operations.RANKS[ty] * 4 + (operations.POSITIONAL[ty] if is_total else [])
        if not aggregates + others:
            return None
        template = self.rng.choice(
            aggregates if aggregates and self.chance(0.4) else others or aggregates
        )
        rows = replace(rows, nesting=0)
        call = self.fill(template, rows, self.rng.randint(0, 1))
        only = self.filter(rows) if template in aggregates else ""
        return Node(call, only, " OVER (", self.window(rows, is_total), ")")

    def window(self, rows: Scope, is_total: bool) -> Node:
        partition, key = (self.expression(self.any_type(rows), rows, 0) for _ in range(2))
        parts = [optional("PARTITION BY ", partition)] if self.chance(0.5) else []
        if not is_total and self.chance(0.2):
            return Node(*parts)
        order = [Node(key, f" {self.word('direction')}"), *(rows.identity if is_total else [])]
        parts += [" ORDER BY ", listed(order)]
        if self.chance(0.3):
            return Node(*parts)
        unit = self.rng.choice(["ROWS", "ROWS", "GROUPS"] if is_total else ["RANGE", "GROUPS"])
        offset = RANGE_OFFSETS.get(key.ty) if unit == "RANGE" else self.word("n")
        bounds = ["CURRENT ROW"]
        if offset:
            bounds = [f"{offset} PRECEDING", "CURRENT ROW", f"{offset} FOLLOWING"]
        first, last = sorted(self.rng.choices(range(len(bounds)), k=2))
        start = "UNBOUNDED PRECEDING" if self.chance(0.3) else bounds[first]
        end = "UNBOUNDED FOLLOWING" if self.chance(0.3) else bounds[last]
        exclusion = optional(self.rng.choice(EXCLUSIONS))
        return Node(*parts, optional(f" {unit} BETWEEN {start} AND {end}", exclusion))
