//! Turns upstream rows into a mirror's columns.

use frazil_types::{
    BATCH_ROWS, Batch, ChangeBatch, Column, ColumnBuilder, Datum, Error, Result, SqlType, TimeZone,
    check_text,
};

use super::{Cell, Change, Mirror, Unchanged};

/// A batch of long rows ends once they took this many bytes.
const BATCH_BYTES: usize = 4 << 20;

pub struct Rows {
    fields: Vec<Field>,
    weights: Vec<i64>,
    unchanged: Vec<Unchanged>,
    bytes: usize,
    zone: TimeZone,
}

struct Field {
    column: Column,
    /// The upstream type, if the mirror declares another.
    cast_from: Option<SqlType>,
    values: ColumnBuilder,
}

impl Rows {
    pub fn new<'a>(mirror: &Mirror, upstream_types: impl Iterator<Item = &'a SqlType>) -> Self {
        let fields = mirror.columns.iter().zip(upstream_types).map(|(column, upstream)| Field {
            column: column.clone(),
            cast_from: Some(upstream.base()).filter(|ty| *ty != column.ty.base()),
            values: ColumnBuilder::new(&column.ty, 0),
        });
        let (weights, unchanged) = Default::default();
        Self { fields: fields.collect(), weights, unchanged, bytes: 0, zone: TimeZone::utc() }
    }

    /// `cell` gives the value of each of the mirror's columns. After an error the rows are useless.
    pub fn push<'a>(&mut self, weight: i64, cell: impl Fn(usize) -> Cell<'a>) -> Result<()> {
        for (at, field) in self.fields.iter_mut().enumerate() {
            let cell = cell(at);
            match cell {
                Cell::Null => {}
                Cell::Unchanged => self
                    .unchanged
                    .push(Unchanged { row: self.weights.len() as u32, column: at as u16 }),
                Cell::Text(bytes) | Cell::Binary(bytes) => self.bytes += bytes.len(),
            }
            field.push(cell, &self.zone).map_err(|error| field.misfit(&error))?;
        }
        self.weights.push(weight);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// `None` if there are none.
    pub fn take(&mut self) -> Option<Change> {
        let weights = Some(std::mem::take(&mut self.weights)).filter(|all| !all.is_empty())?;
        let columns = self.fields.iter_mut().map(|field| {
            let next = ColumnBuilder::new(&field.column.ty, weights.len());
            std::mem::replace(&mut field.values, next).finish()
        });
        let changes = ChangeBatch::new(Batch::new(columns.collect(), weights.len()), weights);
        self.bytes = 0;
        Some(Change::Rows { changes, unchanged: std::mem::take(&mut self.unchanged) })
    }
}

impl Field {
    #[inline]
    fn push(&mut self, cell: Cell, zone: &TimeZone) -> Result<()> {
        let (own, from) = (&self.column.ty, self.cast_from.as_ref());
        let value = match (cell, from) {
            (Cell::Null | Cell::Unchanged, _) => return self.values.push(&Datum::Null),
            (Cell::Binary(bytes), None) => return self.values.push_binary(bytes),
            (Cell::Binary(bytes), Some(from)) => Datum::from_binary(bytes, from)?,
            (Cell::Text(text), _) => Datum::parse(check_text(text)?, from.unwrap_or(own), zone)?,
        };
        match from {
            None => self.values.push(&value),
            Some(from) => self.values.push(&value.cast(from, own, false, zone)?),
        }
    }

    fn misfit(&self, error: &Error) -> Error {
        let Column { name, ty } = &self.column;
        let message = format!("an upstream value does not fit column \"{name}\" ({ty}): {error}");
        Error::new(error.state, message)
            .with_hint("Correct the value, or give the column another type.")
    }
}
