"""A user without rights is refused every kind of statement and route. Postgres judges grants."""

import itertools
import re

import psycopg
import pytest

from harness import HOST, Database, eventually, unique_name
from harness.database import refusal

DATAGEN = "WITH (connector = 'datagen', datagen.rows.per.second = 1)"
OBJECTS = f"""
    CREATE USER eve; CREATE ROLE team; CREATE ROLE spare;
    CREATE DATABASE other; CREATE SCHEMA private; CREATE TABLE private.t (n int);
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);
    CREATE TABLE log (at timestamptz);
    CREATE INDEX i ON t (n); CREATE SEQUENCE q; CREATE VIEW v AS TABLE t;
    CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1';
    REVOKE EXECUTE ON FUNCTION f FROM PUBLIC;
    CREATE FUNCTION peek() RETURNS int LANGUAGE sql AS 'SELECT n FROM t';
    CREATE SOURCE s (n int) {DATAGEN};
    CREATE MATERIALIZED VIEW m AS TABLE t; CREATE MATERIALIZED VIEW m2 AS TABLE t;
    CREATE SINK k FROM m WITH (connector = 'iceberg', table.name = 'lake', type = 'upsert');
    CREATE SUBSCRIPTION u FROM m WITH (retention = '1 hour');
    CREATE SECRET x WITH (backend = 'meta') AS 'hush';
    CREATE CONNECTION c WITH (type = 'iceberg', warehouse.path = '{{files}}',
    catalog.type = 'storage');
"""
KINDS = {
    "DATABASE": "other",
    "SCHEMA": "private",
    "TABLE": "t",
    "INDEX": "i",
    "SEQUENCE": "q",
    "VIEW": "v",
    "FUNCTION": "f",
    "SOURCE": "s",
    "MATERIALIZED VIEW": "m",
    "SINK": "k",
    "SUBSCRIPTION": "u",
    "SECRET": "x",
    "CONNECTION": "c",
}
ON_EACH_KIND = [
    "DROP {} {} CASCADE",
    "ALTER {} {} RENAME TO renamed",
    "ALTER {} {} OWNER TO team",
    "COMMENT ON {} {} IS 'mine'",
]
READS = """
    TABLE t; TABLE v; TABLE m; SELECT * FROM s LIMIT 1; TABLE private.t; SELECT count(*) FROM t;
    SELECT 1 WHERE EXISTS (TABLE t); WITH w AS (TABLE m) SELECT 1 FROM w;
    SELECT n FROM t WHERE id = 1;
    SELECT * FROM TUMBLE(log, at, INTERVAL '1 hour');
    SELECT f(); SELECT peek(); SELECT nextval('q'); SELECT setval('q', 5);
    SELECT nextval(name) FROM (VALUES ('q')) AS names (name);
    TABLE "k$snapshots"; TABLE "k$files";
    SELECT * FROM iceberg_scan('{warehouse}', 'public', 'lake');
    COPY t TO STDOUT; COPY (TABLE m) TO STDOUT; EXPLAIN TABLE t; EXPLAIN ANALYZE TABLE t;
    EXPLAIN MATERIALIZED VIEW m; EXPLAIN ANALYZE MATERIALIZED VIEW m; EXPLAIN SINK k;
    DECLARE rows CURSOR WITH HOLD FOR TABLE t; DECLARE changes SUBSCRIPTION CURSOR FOR u;
    VERIFY MATERIALIZED VIEW m; VERIFY SINK k; DESCRIBE t; SHOW COLUMNS FROM t;
    SHOW CREATE SOURCE s; SHOW CREATE SINK k; SHOW CREATE CONNECTION c
"""
WRITES = """
    INSERT INTO t VALUES (2, 2); UPDATE t SET n = 3; DELETE FROM t WHERE id = 2; COPY t FROM STDIN;
    WITH gone AS (DELETE FROM t RETURNING *) TABLE gone; TRUNCATE t;
    MERGE INTO t USING (VALUES (1)) AS o (id) ON t.id = o.id WHEN MATCHED THEN DELETE
"""
DEFINITIONS = f"""
    CREATE DATABASE new; CREATE SCHEMA new; CREATE TABLE new (n int); CREATE TABLE new AS SELECT 1;
    SELECT 1 AS n INTO new; CREATE TEMP TABLE new (LIKE t); CREATE TEMP TABLE new AS TABLE t;
    CREATE INDEX new ON t (id, n); CREATE SEQUENCE new; CREATE VIEW new AS SELECT 1;
    CREATE OR REPLACE VIEW v AS TABLE t; CREATE MATERIALIZED VIEW new AS SELECT 1;
    CREATE FUNCTION new() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE SOURCE new (n int) {DATAGEN};
    CREATE SINK new FROM m WITH (connector = 'blackhole'); CREATE SINK new INTO private.t FROM s;
    REPLACE SINK k FROM m WITH (connector = 'blackhole');
    CREATE SUBSCRIPTION new FROM m WITH (retention = '1 hour');
    CREATE SECRET new WITH (backend = 'meta') AS 'mine';
    CREATE CONNECTION new WITH (type = 'iceberg');
    ALTER TABLE t ADD COLUMN more int; ALTER TABLE t ALTER n SET DEFAULT 1;
    ALTER TABLE t SET SCHEMA private;
    COMMENT ON COLUMN t.n IS 'mine'; ALTER SEQUENCE q RESTART; ALTER SOURCE s ADD COLUMN more int;
    ALTER SOURCE s PAUSE; ALTER SOURCE s RESUME; ALTER SOURCE s SET SOURCE_RATE_LIMIT = 1;
    ALTER SINK k RESYNC; ALTER SINK k CONNECTOR WITH (commit_checkpoint_interval = 1);
    ALTER MATERIALIZED VIEW m SWAP WITH m2; ALTER MATERIALIZED VIEW m2 AS SELECT 1;
    REFRESH MATERIALIZED VIEW m; ALTER SECRET x WITH (backend = 'meta') AS 'mine';
    VACUUM k; VACUUM FULL k
"""
ADMINISTRATION = """
    CREATE ROLE new; ALTER ROLE team LOGIN; ALTER ROLE root PASSWORD 'mine';
    ALTER USER eve SUPERUSER;
    ALTER USER eve CREATEDB; ALTER ROLE spare RENAME TO renamed;
    ALTER ROLE team SET search_path = '';
    DROP ROLE spare; GRANT team TO eve; GRANT pg_read_server_files TO eve; REVOKE team FROM root;
    GRANT SELECT ON t TO eve; GRANT SELECT ON ALL TABLES IN SCHEMA public TO eve;
    GRANT USAGE ON SECRET x TO eve; REVOKE USAGE ON SCHEMA private FROM team;
    ALTER DEFAULT PRIVILEGES FOR ROLE root GRANT SELECT ON TABLES TO eve;
    REASSIGN OWNED BY team TO eve; DROP OWNED BY team; SET ROLE team;
    SET SESSION AUTHORIZATION team;
    SELECT set_config('role', 'team', false); ALTER SYSTEM SET background_ddl = on;
    KILL {pid}; SELECT pg_cancel_backend({pid}); SELECT pg_terminate_backend({pid})
"""


