//! Reads ranges of a table's blocks over one connection.
//!
//! Values come in their binary form where Frazil knows it, which spares both sides most of the work.

use std::ops::Range;
use std::pin::pin;

use frazil_types::{Error, Result};
use futures::TryStreamExt;
use tokio::sync::mpsc;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::BinaryCopyOutStream;
use tokio_postgres::types::Type;

use super::shape::{Field, Shape};
use super::{qualified, quoted, upstream_error};
use crate::Mirror;
use crate::capture::{Cell, Copied, Rows};

pub struct Reader {
    client: Client,
    select: String,
    is_binary: Vec<bool>,
    rows: Rows,
    out: mpsc::Sender<Copied>,
}

impl Reader {
    pub fn new(client: Client, mirror: &Mirror, shape: &Shape, out: mpsc::Sender<Copied>) -> Self {
        let values = Vec::from_iter(shape.fields.iter().map(expression)).join(", ");
        let only = if shape.is_partitioned { "" } else { "ONLY" };
        let select = format!("SELECT {values} FROM {only} {}", qualified(&mirror.upstream));
        let is_binary = shape.fields.iter().map(|field| field.has_known_binary_form).collect();
        Self { client, select, is_binary, rows: Rows::new(mirror, shape.types()), out }
    }

    pub async fn run(mut self, ranges: impl Iterator<Item = Range<u32>>) {
        for range in ranges {
            let end = self.read(range).await.map(|()| None);
            if self.out.send(end).await.is_err() {
                return;
            }
        }
    }

    async fn read(&mut self, Range { start, end }: Range<u32>) -> Result<()> {
        let blocks = format!("ctid >= '({start},0)' AND ctid < '({end},0)'");
        let copy = format!("COPY ({} WHERE {blocks}) TO STDOUT (FORMAT binary)", self.select);
        let data = self.client.copy_out(&copy).await.map_err(upstream_error)?;
        // Said to be a bytea, any value comes as it was sent.
        let types = vec![Type::BYTEA; self.is_binary.len()];
        let mut rows = pin!(BinaryCopyOutStream::new(data, &types));
        while let Some(row) = rows.try_next().await.map_err(upstream_error)? {
            self.rows.push(1, |at| match row.get(at) {
                None => Cell::Null,
                Some(bytes) if self.is_binary[at] => Cell::Binary(bytes),
                Some(text) => Cell::Text(text),
            })?;
            if self.rows.is_full() {
                self.pass_on().await?;
            }
        }
        self.pass_on().await
    }

    async fn pass_on(&mut self) -> Result<()> {
        let Some(change) = self.rows.take() else { return Ok(()) };
        self.out.send(Ok(Some(change))).await.map_err(Error::internal)
    }
}

/// Any other value comes as the stream has it. A cast to text would write some types otherwise, and
/// `IS NULL` would take a row of NULLs for none.
fn expression(field: &Field) -> String {
    let name = quoted(&field.name);
    if field.has_known_binary_form {
        return name;
    }
    format!("CASE WHEN pg_catalog.num_nulls({name}) = 0 THEN pg_catalog.concat({name}) END")
}
