"""pandas, through SQLAlchemy."""

import pandas as pd
import pytest
import sqlalchemy as sa

FRAME = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "Unit price": [1.5, None, 1e300],
        "name": ["it's", None, "🧊"],
        "sold": [True, False, True],
        "at": pd.to_datetime(["2026-03-29 02:30:00.000001", None, "1969-12-31 00:00:00.000000"]),
    }
).assign(at_utc=lambda frame: frame["at"].dt.tz_localize("UTC"))


@pytest.fixture
def engine(either):
    url = sa.make_url(either.url).set(drivername="postgresql+psycopg")
    return sa.create_engine(url, poolclass=sa.NullPool)


def test_a_frame_comes_back_as_it_was_written(engine):
    FRAME.to_sql("t", engine, index=False)
    for source in ("t", "SELECT * FROM t"):
        read = pd.read_sql(source, engine).sort_values("id", ignore_index=True)
        pd.testing.assert_frame_equal(read, FRAME)


def test_replacing_appending_and_reading_in_chunks(engine):
    FRAME[["name"]].to_sql("t", engine, index=False)
    FRAME.to_sql("t", engine, index=False, if_exists="replace")
    FRAME.to_sql("t", engine, index=False, if_exists="append", method="multi")
    query = sa.text("SELECT id, count(*) FROM t WHERE id >= :least GROUP BY id ORDER BY id")
    chunks = pd.read_sql(query, engine, params={"least": 1}, chunksize=2)
    assert [chunk.values.tolist() for chunk in chunks] == [[[1, 2], [2, 2]], [[3, 2]]]