def sqlstate(connection, sql: str) -> str | None:
    try:
        connection.execute(sql, prepare=False)
    except psycopg.Error as error:
        return error.sqlstate or str(error)
    return None


@pytest.fixture
def eve(frazil, tmp_path):
    """A user with no rights, on a server with an object of every kind."""
    frazil.execute(OBJECTS.format(files=tmp_path))
    eventually(lambda: frazil.lake.catalog().table_exists("public.lake"))
    with frazil.as_user("eve") as user:
        yield user


def test_every_kind_of_statement_is_refused(frazil, eve):
    script = ";".join([READS, WRITES, DEFINITIONS, ADMINISTRATION])
    places = {"warehouse": frazil.data_dir / "warehouse"}
    script = script.format(pid=frazil.value("SELECT pg_backend_pid()"), **places)
    statements = [statement.strip() for statement in script.split(";")]
    statements += [form.format(*kind) for form in ON_EACH_KIND for kind in KINDS.items()]
    before = frazil.rows("TABLE pg_class"), frazil.rows("TABLE pg_roles"), frazil.rows("TABLE t")
    outcomes = {}
    for statement in statements:
        with eve.connect() as connection:
            outcomes[statement] = sqlstate(connection, statement)
    assert {sql: state for sql, state in outcomes.items() if state != "42501"} == {}
    after = frazil.rows("TABLE pg_class"), frazil.rows("TABLE pg_roles"), frazil.rows("TABLE t")
    assert after == before


