"""SQLAlchemy: writes through the ORM, and reflection."""

from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine import ObjectKind

SCHEMA = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.items (
        id serial PRIMARY KEY,
        name varchar(20) NOT NULL DEFAULT 'none',
        price numeric(8, 2) CONSTRAINT positive CHECK (price > 0),
        tags text[], extra jsonb, code uuid, grade char(2), added timestamptz DEFAULT now()
    );
    CREATE TABLE shop."Stock" (shelf int, item bigint, amount real, PRIMARY KEY (item, shelf));
    CREATE VIEW shop.cheap AS SELECT id, name FROM shop.items WHERE price < 5;
    CREATE MATERIALIZED VIEW shop.totals AS SELECT name, sum(price) FROM shop.items GROUP BY name;
    COMMENT ON TABLE shop.items IS 'What we sell';
    COMMENT ON COLUMN shop.items.price IS 'In euros';
"""


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(sa.String(20))
    price: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(8, 2), server_default="1")
    tags: orm.Mapped[list[str] | None] = orm.mapped_column(postgresql.ARRAY(sa.Text))
    extra: orm.Mapped[dict | None] = orm.mapped_column(postgresql.JSONB)


def engine_of(server):
    url = sa.make_url(server.url).set(drivername="postgresql+psycopg")
    return sa.create_engine(url, poolclass=sa.NullPool)


def test_the_orm_writes_and_reads(either):
    engine = engine_of(either)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        items = [Item(name=name, tags=[name, "all"], extra={"size": len(name)}) for name in "abc"]
        session.add_all(items)
        session.commit()
        assert [(item.id, item.price) for item in items] == [(1, 1), (2, 1), (3, 1)]

        items[0].price = Decimal("2.505")
        session.delete(items[1])
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.execute(sa.insert(Item).values(id=3, name="taken"))
        insert = postgresql.insert(Item).values(id=3, name="new")
        renamed = {"name": insert.excluded.name}
        session.execute(insert.on_conflict_do_update(index_elements=[Item.id], set_=renamed))
        session.commit()

        query = sa.select(Item.name, Item.price).order_by(Item.id)
        query = query.where(Item.tags.contains(["all"]), Item.extra["size"].as_integer() == 1)
        wanted = [("a", Decimal("2.51")), ("new", 1)]
        assert session.execute(query).all() == wanted
        assert session.execute(query.execution_options(yield_per=1)).all() == wanted
    Base.metadata.drop_all(engine)
    assert not sa.inspect(engine).has_table("items")


def reflected(server):
    server.execute(SCHEMA)
    inspector = sa.inspect(engine_of(server))
    everything = {"schema": "shop", "kind": ObjectKind.ANY}
    columns = {
        name: [{**column, "type": repr(column["type"])} for column in columns]
        for name, columns in inspector.get_multi_columns(**everything).items()
    }
    return {
        "default schema": inspector.default_schema_name,
        "has schema": "shop" in inspector.get_schema_names() and inspector.has_schema("shop"),
        "tables": sorted(inspector.get_table_names("shop")),
        "views": inspector.get_view_names("shop"),
        "materialized views": inspector.get_materialized_view_names("shop"),
        "sequences": inspector.get_sequence_names("shop"),
        "view reads items": "items" in inspector.get_view_definition("cheap", "shop"),
        "columns": columns,
        "primary keys": inspector.get_multi_pk_constraint("shop"),
        "foreign keys": inspector.get_multi_foreign_keys(**everything),
        "unique": inspector.get_multi_unique_constraints(**everything),
        "checks": inspector.get_multi_check_constraints(**everything),
        "indexes": inspector.get_multi_indexes(**everything),
        "comments": inspector.get_multi_table_comment(**everything),
    }


def test_reflection_finds_what_it_finds_in_postgres(frazil, postgres):
    theirs = reflected(postgres)
    assert len(theirs["columns"]) == 4
    assert reflected(frazil) == theirs


def test_a_reflected_materialized_view_can_be_queried(frazil):
    frazil.execute(SCHEMA)
    metadata = sa.MetaData(schema="shop")
    with engine_of(frazil).connect() as connection:
        metadata.reflect(connection, views=True)
        connection.execute(metadata.tables["shop.items"].insert(), [{"price": 2}, {"price": 3}])
        connection.commit()
        assert connection.execute(metadata.tables["shop.totals"].select()).all() == [("none", 5)]
