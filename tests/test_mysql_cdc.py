"""Tables that follow a MySQL database, through what its users report of other systems."""

import datetime as dt
import random
import time
from decimal import Decimal

import pymysql
import pytest

from harness import assert_same_rows, eventually, free_port
from harness.captures import PASSWORD, audit_through_kills, await_stop, status
from harness.database import refusal
from harness.mysql import run

STOCK = """
    CREATE TABLE stock (id int PRIMARY KEY, item varchar(20), price decimal(8,2));
    INSERT INTO stock WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s WHERE n < 50)
    SELECT n, concat('item ', n), n * 1.5 FROM s"""
CHANGES = """
    UPDATE stock SET price = price + 1 WHERE id % 3 = 0;
    UPDATE stock SET id = id + 100 WHERE id % 7 = 0;
    DELETE FROM stock WHERE id % 5 = 0;
    INSERT INTO stock VALUES (5, 'back again', NULL)"""


@pytest.mark.parametrize(
    "statements",
    [
        ["CREATE SOURCE shop {server}", "CREATE TABLE stock (*) FROM shop TABLE 'stock'"],
        ["CREATE TABLE stock (price decimal, id bigint PRIMARY KEY, item varchar) {table}"],
        ["CREATE SOURCE stock {table}"],
    ],
)
def test_each_spelling_loads_and_follows(frazil, mysql, statements):
    mysql.execute(STOCK)
    clauses = {
        "server": mysql.clause(server_id=7),
        "table": mysql.clause("stock", ssl_mode="required"),
    }
    for statement in statements:
        frazil.execute(statement.format(**clauses))
    rows = "SELECT id, item, price FROM stock"
    assert_same_rows(frazil.rows(rows), mysql.execute(rows))
    mysql.execute(CHANGES)
    mysql.await_equal(frazil, rows)
    mysql.execute("TRUNCATE stock; INSERT INTO stock VALUES (1, 'a', 1)")
    mysql.await_equal(frazil, rows)


UTC = dt.UTC
# A column's type, a literal, and what Frazil must make of that.
VALUES = [
    ("tinyint", "-128", -128),
    ("year", "0", 0),
    ("year", "2155", 2155),
    ("tinyint unsigned", "255", 255),
    ("smallint unsigned", "65535", 65535),
    ("mediumint", "-8388608", -8388608),
    ("mediumint unsigned", "16777215", 16777215),
    ("int unsigned", "4294967295", 4294967295),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("bigint unsigned", "18446744073709551615", Decimal(2**64 - 1)),
    ("float", "0.1", 0.1),
    ("double", "-1.7976931348623157e308", -1.7976931348623157e308),
    ("decimal(65,30)", "-123456789012345678901234567890.05",
     Decimal("-123456789012345678901234567890.05")),
    ("decimal(4,4)", "0.001", Decimal("0.001")),
    ("bit(1)", "1", True),
    ("bit(10)", "513", 513),
    ("bit(64)", "0xffffffffffffffff", Decimal(2**64 - 1)),
    ("date", "'0001-02-03'", dt.date(1, 2, 3)),
    ("date", "'0000-00-00'", None),
    ("date", "'2024-02-00'", None),
    ("datetime(3)", "'9999-12-31 23:59:59.125'", dt.datetime(9999, 12, 31, 23, 59, 59, 125000)),
    ("datetime", "'0000-00-00 00:00:00'", None),
    ("timestamp(2)", "'2024-06-01 10:00:00.05'", dt.datetime(2024, 6, 1, 10, 0, 0, 50000, UTC)),
    ("timestamp", "'1970-01-01 00:00:01'", dt.datetime(1970, 1, 1, 0, 0, 1, 0, UTC)),
    ("timestamp", "0", None),
    ("time(6)", "'23:59:58.000007'", dt.time(23, 59, 58, 7)),
    ("char(200)", "'Zoë 🧊  '", "Zoë 🧊"),
    ("varchar(9) CHARSET latin1", "'€ à'", "€ à"),
    ("text CHARSET gbk", "'冰晶'", "冰晶"),
    ("varchar(9) CHARSET utf16", "'é🧊'", "é🧊"),
    ("char(4) CHARSET ucs2", "'é'", "é"),
    ("tinytext CHARSET cp1251", "'лёд'", "лёд"),
    ("binary(4)", "0x00ff", b"\0\xff\0\0"),
    ("longblob", "''", b""),
    ("enum('a','it''s','b\\\\,c') CHARSET latin1", "3", "b\\,c"),
    ("enum('a','it''s')", "'it''s'", "it's"),
    ("enum('a')", "'none of them'", ""),
    ("set('a','b','c','d','e','f','g','h','ü')", "'ü,b'", "b,ü"),
    ("json", "JSON_OBJECT('d', 1.50, 'f', 1e20, 'l', JSON_ARRAY(NULL, 2e0, 'é'))",
     {"d": 1.5, "f": 1e20, "l": [None, 2, "é"]}),
]  # fmt: skip