def test_every_route_is_refused(frazil, eve):
    space, name = "/iceberg/v1/namespaces/public", {"namespace": ["public"], "name": "lake"}
    table = f"{space}/tables/lake"
    location = frazil.request("GET", table).json()["metadata-location"]
    commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
    routes = [
        ("GET", "/metrics", None),
        ("POST", "/sql", {"sql": "TABLE t"}),
        ("POST", "/iceberg/v1/namespaces", {"namespace": ["new"]}),
        ("DELETE", space, None),
        ("POST", f"{space}/properties", {"updates": {"a": "b"}}),
        ("POST", f"{space}/tables", {"name": "new", "schema": {"type": "struct", "fields": []}}),
        ("POST", f"{space}/register", {"name": "new", "metadata-location": location}),
        ("GET", table, None),
        ("HEAD", table, None),
        ("POST", table, commit),
        ("DELETE", table, None),
        ("POST", f"{table}/metrics", {}),
        (
            "POST",
            "/iceberg/v1/tables/rename",
            {"source": name, "destination": name | {"name": "x"}},
        ),
        (
            "POST",
            "/iceberg/v1/transactions/commit",
            {"table-changes": [commit | {"identifier": name}]},
        ),
    ]

    def status(method, path, body=None):
        return frazil.request(method, path, json=body, auth=("eve", "")).status_code

    assert [route for route in routes if status(*route) != 403] == []
    assert frazil.request("GET", f"{space}/tables", auth=("eve", "")).json()["identifiers"] == []

    frazil.execute("GRANT SELECT ON SINK k TO eve; GRANT pg_monitor TO eve")
    assert [status("GET", table), status("GET", "/metrics")] == [200, 200]
    assert status("POST", table, commit) == 403
    frazil.execute("REVOKE CONNECT ON DATABASE dev FROM PUBLIC")
    assert [status("GET", "/iceberg/v1/config"), status("POST", "/sql", {"sql": ""})] == [403, 403]
    with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
        eve.connect()


def test_listings_give_away_no_rows_and_no_options(frazil, eve):
    frazil.execute("CREATE MATERIALIZED VIEW ratio AS SELECT 4711 / (n - 1) FROM t")
    assert frazil.rows("TABLE frazil.view_errors")
    listings = "SELECT table_schema, table_name FROM information_schema.tables"
    for schema, name in frazil.rows(f"{listings} WHERE table_schema IN ('frazil', 'rw_catalog')"):
        rows = eve.rows(f"TABLE {schema}.{name}")
        assert rows == [] if schema == "frazil" else "warehouse.path" not in str(rows), name
    frazil.execute("ALTER ROLE team PASSWORD 'theirs'")
    assert "SCRAM" not in str([eve.rows(f"TABLE {name}") for name in ("pg_authid", "pg_shadow")])
    with frazil.connect() as other:
        other.execute("SELECT 'confidential'")
        assert "confidential" not in str(eve.rows("TABLE pg_stat_activity"))
        assert "confidential" not in str(eve.rows("SHOW PROCESSLIST"))
    frazil.execute("GRANT SELECT ON ratio TO eve")
    assert eve.rows("SELECT view FROM frazil.view_errors") == [("ratio",)]


def test_a_prepared_statement_keeps_no_right(frazil, eve):
    frazil.execute("GRANT SELECT ON t TO team; GRANT team TO eve")
    with eve.connect() as connection:
        query = "SELECT n FROM t WHERE id = %s"
        assert connection.execute(query, [1], prepare=True).fetchall() == [(1,)]
        frazil.execute("REVOKE team FROM eve")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute(query, [1], prepare=True)


