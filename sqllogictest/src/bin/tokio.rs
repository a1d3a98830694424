//! Prints what tokio-postgres learns from the server at a URL. See `tests/test_drivers.py`.
//!
//! This driver sends and reads binary values alone, and refuses a parameter or a column whose type
//! is not exactly the one that belongs to the Rust value. So it checks the inference of types.

use std::fmt::Debug;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, NoTls, Row};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("usage: frazil-tokio URL")?;
    let (mut client, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let table = "CREATE TABLE items (id int PRIMARY KEY, name varchar(20), tags text[])";
    client.batch_execute(table).await?;

    values(&client).await?;
    inferred_types(&client).await?;
    copy(&client).await?;
    transaction(&mut client).await?;
    println!("done");
    Ok(())
}

async fn values(client: &Client) -> Result<()> {
    let moment = SystemTime::UNIX_EPOCH + Duration::from_micros(1_234_567);
    round_trip(client, "boolean", true).await?;
    round_trip(client, "\"char\"", 97_i8).await?;
    round_trip(client, "smallint", i16::MIN).await?;
    round_trip(client, "bigint", i64::MAX).await?;
    round_trip(client, "oid", u32::MAX).await?;
    round_trip(client, "real", 0.1_f32).await?;
    round_trip(client, "name", "it's 🧊".to_owned()).await?;
    round_trip(client, "bytea", vec![0_u8, 255]).await?;
    round_trip(client, "timestamptz", moment).await?;
    round_trip(client, "integer", None::<i32>).await?;
    round_trip(client, "float8[]", vec![Some(1e-300), None]).await?;
    round_trip(client, "text[]", Vec::<String>::new()).await
}

async fn round_trip<T>(client: &Client, sql_type: &str, sent: T) -> Result<()>
where
    T: ToSql + FromSqlOwned + PartialEq + Debug + Sync,
{
    let row = client.query_one(&format!("SELECT $1::{sql_type}"), &[&sent]).await?;
    let received: T = row.try_get(0)?;
    ensure!(received == sent, "sent {sent:?} as {sql_type}, and received {received:?}");
    Ok(())
}

async fn inferred_types(client: &Client) -> Result<()> {
    for sql in [
        "INSERT INTO items VALUES ($1, $2, $3) RETURNING *",
        "INSERT INTO items VALUES ($1) ON CONFLICT (id) DO UPDATE SET name = $2",
        "UPDATE items SET tags = array_append(tags, $1) WHERE name LIKE $2",
        "SELECT id + $1, $2, coalesce($3, 1.5) FROM items WHERE id = ANY($4) LIMIT $5",
        "SELECT count(*), avg(id), array_agg(name) FROM items WHERE tags @> $1 AND id IN ($2, $3)",
        "SELECT now() - $1::interval > $2, date_trunc($3, now()), CASE WHEN $4 THEN $5 ELSE 1 END",
    ] {
        let statement = client.prepare(sql).await?;
        let columns = statement.columns().iter().map(|column| (column.name(), column.type_()));
        println!("{sql}: {:?} -> {:?}", statement.params(), columns.collect::<Vec<_>>());
    }
    Ok(())
}

async fn copy(client: &Client) -> Result<()> {
    let sink = client.copy_in("COPY items (id, tags) FROM STDIN BINARY").await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::INT4, Type::TEXT_ARRAY]));
    for id in 1..=5 {
        writer.as_mut().write(&[&id, &vec![id.to_string()]]).await?;
    }
    println!("copied {}", writer.finish().await?);

    // These two are sent together, before either is answered.
    let insert = client.prepare("INSERT INTO items (id) VALUES ($1)").await?;
    let (taken, new) = tokio::join!(client.execute(&insert, &[&5]), client.execute(&insert, &[&6]));
    println!("inserted {:?} {:?}", taken.map_err(|error| error.code().cloned()), new?);
    Ok(())
}

async fn transaction(client: &mut Client) -> Result<()> {
    let mut outer = client.transaction().await?;
    outer.query_typed("DELETE FROM items WHERE id = $1", &[(&2_i64, Type::INT8)]).await?;
    let inner = outer.transaction().await?;
    inner.execute("DELETE FROM items", &[]).await?;
    inner.rollback().await?;

    let portal = outer.bind("SELECT id, tags FROM items ORDER BY id", &[]).await?;
    let item = |row: &Row| (row.get::<_, i32>("id"), row.get::<_, Option<Vec<String>>>("tags"));
    for _ in 0..3 {
        let page = outer.query_portal(&portal, 2).await?;
        println!("page {:?}", page.iter().map(item).collect::<Vec<_>>());
    }
    Ok(outer.commit().await?)
}
