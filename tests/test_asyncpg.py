"""asyncpg, which uses binary formats alone, and asks the catalog about types that it meets."""

import asyncio
import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import asyncpg
import pytest

VALUES = {
    "boolean": True,
    "smallint": -7,
    "integer": 70_000,
    "bigint": -(2**63),
    "real": 1.5,
    "double precision": 1e-300,
    "numeric": Decimal("-12345678901234567890123456789012345678901.500"),
    "text": "it's 🧊",
    "varchar(3)": "",
    "char(3)": "ab ",
    "bytea": b"\0\xff",
    "date": date(1969, 12, 31),
    "time": time(23, 59, 59, 1),
    "timestamp": datetime(2026, 3, 29, 2, 30, 0, 1),
    "timestamptz": datetime(1999, 12, 31, 23, 59, 59, 999_999, UTC),
    "interval": timedelta(days=-3, microseconds=5),
    "uuid": UUID(int=2**127 + 5),
    "json": '{"b":  1, "a": [2]}',
    "jsonb": '{"a": [2], "b": 1.50}',
    "oid": 2**32 - 1,
}


@pytest.fixture
def run(either):
    """Runs `async def scenario(connection)`."""

    async def connected(scenario):
        connection = await asyncpg.connect(either.url)
        try:
            await scenario(connection)
        finally:
            await connection.close()

    return lambda scenario: asyncio.run(connected(scenario))


def test_values_and_arrays_of_every_type(run):
    async def scenario(connection):
        columns = ", ".join(f"v{i} {ty}, a{i} {ty}[]" for i, ty in enumerate(VALUES))
        row = [cell for value in VALUES.values() for cell in (value, [value, None])]
        markers = ", ".join(f"${i + 1}" for i in range(len(row)))
        await connection.execute(f"CREATE TABLE t ({columns})")
        await connection.execute(f"INSERT INTO t VALUES ({markers})", *row)
        assert list(await connection.fetchrow("SELECT * FROM t")) == row

        assert await connection.fetchval("SELECT $1::int[]", [[1, 2], [3, 4]]) == [[1, 2], [3, 4]]
        assert await connection.fetchval("SELECT 2 = ANY($1)", [1, 2]) is True
        assert await connection.fetchval("SELECT (1, 'a'::text, NULL::date)") == (1, "a", None)

    run(scenario)


def test_prepared_statements_and_cursors(run):
    async def scenario(connection):
        await connection.execute("CREATE TABLE t (k int PRIMARY KEY, note varchar(9))")
        await connection.executemany("INSERT INTO t VALUES ($1, $2)", [(k, "n") for k in range(9)])
        query = await connection.prepare("SELECT k, note FROM t WHERE k >= $1 ORDER BY k LIMIT $2")
        assert [ty.name for ty in query.get_parameters()] == ["int4", "int8"]
        described = [(column.name, column.type.name) for column in query.get_attributes()]
        assert described == [("k", "int4"), ("note", "varchar")]
        assert await query.fetchval(4, 1) == 4

        async with connection.transaction():
            assert [row["k"] async for row in query.cursor(2, 5, prefetch=2)] == [2, 3, 4, 5, 6]
            cursor = await query.cursor(0, None)
            assert await cursor.forward(3) == 3
            assert (await cursor.fetchrow())["k"] == 3

    run(scenario)


def test_a_nested_transaction_fails_alone(run):
    async def scenario(connection):
        await connection.execute("CREATE TABLE t (k int PRIMARY KEY)")
        async with connection.transaction(isolation="repeatable_read"):
            await connection.execute("INSERT INTO t VALUES (1)")
            with pytest.raises(asyncpg.UniqueViolationError) as caught:
                async with connection.transaction():
                    await connection.execute("INSERT INTO t VALUES (2)")
                    await connection.execute("INSERT INTO t VALUES (1)")
        assert (caught.value.table_name, caught.value.constraint_name) == ("t", "t_pkey")
        assert await connection.fetchval("SELECT array_agg(k) FROM t") == [1]

    run(scenario)


def test_copy(run):
    async def scenario(connection):
        await connection.execute("CREATE TABLE t (k int, tags text[], price numeric(6, 2))")
        records = [(1, ["a", "b c"], Decimal("2.5")), (2, None, None)]
        assert await connection.copy_records_to_table("t", records=records) == "COPY 2"
        source = io.BytesIO(b"price,k\n7,3\n")
        await connection.copy_to_table(
            "t", source=source, columns=["price", "k"], format="csv", header=True
        )
        output = io.BytesIO()
        query = "SELECT * FROM t WHERE k <> $1 ORDER BY k"
        await connection.copy_from_query(query, 2, output=output, format="csv")
        assert output.getvalue() == b'1,"{a,""b c""}",2.50\n3,,7.00\n'

    run(scenario)


def test_a_pool_resets_a_connection_that_comes_back(either):
    async def scenario():
        async with asyncpg.create_pool(either.url, min_size=1, max_size=1) as pool:
            async with pool.acquire() as connection:
                backend = await connection.fetchval("SELECT pg_backend_pid()")
                await connection.execute("SET TIME ZONE 'Asia/Tokyo'")
                with pytest.raises(TimeoutError):
                    await connection.execute("SELECT pg_sleep(60)", timeout=0.1)
            row = await pool.fetchrow("SELECT pg_backend_pid(), current_setting('TimeZone')")
            assert tuple(row) == (backend, "UTC")

    asyncio.run(scenario())