def test_connectors_reach_the_server_only_by_a_privilege(new_frazil, tmp_path, topic):
    frazil = new_frazil("--expose-env", "TOPIC", env={"TOPIC": topic.name})
    frazil.execute("CREATE USER eve; GRANT CREATE ON SCHEMA public TO eve")
    files = f"connector = 'posix_fs', posix_fs.root = '{tmp_path}/empty'"
    lake = f"connector = 'iceberg', catalog.type = 'storage', warehouse.path = '{tmp_path}/lake'"
    (tmp_path / "empty").mkdir()
    needs = {
        f"SOURCE a (n int) WITH ({files}) FORMAT PLAIN ENCODE JSON": "pg_read_server_files",
        f"SINK b FROM own WITH ({lake}, database.name = 'd', table.name = 't', type = 'upsert')": (
            "pg_write_server_files"
        ),
        f"SOURCE c (n int) {topic.source_clause({'topic': '${TOPIC}'})}": (
            "pg_use_server_credentials"
        ),
    }
    with frazil.as_user("eve") as eve:
        eve.execute("CREATE TABLE own (n int PRIMARY KEY)")
        eve.execute(f"CREATE SOURCE plain (n int) {topic.source_clause()}")
        keyless = (
            f"s3.bucket_name = 'b', s3.region_name = 'r', s3.endpoint_url = '{frazil.http_url}'"
        )
        source = f"CREATE SOURCE d (n int) WITH (connector = 's3', {keyless})"
        assert "pg_use_server_credentials" in refusal(eve, f"{source} FORMAT PLAIN ENCODE JSON")
        change = "ALTER SOURCE plain CONNECTOR WITH (properties.ssl.ca.location = '/somewhere')"
        assert "pg_read_server_files" in refusal(eve, change)
        for definition, role in needs.items():
            assert re.match(f"(?s)42501.*{role}", refusal(eve, f"CREATE {definition}"))
            frazil.execute(f"GRANT {role} TO eve")
            eve.execute(f"CREATE {definition}")


def test_a_user_who_may_create_gets_no_further(frazil, eve, catalog_proxy):
    frazil.execute(f"""
        GRANT CREATE ON SCHEMA public TO eve; GRANT UPDATE, DELETE ON t TO eve;
        CREATE SCHEMA hers AUTHORIZATION eve; GRANT spare TO eve;
        CREATE CONNECTION rest
        WITH (type = 'iceberg', catalog.type = 'rest', catalog.uri = '{catalog_proxy.url}');
        GRANT USAGE ON CONNECTION rest TO eve; ALTER SINK k SET SCHEMA private
    """)
    eve.execute("CREATE TABLE own (id int PRIMARY KEY, n int)")
    lake = "connector = 'iceberg', database.name = 'public', table.name = 'lake'"
    url = f"jdbc:postgresql://{HOST}:{frazil.port}/dev?ssl.root\t.cert=/somewhere"
    attempts = [
        "CREATE MATERIALIZED VIEW new AS TABLE t",
        "CREATE SINK new FROM m WITH (connector = 'blackhole')",
        "CREATE SINK new INTO log AS SELECT NULL::timestamptz FROM own",
        "CREATE SUBSCRIPTION new FROM m WITH (retention = '1 hour')",
        f"CREATE SOURCE new WITH ({lake})",
        f"CREATE SINK new FROM own WITH ({lake})",
        f"CREATE SOURCE new WITH ({lake}, connection = rest, catalog.uri = '{frazil.lake.uri}')",
        f"CREATE SINK new FROM own WITH (connector = 'jdbc', jdbc.url = '{url}', table.name = 't')",
        "DELETE FROM t USING LATERAL (SELECT 1 WHERE t.n = 1) AS one",
        "UPDATE t SET n = 0 FROM LATERAL (SELECT 1 WHERE t.n = 1) AS one",
        "ALTER SCHEMA hers RENAME TO taken",
        "ALTER TABLE own OWNER TO spare",
    ]
    assert [sql for sql in attempts if not refusal(eve, sql).startswith("42501")] == []
    eve.execute("CREATE SECRET kind WITH (backend = 'meta') AS 'iceberg'")
    hidden = f"CREATE TABLE new (id int) WITH ({lake.replace('iceberg', '${kind}')})"
    assert "cannot be a secret" in refusal(eve, hidden)

    # The sink that has moved still writes the table that it wrote.
    frazil.restart()
    frazil.execute("INSERT INTO t VALUES (2, 2)")
    frazil.lake.await_rows("lake", [(1, 1), (2, 2)])


