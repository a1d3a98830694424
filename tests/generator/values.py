"""The types, their values, and the tables that hold them.

Ordinary values are small enough that few expressions overflow. Extreme ones are only compared,
sorted and grouped, or given to a single operation.
"""

import random

ORDINARY = {
    "bool": ["true", "false"],
    "int2": ["0", "1", "-1", "2", "3", "7", "-12"],
    "int4": ["0", "1", "-1", "2", "3", "7", "10", "-45", "100"],
    "int8": ["0", "1", "-1", "2", "3", "10", "-999", "1000"],
    "numeric": ["0", "0.00", "1", "1.0", "-1.50", "2.5", "3", "0.001", "123.456", "-0.5", "NaN"],
    "float4": ["0", "1", "-1.5", "0.1", "2.5", "100"],
    "float8": ["0", "-0", "1", "-1.5", "0.1", "2.5", "3", "1e-5", "123.456", "NaN"],
    "text": ["", " ", "a", "A", "ab", "abc ", "b,a,,c", "10", "Hello World", "é🧊", "it's", "a%_"],
    "varchar": ["", "a", "ab", "ab ", "B", "né"],
    "char(3)": ["", "a", "ab", "abc", " b"],
    "bytea": ["", "\\x00", "\\x00ff", "abc", "\\x5c27"],
    "date": ["2024-02-29", "2024-03-10", "2023-12-31", "2000-01-01", "1969-12-31", "2021-01-03"],
    "time": ["00:00", "12:00", "02:30:00", "23:59:59.999999", "08:15:30.25"],
    "timestamp": [
        *["2024-02-29 00:00", "2024-03-10 02:30", "2024-11-03 01:30", "2000-01-01 00:00"],
        *["1969-12-31 23:59:59.999999", "2023-01-31 12:00:00.5"],
    ],
    "timestamptz": [
        *["2024-02-29 05:00+00", "2024-03-10 06:59:59+00", "2024-11-03 05:30+00"],
        *["2024-11-03 06:30+00", "2000-01-01 00:00+00", "1969-07-20 20:17:40.125+00"],
    ],
    "interval": [
        *["0", "1 day", "24:00", "1 mon", "30 days", "-90 min", "1 year 2 mons -3 days 04:05:06.7"],
    ],
    "uuid": ["0" * 32, "f" * 32, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    # No number is spelled in two ways, so equal documents print alike.
    "jsonb": [
        *["null", "1", '"a"', "true", "[]", "{}", "[1, 2, 3]", '["a", "b", null]', '{"a": 1}'],
        *['{"a": {"b": [1, 2.50]}, "b": null}', '{"b": "é\\n", "aa": [{"a": 2}]}', "[[1], {}]"],
    ],
    "int4[]": ["{}", "{1}", "{1,2,3}", "{3,1,NULL,1}", "{NULL}", "{0,-1}"],
    "text[]": ["{}", "{a}", "{a,b}", '{"",NULL,"x y"}', "{b,a,b}", '{"NULL",é}'],
}

_MORE = {
    "int2": ["32767", "-32768"],
    "int4": ["2147483647", "-2147483648", "65536"],
    "int8": ["9223372036854775807", "-9223372036854775808", "9007199254740993"],
    "numeric": ["Infinity", "-Infinity", "9" * 38, "-" + "9" * 40 + ".5", "1e-30", "2147483647.5"],
    "float4": ["NaN", "Infinity", "-0", "3.4e38", "1e-40", "16777216"],
    "float8": ["Infinity", "-Infinity", "1.7e308", "5e-324", "1e15", "-2147483648.5"],
    "text": ["\\", " -7 ", "1e3", "t", "2024-02-30", "{1,2}", '{"a": 1}', "É\tß\n", "12:30"],
    "date": ["infinity", "-infinity", "0001-01-01 BC", "1582-10-10", "9999-12-31"],
    "time": ["24:00"],
    "timestamp": ["infinity", "-infinity", "0044-03-15 12:00 BC", "9999-12-31 23:59:59.999999"],
    "timestamptz": ["infinity", "-infinity", "1800-01-01 00:00+00", "2400-07-01 00:00+00"],
    "interval": ["infinity", "-infinity", "100000 years", "-0.000001 s", "2000000 hours"],
    "jsonb": ["1e30", "-0.5", '""', '{"": {"": []}}'],
    "int4[]": ["{{1,2},{3,4}}", "[0:1]={1,2}", "{2147483647}"],
    "text[]": ["{{a,b},{c,d}}", "[-1:0]={a,b}", '{"\\\\","\\""}'],
}

TYPES = list(ORDINARY)
EXTREME = {ty: ORDINARY[ty] + _MORE.get(ty, []) * 2 for ty in TYPES}
INTEGERS = ["int2", "int4", "int8"]
NUMBERS = [*INTEGERS, "numeric", "float4", "float8"]
FAMILIES = [NUMBERS, ["text", "varchar", "char(3)"], ["date", "timestamp", "timestamptz"]]

# Which of several equal values stands for them all is not defined. These give them one spelling.
ONE_SPELLING = {
    "numeric": "trim_scale({})",
    "float4": "({} + 0::float4)",
    "float8": "({} + 0)",
    "interval": "justify_interval({})",
}

COLUMNS = {"c_" + ty.replace("[]", "s").replace("(3)", ""): ty for ty in TYPES}
EDGE_ROWS = 24
# Each table's number of rows, what its unique column `id` is declared as, and its values.
TABLES = {
    "keyed": (9, "int4 PRIMARY KEY", ORDINARY),
    "heap": (6, "int4", ORDINARY),
    "empty": (0, "int4 NOT NULL", ORDINARY),
    "edges": (EDGE_ROWS, "int4 PRIMARY KEY", EXTREME),
}


def quoted(value: str | None) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def pick(rng: random.Random, values: list[str]) -> str | None:
    return None if rng.random() < 0.12 else rng.choice(values)


def schema(rng: random.Random) -> str:
    """The statements that create and fill the tables."""
    columns = ", ".join(f"{name} {ty}" for name, ty in COLUMNS.items())
    statements = []
    for table, (rows, key, values) in TABLES.items():
        statements.append(f"CREATE TABLE {table} (id {key}, {columns})")
        for row in range(rows):
            cells = ", ".join(quoted(pick(rng, values[ty])) for ty in TYPES)
            statements.append(f"INSERT INTO {table} VALUES ({row}, {cells})")
    return ";\n".join(statements)
