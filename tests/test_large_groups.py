"""One epoch brings a group, a partition or a watermark more than an operator takes at once."""

from itertools import pairwise

from harness import assert_same_rows

ROWS = 2_000
# An operator then sorts 2 MiB at a time.
LITTLE_MEMORY = ("--memory-limit", "32MiB", "--workers", "2")
# Two rows share each body, and the bodies sort as the ids do.
NOTES = f"""
    INSERT INTO notes
    SELECT n, lpad((n / 2)::text, 8, '0') || repeat('x', 1500)
    FROM generate_series(0, {ROWS - 1}) n"""
VIEWS = {
    "summary": """
        SELECT count(DISTINCT body), left(min(body), 8)::int AS least,
               left(mode() WITHIN GROUP (ORDER BY body DESC), 8)::int AS usual,
               left(percentile_disc(0.5) WITHIN GROUP (ORDER BY body), 8)::int AS median
        FROM notes""",
    "newest": """
        SELECT id FROM (
            SELECT id FROM notes ORDER BY body DESC FETCH FIRST 1 ROW WITH TIES) tied""",
    "rises": """
        SELECT count(*) FROM (SELECT body > lag(body) OVER (ORDER BY id) AS rises FROM notes) steps
        WHERE rises""",
}


def test_changes_to_one_key_go_through_disk(new_frazil):
    frazil, values = new_frazil(*LITTLE_MEMORY), ROWS // 2
    frazil.execute("CREATE TABLE notes (id integer PRIMARY KEY, body text)")
    for name, query in VIEWS.items():
        frazil.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")

    frazil.execute(NOTES)
    assert frazil.rows("SELECT * FROM summary") == [(values, 0, values - 1, values // 2 - 1)]
    assert frazil.rows("SELECT * FROM newest ORDER BY id") == [(ROWS - 2,), (ROWS - 1,)]
    assert frazil.rows("SELECT * FROM rises") == [(values - 1,)]

    frazil.execute(f"DELETE FROM notes WHERE id NOT BETWEEN {ROWS - 6} AND {ROWS - 2}")
    assert frazil.rows("SELECT * FROM summary") == [(3, values - 3, values - 2, values - 2)]
    assert frazil.rows("SELECT * FROM newest") == [(ROWS - 2,)]
    assert frazil.rows("SELECT * FROM rises") == [(2,)]


def test_one_session_is_given_a_page_at_a_time(new_frazil):
    frazil = new_frazil(*LITTLE_MEMORY)
    frazil.execute("""CREATE TABLE clicks (n integer, ts timestamp,
        WATERMARK FOR ts AS ts) APPEND ONLY""")
    frazil.execute("""CREATE MATERIALIZED VIEW visits AS
        SELECT first, last, total, count(*) FROM (
            SELECT first_value(n) OVER visit AS first, last_value(n) OVER visit AS last,
                   sum(n) OVER visit AS total, min(ts) OVER visit AS began
            FROM clicks WINDOW visit AS (ORDER BY ts SESSION WITH GAP INTERVAL '1 minute')) s
        GROUP BY began, first, last, total EMIT ON WINDOW CLOSE""")
    # Two long sessions, between two short ones. The last row closes them.
    edges = [0, 2, 10_000, 19_997, 20_000]
    gaps = " + ".join(f"(n >= {edge})::int" for edge in edges)
    frazil.execute(f"""INSERT INTO clicks
        SELECT n, to_timestamp(n + 3600 * ({gaps}))
        FROM generate_series(0, {edges[-1]}) n""")
    visits = [range(start, end) for start, end in pairwise(edges)]
    expected = [(ns[0], ns[-1], sum(ns), len(ns)) for ns in visits]
    assert frazil.rows("SELECT * FROM visits ORDER BY first") == expected


def test_one_watermark_closes_more_partitions_than_one_step_takes(new_frazil):
    frazil, keys = new_frazil("--workers", "1"), 5_000
    frazil.execute("""CREATE TABLE clicks (k integer, ts timestamp,
        WATERMARK FOR ts AS ts - INTERVAL '1 hour') APPEND ONLY""")
    frames = {
        "visits": "SESSION WITH GAP '90 s'",
        "bursts": "RANGE BETWEEN CURRENT ROW AND '2 hours' FOLLOWING",
    }
    for name, frame in frames.items():
        frazil.execute(f"""CREATE MATERIALIZED VIEW {name} AS
            SELECT count(*) OVER (PARTITION BY k ORDER BY ts {frame}) AS n FROM clicks
            EMIT ON WINDOW CLOSE""")
    frazil.execute(f"""INSERT INTO clicks SELECT k, to_timestamp(at)
        FROM generate_series(1, {keys}) k, unnest(ARRAY[0, 60, 600]) at""")
    frazil.execute("INSERT INTO clicks VALUES (0, to_timestamp(4500))")
    frazil.execute("INSERT INTO clicks VALUES (0, '2000-01-01')")
    counts = "SELECT n, count(*) FROM {} GROUP BY n ORDER BY n".format
    assert frazil.rows(counts("visits")) == [(1, keys + 1), (2, 2 * keys)]
    assert frazil.rows(counts("bursts")) == [(1, keys + 1), (2, keys), (3, keys)]


def test_distinct_values_are_counted_once_though_some_calls_forget_theirs(new_frazil):
    frazil, step = new_frazil(*LITTLE_MEMORY), 20_000
    frazil.execute("CREATE TABLE visits (a integer, b integer, c integer) APPEND ONLY")
    frazil.execute("""CREATE MATERIALIZED VIEW counts AS
        SELECT count(DISTINCT a) a, count(DISTINCT b) b, count(DISTINCT c) c FROM visits""")
    for end in range(step, 7 * step, step):
        frazil.execute(
            f"INSERT INTO visits SELECT n, n / 2, n / 4 FROM generate_series(1, {end}) n"
        )
        assert frazil.rows("SELECT * FROM counts") == [(end, end // 2 + 1, end // 4 + 1)]


def test_distinct_calls_share_their_values_whatever_their_filters(new_frazil, postgres, rng):
    filters = ["true", *(f"band % 9 = {it}" for it in range(8)), "band > 5", "NULL"]
    calls = [f"count(DISTINCT v) FILTER (WHERE {it}) AS c{at}" for at, it in enumerate(filters)]
    calls += ["sum(DISTINCT v) FILTER (WHERE band < 3)", "count(DISTINCT v::text || 'x') AS texts"]
    frazil = new_frazil(*LITTLE_MEMORY)
    query = f"SELECT k, {', '.join(calls)} FROM t GROUP BY k"
    postgres.execute("CREATE TABLE t (k int, v int, band int)")
    frazil.execute("CREATE TABLE t (k int, v int, band int) APPEND ONLY")
    frazil.execute(f"CREATE MATERIALIZED VIEW counts AS {query}")
    for rows in (50, 120_000, 50, 0, 500, 60_000):
        if not rows:
            frazil.restart()
        values, bands = rng.randrange(40_000, 90_000), rng.randrange(7, 20)
        row = f"n / 7 % 2, nullif(n % {values}, 3), nullif(n % {bands}, 1)"
        for database in (frazil, postgres):
            database.execute(f"INSERT INTO t SELECT {row} FROM generate_series(1, {rows}) n")
        assert_same_rows(frazil.rows("TABLE counts"), postgres.rows(query), f"after {rows} rows")
    # Twelve calls on one column take two sets, and the second column a third.
    values = postgres.value("SELECT count(DISTINCT (k, v)) FROM t WHERE v IS NOT NULL")
    assert 2 * values < frazil.value("SELECT entries FROM frazil.view_state") <= 3 * values + 2