def test_a_table_cannot_be_given_the_files_of_another(frazil, eve):
    frazil.lake.await_rows("lake", [(1, 1)])
    frazil.execute("GRANT CREATE ON SCHEMA public TO eve")
    tables = "/iceberg/v1/namespaces/public/tables"
    theirs = frazil.request("GET", f"{tables}/lake").json()["metadata"]
    new = {"name": "own", "schema": theirs["schemas"][0]}
    assert frazil.request("POST", tables, json=new, auth=("eve", "")).ok
    update = {"action": "add-snapshot", "snapshot": theirs["snapshots"][0]}
    commit = {"requirements": [], "updates": [update]}
    reply = frazil.request("POST", f"{tables}/own", json=commit, auth=("eve", ""))
    assert reply.status_code == 400 and "overlaps" in reply.text


def test_a_catalog_that_points_at_the_server_s_files_is_not_followed(frazil, eve, catalog_proxy):
    eve_s = f"type = 'iceberg', catalog.type = 'rest', catalog.uri = '{catalog_proxy.url}'"
    frazil.execute("GRANT CREATE ON SCHEMA public TO eve")
    frazil.lake.await_rows("lake", [(1, 1)])
    eve.execute(f"CREATE CONNECTION rest WITH ({eve_s})")
    lake = "connector = 'iceberg', connection = rest, database.name = 'public', table.name = 'lake'"
    read = f"CREATE SOURCE new WITH ({lake}); TABLE new"
    assert "may not use the server's own files" in refusal(eve, read)
    frazil.execute("ALTER CONNECTION rest CONNECTOR WITH (catalog.token = 'renewed')")
    assert "may not use the server's own files" in refusal(eve, read)


def test_a_default_role_that_is_gone_locks_nobody_out(frazil):
    frazil.execute("CREATE ROLE team; ALTER ROLE root SET role = 'team'; DROP ROLE team")
    with frazil.connect() as connection:
        assert connection.execute("SELECT current_user").fetchone() == ("root",)


def test_a_secret_needs_usage_and_grants_outlast_a_restart(frazil, topic):
    frazil.execute(f"""
        CREATE USER eve; GRANT CREATE ON SCHEMA public TO eve;
        CREATE SECRET name WITH (backend = 'meta') AS '{topic.name}'
    """)
    create = f"CREATE SOURCE s (n int) {topic.source_clause({'topic': '${name}'})}"
    with frazil.as_user("eve") as eve:
        assert refusal(eve, create).startswith("42501")
    frazil.execute("GRANT USAGE ON SECRET name TO eve")
    frazil.restart()
    with frazil.as_user("eve") as eve:
        eve.execute(create)
    assert refusal(frazil, "DROP USER eve").startswith("2BP01")


SHARED = """
    CREATE SCHEMA s; CREATE TABLE s.t (n int); CREATE TABLE u (n int); CREATE SEQUENCE q;
    CREATE VIEW v AS TABLE s.t; CREATE MATERIALIZED VIEW m AS TABLE u
"""
GRANTABLE = {
    "SELECT": ["s.t", "u", "v", "m", "SEQUENCE q", "ALL TABLES IN SCHEMA s"],
    "INSERT": ["s.t", "u"],
    "UPDATE, DELETE": ["s.t", "u"],
    "USAGE": ["SCHEMA s", "SEQUENCE q"],
    "CREATE": ["SCHEMA s", "SCHEMA public"],
    "ALL": ["s.t", "u", "v", "SCHEMA s"],
}
ATTEMPTS = """
    TABLE s.t; TABLE u; TABLE v; TABLE m; INSERT INTO u VALUES (1); INSERT INTO s.t TABLE u;
    INSERT INTO u VALUES (1) RETURNING n; UPDATE u SET n = 1; UPDATE u SET n = n + 1; DELETE FROM u;
    DELETE FROM s.t WHERE n = 1; TRUNCATE s.t; SELECT nextval('q'); CREATE TABLE s.new (n int);
    CREATE VIEW new AS SELECT 1; DROP VIEW v; ALTER TABLE u RENAME TO new;
    COMMENT ON TABLE s.t IS ''
"""