def test_values_arrive_alike_by_load_and_by_stream(frazil, mysql):
    """With no key, a delete finds a loaded row only if the log gives the very same values."""
    columns = ", ".join(f"c{at} {ty} NULL" for at, (ty, _, _) in enumerate(VALUES))
    literals = ", ".join(literal for _, literal, _ in VALUES)
    mysql.execute(
        f"CREATE TABLE things (n int, {columns}); INSERT INTO things VALUES (1, {literals})"
    )
    mysql.mirror(frazil, "things")
    wanted = tuple(value for _, _, value in VALUES)
    assert frazil.rows("TABLE things")[0] == (1, *wanted)
    mysql.execute("UPDATE things SET n = 2; INSERT INTO things (n) VALUES (3)")
    mysql.await_equal(frazil, "SELECT n FROM things")
    updated, empty = frazil.rows("TABLE things ORDER BY n")
    assert updated == (2, *wanted)
    assert empty == (3, *[None] * len(VALUES))


def test_declared_types_and_unsigned_keys(frazil, mysql):
    mysql.execute("""
        CREATE TABLE t (ID bigint unsigned PRIMARY KEY, ok boolean, lasts time, doc json,
                        twice int AS (ok * 2));
        INSERT INTO t (id, ok, lasts)
        VALUES (9223372036854775808, true, '-838:59:59'), (1, 0, 0)""")
    columns = "(id numeric PRIMARY KEY, ok boolean, lasts interval, doc varchar, twice int)"
    frazil.execute(f"CREATE TABLE t {columns} {mysql.clause('t')}")
    mysql.execute("""
        UPDATE t SET id = 18446744073709551615, lasts = '100:00:00', doc = '[1]' WHERE id = 1""")
    mysql.await_equal(frazil, "SELECT id, ok, lasts, doc, twice FROM t")


def test_rows_written_just_before_an_alter(frazil, mysql):
    mysql.execute(STOCK)
    mysql.mirror(frazil, "stock")
    rows = "SELECT id, item, price FROM stock"
    for number, (alter, reloads) in enumerate(
        [
            ("ADD size int DEFAULT 7, ADD INDEX (item)", False),
            ("ADD first_of_all int FIRST", True),
            ("DROP item, ADD item varchar(20) DEFAULT 'anew'", True),
            ("MODIFY price decimal(8,1)", True),
        ]
    ):
        read = status(frazil, "stock", "rows_read")
        frazil.kill()
        insert = "INSERT INTO stock (id, item, price) VALUES ({}, 'new', 0.25)"
        mysql.execute(
            f"{insert.format(-number)}; ALTER TABLE stock {alter}; {insert.format(60 + number)}"
        )
        frazil.start()
        mysql.await_equal(frazil, rows)
        assert (status(frazil, "stock", "rows_read") > read + 2) == reloads


@pytest.mark.parametrize(
    "change",
    [
        "SET binlog_transaction_compression = ON; UPDATE stock SET price = 0",
        "SET binlog_format = STATEMENT; UPDATE stock SET price = 0",
        "XA START 'a'; DELETE FROM stock WHERE id > 9; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'",
        "XA START 'b'; DELETE FROM stock; XA END 'b'; XA PREPARE 'b'; XA ROLLBACK 'b'",
        "SET gtid_next = 'AUTOMATIC:job'; DELETE FROM stock WHERE id > 9",
        "CREATE TABLE fresh (PRIMARY KEY (id)) SELECT * FROM stock WHERE id < 5;"
        " RENAME TABLE stock TO stale, fresh TO stock",
    ],
)
def test_other_ways_to_change_a_table(frazil, mysql, change):
    mysql.execute(STOCK)
    mysql.mirror(frazil, "stock")
    mysql.execute(change)
    for item in ("'before a restart'", "'after it'"):
        mysql.execute(f"UPDATE stock SET item = {item} WHERE id = 1")
        mysql.await_equal(frazil, "SELECT * FROM stock")
        frazil.restart()


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("DELETE FROM stock WHERE id > 9; FLUSH BINARY LOGS; DO sleep(1.1); {purge}", "purged"),
        ("SET binlog_row_image = MINIMAL; UPDATE stock SET price = 0", "binlog_row_image"),
    ],
)
def test_what_cannot_be_followed_stops_the_table(frazil, mysql, harm, reason):
    mysql.execute(STOCK)
    mysql.mirror(frazil, "stock")
    before = frazil.rows("TABLE stock")
    frazil.kill()
    # A log is kept while the thread that sent it lives.
    senders = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog%'"
    eventually(lambda: not mysql.execute(senders))
    mysql.execute(harm.format(purge="PURGE BINARY LOGS BEFORE now()"))
    frazil.start()
    error = await_stop(frazil, "stock")
    assert reason in error and "RESYNC" in error
    assert frazil.rows("TABLE stock") == before
    frazil.execute("ALTER TABLE stock RESYNC")
    mysql.execute("DELETE FROM stock WHERE id = 1")
    mysql.await_equal(frazil, "SELECT * FROM stock")


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_kill_during_the_first_load_while_rows_change(new_frazil, mysql, key):
    rows = 30_000
    mysql.execute(f"""
        CREATE TABLE notes (id int {key}, body text); SET cte_max_recursion_depth = {rows};
        INSERT INTO notes
        WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s WHERE n < {rows})
        SELECT n, md5(n) FROM s""")
    frazil = new_frazil(start=False)
    mysql.mirror_through_a_kill(frazil, "notes", rows)
    mysql.await_equal(frazil, "SELECT * FROM notes")
    assert (status(frazil, "notes", "rows_read") < rows * 1.2) == bool(key)


