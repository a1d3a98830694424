//! Columns of arrays, structs and maps, from JSON arrays and objects.
//!
//! The parts of every row go end to end into columns of their own, and so are read by the same
//! rules as any other value. They are put together when the batch is finished.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use frazil_types::{
    ArrayValue, Batch, Column, ColumnBuilder, Datum, Dimension, Error, Result, SqlState, SqlType,
};

use super::JsonDecoder;
use super::column::{ColumnWriter, mismatch};
use super::scanner::{Scanner, SyntaxError};
use super::time::EpochUnit;

pub struct NestedWriter {
    ty: SqlType,
    /// An array's elements, a struct's fields, or a map's keys and values.
    parts: JsonDecoder,
    /// `None` for NULL.
    rows: Vec<Option<Row>>,
}

struct Row {
    /// Where the row's parts begin, and how many there are.
    start: usize,
    len: usize,
    dimensions: Vec<Dimension>,
}

impl NestedWriter {
    /// `None` if the type has no parts.
    pub fn new(ty: &SqlType, unit: EpochUnit) -> Option<Self> {
        let unnamed = |ty: &SqlType| Column::new("", ty.clone());
        let parts = match ty {
            SqlType::Array(element) => vec![unnamed(element)],
            SqlType::Struct(fields) => fields.to_vec(),
            SqlType::Map(types) => types.iter().map(unnamed).collect(),
            _ => return None,
        };
        Some(Self { ty: ty.clone(), parts: JsonDecoder::new(&parts, unit, false), rows: vec![] })
    }

    /// Appends a value whose syntax has been checked. A failure appends nothing.
    pub fn push(&mut self, json: &str) -> Result<()> {
        let start = self.parts.len();
        let mut scanner = Scanner::new(json);
        let read = match &self.ty {
            SqlType::Array(_) if scanner.eat_mark(b'[') => self.read_array(&mut scanner, 1),
            SqlType::Map(_) if scanner.eat_mark(b'{') => self.read_map(&mut scanner),
            SqlType::Struct(_) if json.starts_with('{') => {
                self.parts.push(json.as_bytes()).map(|()| Vec::new()).map_err(unfit)
            }
            ty => Err(mismatch(ty)),
        };
        let dimensions = read.inspect_err(|_| self.parts.truncate(start))?;
        self.rows.push(Some(Row { start, len: self.parts.len() - start, dimensions }));
        Ok(())
    }

    /// Reads what follows an opening bracket. An array within is one more dimension, unless the
    /// elements are JSON themselves.
    fn read_array(&mut self, scanner: &mut Scanner<'_>, depth: usize) -> Result<Vec<Dimension>> {
        if depth > ArrayValue::MAX_DIMENSIONS {
            return Err(unfit("it has too many dimensions"));
        }
        let nests = !matches!(self.ty.element(), Some(SqlType::Json | SqlType::Jsonb));
        let (mut len, mut inner) = (0, Vec::new());
        while !scanner.eat_mark(b']') {
            scanner.eat_mark(b',');
            let shape = if nests && scanner.eat_mark(b'[') {
                self.read_array(scanner, depth + 1)?
            } else {
                self.read_last_part(scanner, 0).map(|()| Vec::new())?
            };
            if len > 0 && shape != inner {
                return Err(unfit("the arrays within it differ in size"));
            }
            (len, inner) = (len + 1, shape);
        }
        inner.insert(0, Dimension { lower: 1, len });
        Ok(inner)
    }

    /// Reads what follows an opening brace.
    fn read_map(&mut self, scanner: &mut Scanner<'_>) -> Result<Vec<Dimension>> {
        while !scanner.eat_mark(b'}') {
            scanner.eat_mark(b',');
            let key = scanner.key().map_err(rescanned)?;
            self.parts.columns[0].push(&key, scanner.text(), &mut self.parts.unescaped)?;
            self.read_last_part(scanner, 1)?;
        }
        Ok(Vec::new())
    }

    fn read_last_part(&mut self, scanner: &mut Scanner<'_>, column: usize) -> Result<()> {
        let JsonDecoder { columns, rows, nesting, unescaped, .. } = &mut self.parts;
        let token = scanner.value(nesting).map_err(rescanned)?;
        columns[column].push(&token, scanner.text(), unescaped)?;
        *rows += 1;
        Ok(())
    }

    /// Cuts rows off, or adds NULLs.
    pub fn resize(&mut self, rows: usize) {
        if let Some(first_cut) = self.rows.iter().skip(rows).flatten().next() {
            self.parts.truncate(first_cut.start);
        }
        self.rows.resize_with(rows, || None);
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let parts = self.parts.finish()?;
        let mut column = ColumnBuilder::new(&self.ty, self.rows.len());
        for row in std::mem::take(&mut self.rows) {
            column.push(&row.map_or(Ok(Datum::Null), |row| self.assemble(row, &parts))?)?;
        }
        Ok(column.finish())
    }

    fn assemble(&self, Row { start, len, dimensions }: Row, parts: &Batch) -> Result<Datum> {
        let writers: &[ColumnWriter] = &self.parts.columns;
        let part = |column, row| Datum::from_array(parts.column(column), row, writers[column].ty());
        let all = |column| (start..start + len).map(move |row| part(column, row));
        Ok(match &self.ty {
            SqlType::Struct(_) => {
                Datum::Struct((0..writers.len()).map(|i| part(i, start)).collect::<Result<_>>()?)
            }
            SqlType::Map(types) => {
                let entries = all(0).zip(all(1)).map(|(key, value)| Ok((key?, value?)));
                Datum::Map(last_of_each_key(entries.collect::<Result<_>>()?, &types[0]))
            }
            _ if len == 0 => ArrayValue::default().into(),
            _ => ArrayValue { dimensions, elements: all(0).collect::<Result<_>>()? }.into(),
        })
    }
}

fn last_of_each_key(mut entries: Vec<(Datum, Datum)>, ty: &SqlType) -> Vec<(Datum, Datum)> {
    let mut seen = HashSet::new();
    entries.reverse();
    entries.retain(|(key, _)| {
        let mut sort_key = Vec::new();
        key.write_sort_key(ty, &mut sort_key);
        seen.insert(sort_key)
    });
    entries.reverse();
    entries
}

fn unfit(reason: impl Into<String>) -> Error {
    Error::new(SqlState::DatatypeMismatch, reason)
}

fn rescanned(error: SyntaxError) -> Error {
    Error::internal(format_args!("checked JSON lacks {}", error.expected))
}
