"""Tables of every type, and the values that their columns take.

Values are few, so that groups fill and empty, joins match and rows repeat.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Domain:
    type: str
    common: tuple
    rare: tuple = ()
    nullable: bool = True

    def value(self, rng: random.Random):
        chance = rng.random()
        if chance < 0.12 and self.nullable:
            return None
        return rng.choice(self.rare if chance > 0.95 and self.rare else self.common)


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Domain]
    key: tuple[str, ...] = ()

    def definition(self) -> str:
        parts = [f"{name} {domain.type}" for name, domain in self.columns.items()]
        if self.key:
            parts.append(f"PRIMARY KEY ({', '.join(self.key)})")
        return f"{self.name} ({', '.join(parts)})"

    def row(self, rng: random.Random) -> dict:
        return {name: domain.value(rng) for name, domain in self.columns.items()}


# Postgres rounds a float sum at each step, so its answer may depend on the order of the rows. Sums
# of these do not: small values add exactly, and a huge one swallows all of them in any order.
QUARTERS = (*(n / 4 for n in range(-8, 13)), "-0", "-0")
NOT_FINITE = ("NaN", "Infinity", "-Infinity")

GROUP = Domain("integer", tuple(range(12)), (-1, 99))
NUMERIC = Domain(
    "numeric",
    ("1", "1.0", "1.00", "0", "0.000", "-2.5", "-2.50", "3.14159", "100", "0.0000001"),
    ("1e20", "-1e20", "1e45", "0.1234567890123456789012345678901234567890123", *NOT_FINITE),
)
INTERVAL = Domain(
    "interval",
    ("1 day", "24 hours", "1 mon", "30 days", "720 hours", "0", "90 minutes", "-1 day", "1.5 sec"),
    ("1 day -24 hours", "1 year", "360 days", "-3 mons 2 days"),
)
TEXT = Domain(
    "text", ("", "a", "A", "a ", "ab", "b", "it's", "é", "雪"), ("\x01", "🧊", "long " * 200)
)
MOMENTS = tuple(
    f"2024-03-{day} {time}"
    for day in ("09", "10")
    for time in ("00:00:00", "06:59:59.999999", "07:00:00", "07:20:00", "23:30:00.5")
)
BEFORE_1970 = ("1969-12-31 23:59:59.999999", "1901-05-05 05:05:05")
TIMESTAMP = Domain("timestamp", MOMENTS, BEFORE_1970)

EVERY_TYPE = {
    "flag": Domain("boolean", ("t", "f")),
    "small": Domain("smallint", tuple(range(-3, 6)), (-32768, 32767)),
    "medium": Domain("integer", tuple(range(-20, 40)), (-(2**31), 2**31 - 1)),
    "big": Domain("bigint", tuple(range(-5, 15)), (-(2**63), 2**63 - 1)),
    "single": Domain("real", QUARTERS, (2**70, 2**70, *NOT_FINITE)),
    "wide": Domain("double precision", QUARTERS, (2**70, 2**70, *NOT_FINITE)),
    "amount": NUMERIC,
    "price": Domain("numeric(12,2)", ("0", "1", "2.5", "9.99", "-0.015"), ("9999999999.99",)),
    "word": TEXT,
    "code": Domain("varchar(3)", ("a", "b", "ab", "abc", "é")),
    "bytes": Domain("bytea", (r"\x", r"\x00", r"\x0000", r"\x0001", r"\xff", r"\xff00", "a")),
    "born": Domain(
        "date", ("2024-02-29", "2024-03-10", "1969-12-31"), ("0044-03-15 BC", "infinity")
    ),
    "seen": TIMESTAMP,
    "sent": Domain("timestamptz", tuple(f"{m}{zone}" for m in MOMENTS for zone in ("Z", "-07"))),
    "span": INTERVAL,
}

ITEMS = Table(
    "items",
    {"id": Domain("integer", tuple(range(1, 400)), nullable=False), "grp": GROUP, **EVERY_TYPE},
    key=("id",),
)
EVENTS = Table("events", {"grp": GROUP, **EVERY_TYPE})
TAGS = Table(
    "tags",
    {
        "grp": Domain("integer", (0, 1, 2, 3)),
        "amount": Domain("numeric", ("1", "1.0", "1.00", "2")),
    },
)
SHOPS = Table(
    "shops",
    {
        "grp": Domain("integer", tuple(range(14)), nullable=False),
        "city": Domain("text", ("", "a", "ab", "b"), nullable=False),
        "rate": NUMERIC,
    },
    key=("city", "grp"),
)
# Its key has many spellings, which must collide. It stays small, so its 1e20s add exactly too.
TERMS = Table(
    "terms",
    {
        "amount": NUMERIC,
        "span": INTERVAL,
        "wide": Domain("float8", (0, "-0", 1, 1, 0.5, "1e20")),
        "grp": GROUP,
    },
    key=("amount", "span"),
)
SMALL_TABLES = [ITEMS, EVENTS, TAGS, SHOPS, TERMS]

# Large enough to fill several batches, and more than the caches under a tiny memory limit.
LARGE_ROWS = 24_576
LARGE_COLUMNS = {
    "id": Domain("bigint", tuple(range(1, LARGE_ROWS + 2000)), nullable=False),
    "grp": GROUP,
    "medium": Domain("integer", tuple(range(3000))),
    "word": TEXT,
}
STOCK = Table("stock", LARGE_COLUMNS, key=("id",))
MOVES = Table("moves", LARGE_COLUMNS)
LARGE_TABLES = [STOCK, MOVES]

# A Kafka source in Frazil, and a table in Postgres. Views of it use the append-only operators.
FEED = Table(
    "feed",
    {
        "grp": GROUP,
        "medium": EVERY_TYPE["medium"],
        "amount": Domain("numeric", NUMERIC.common),
        "price": EVERY_TYPE["price"],
        "word": TEXT,
        "seen": TIMESTAMP,
    },
)