def test_transfers_balance_through_kills_of_either_side(frazil, mysql, rng, pytestconfig):
    accounts = ", ".join(f"({n}, 0)" for n in range(100))
    mysql.execute(f"""
        CREATE TABLE accounts (id int PRIMARY KEY, balance bigint);
        CREATE TABLE history (delta int);
        INSERT INTO accounts VALUES {accounts}""")
    choices = random.Random(rng.random())

    def write():
        try:
            with mysql.connect() as connection:
                for _ in range(100):
                    account, delta = choices.randrange(100), choices.randint(-500, 500)
                    update = f"UPDATE accounts SET balance = balance + {delta} WHERE id = {account}"
                    run(
                        connection, f"BEGIN; {update}; INSERT INTO history VALUES ({delta}); COMMIT"
                    )
                    time.sleep(0.005)
        except pymysql.OperationalError:
            time.sleep(0.1)

    def set_up():
        mysql.mirror(frazil, "accounts", "history")
        frazil.execute("""
            CREATE MATERIALIZED VIEW books AS
            SELECT (SELECT sum(balance) FROM accounts) AS accounts,
                   (SELECT coalesce(sum(delta), 0) FROM history) AS history""")
        frazil.execute(f"CREATE SINK copy FROM accounts {frazil.lake.sink_clause('accounts')}")

    def restart_upstream():
        mysql.server.crash()
        mysql.server.start()

    audit_through_kills(frazil, pytestconfig.option.kills, rng, write, set_up, restart_upstream)
    for table in ("accounts", "history"):
        mysql.await_equal(frazil, f"SELECT * FROM {table}")
    frazil.lake.await_rows("accounts", mysql.execute("TABLE accounts"))
    eventually(lambda: status(frazil, "shop", "lag_bytes") == 0)


def test_create_says_what_is_wrong(frazil, mysql):
    mysql.execute(f"""
        {STOCK}; CREATE TABLE old (id int) ENGINE = MyISAM; CREATE TABLE odd (s text CHARSET swe7);
        CREATE TABLE parts (of_stock int,
            FOREIGN KEY (of_stock) REFERENCES stock (id) ON DELETE CASCADE)""")

    def refused(columns="(*)", table="stock", **options):
        message = refusal(frazil, f"CREATE TABLE t {columns} {mysql.clause(table, **options)}")
        assert PASSWORD not in message
        return message

    assert "could not connect" in refused(port=free_port())
    assert "Access denied" in refused(password="guess")
    assert "server itself" in refused(server_id=1)
    assert "42P01" in refused(table="stok")
    assert 'Did you mean "price"' in refused("(id int, prize numeric)")
    assert "Declare PRIMARY KEY (id)" in refused("(id int, item text PRIMARY KEY)")
    assert "ENGINE = InnoDB" in refused(table="old")
    assert "character set swe7" in refused(table="odd")
    assert "foreign key" in refused(table="parts")
    mysql.execute("SET GLOBAL binlog_row_image = MINIMAL")
    try:
        assert "binlog_row_image = FULL" in refused()
    finally:
        mysql.execute("SET GLOBAL binlog_row_image = FULL")
    mysql.execute(f"REVOKE LOCK TABLES ON {mysql.name}.* FROM {mysql.name}")
    assert "GRANT LOCK TABLES" in refused()
    mysql.execute(f"REVOKE REPLICATION SLAVE ON *.* FROM {mysql.name}")
    assert "GRANT REPLICATION SLAVE" in refused()
    assert frazil.rows("SHOW TABLES") == []
