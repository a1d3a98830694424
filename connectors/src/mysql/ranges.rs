//! Ranges of the integer that a table's key begins with.

use frazil_types::{BATCH_ROWS, Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::shape::Shape;
use super::{qualified, quoted, upstream_error};
use crate::capture::TableName;

/// From `start`, and below `end`. `None` is no bound.
#[derive(Clone, Copy)]
pub struct KeyRange<'a> {
    pub table: &'a TableName,
    /// Without one, the range is the whole table, in no order.
    pub column: Option<&'a str>,
    pub start: Option<i128>,
    pub end: Option<i128>,
}

impl KeyRange<'_> {
    pub fn select(&self, shape: &Shape) -> String {
        let values = Vec::from_iter(shape.fields.iter().map(|field| field.expression()));
        self.select_values(&values.join(", "))
    }

    /// Its first batch of rows, and the rest if there is any. Keys may lie far apart, so upstream
    /// counts them off.
    pub async fn split(self, conn: &mut Conn) -> Result<(Self, Option<Self>)> {
        let Some(column) = self.column else { return Ok((self, None)) };
        // Any number of rows may begin with `start`, and the rest must begin after them.
        let later = Self { start: self.start.map(|start| start.saturating_add(1)), ..self };
        let offset = BATCH_ROWS - usize::from(self.start.is_some());
        let select = format!("{} LIMIT 1 OFFSET {offset}", later.select_values(&quoted(column)));
        let found: Option<Row> = conn.query_first(select).await.map_err(upstream_error)?;
        let Some(cut) = found.and_then(|row| row.get_opt::<String, _>(0)) else {
            return Ok((self, None));
        };
        let cut = Some(cut.map_err(Error::internal)?.parse().map_err(Error::internal)?);
        Ok((Self { end: cut, ..self }, Some(Self { start: cut, ..self })))
    }

    fn select_values(&self, values: &str) -> String {
        let select = format!("SELECT {values} FROM {}", qualified(self.table));
        let Some(column) = self.column.map(quoted) else { return select };
        let from = self.start.map(|start| format!(" AND {column} >= {start}")).unwrap_or_default();
        let below = self.end.map(|end| format!(" AND {column} < {end}")).unwrap_or_default();
        format!("{select} WHERE TRUE{from}{below} ORDER BY {column}")
    }
}