def random_change(rng, roles: list[str]) -> str:
    privileges, objects = rng.choice(list(GRANTABLE.items()))
    what, (one, other) = f"{privileges} ON {rng.choice(objects)}", rng.sample(roles, 2)
    grantee = rng.choice([one, one, one, "PUBLIC"])
    return rng.choice(
        [
            *[f"GRANT {what} TO {grantee}"] * 4,
            *[f"REVOKE {what} FROM {grantee} CASCADE"] * 3,
            f"GRANT {one} TO {other}",
            f"REVOKE {one} FROM {other}",
        ]
    )


def test_random_grants_allow_what_they_allow_in_postgres(frazil, postgres, rng, pytestconfig):
    def outcomes(database: Database, change: str) -> dict:
        with database.connect() as connection:
            found = {"change": sqlstate(connection, change)}
            for role, attempt in itertools.product(roles, ATTEMPTS.split(";")):
                connection.execute(f"SET ROLE {role}; BEGIN")
                found[role, attempt.strip()] = sqlstate(connection, attempt)
                connection.execute("ROLLBACK")
            return found

    roles, seen = [unique_name("role") for _ in range(3)], set()
    for database in (frazil, postgres):
        database.execute(SHARED + "".join(f"; CREATE ROLE {role}" for role in roles))
    changes = [random_change(rng, roles) for _ in range(6 * pytestconfig.option.rounds)]
    for number, change in enumerate(changes):
        wanted = outcomes(postgres, change)
        assert outcomes(frazil, change) == wanted, changes[: number + 1]
        seen |= set(wanted.values())
    assert {None, "42501"} <= seen


def test_owners_grant_options_and_defaults(either):
    owner, middle, reader = (unique_name(name) for name in ("owner", "middle", "reader"))

    def run(role, sql):
        with either.connect() as connection:
            connection.execute(f"SET ROLE {role}")
            return sqlstate(connection, sql)

    either.execute(f"""
        CREATE ROLE {owner}; CREATE ROLE {middle}; CREATE ROLE {reader};
        CREATE TABLE t (n int); CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO {owner};
        GRANT CREATE ON SCHEMA public TO {owner}
    """)
    # A view reads with the rights of its owner.
    assert run(owner, f"GRANT SELECT ON v TO {middle} WITH GRANT OPTION") is None
    assert run(middle, "TABLE v") == "42501"
    either.execute(f"GRANT SELECT ON t TO {owner}")
    assert run(middle, f"GRANT SELECT ON v TO {reader}") is None
    assert [run(reader, "TABLE v"), run(reader, "TABLE t")] == [None, "42501"]
    assert run(owner, f"REVOKE SELECT ON v FROM {middle}") == "2BP01"
    assert run(owner, f"REVOKE SELECT ON v FROM {middle} CASCADE") is None
    assert either.value(f"SELECT has_table_privilege('{reader}', 'v', 'SELECT')") is False

    assert run(owner, f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}") is None
    assert run(owner, "CREATE TABLE later (id serial); INSERT INTO later DEFAULT VALUES") is None
    assert [run(reader, "TABLE later"), run(middle, "TABLE later")] == [None, "42501"]
    assert either.value("SELECT tableowner FROM pg_tables WHERE tablename = 'later'") == owner
    assert refusal(either, f"DROP ROLE {owner}").startswith("2BP01")
    either.execute(f"REASSIGN OWNED BY {owner} TO {middle}; DROP OWNED BY {owner}")
    either.execute(f"DROP ROLE {owner}")
    assert run(middle, "DROP TABLE later") is None
