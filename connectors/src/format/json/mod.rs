//! JSON objects into Arrow columns, with no tree in between and no allocation for a row
//! of plain values.
//!
//! One pass over a message checks all of its syntax and leaves, for each column, a token that
//! points at its value (`scanner`, `keys`). The tokens are then converted and appended (`column`,
//! `number`, `time`, `nested`). If one does not fit, the columns before it are cut back, so a bad message
//! leaves no trace.

mod column;
mod keys;
mod nested;
mod number;
mod scanner;
#[cfg(test)]
mod tests;
mod time;

use frazil_types::{Batch, Column, Result};

use column::ColumnWriter;
use keys::Keys;
use scanner::{Kind, Scanner, SyntaxError, Token};

pub(super) use time::EpochUnit;

/// The value that the current message has for a column.
#[derive(Clone, Copy)]
struct Cell {
    token: Token,
    /// Whether its key is spelled just as the column is.
    exact: bool,
}

const MISSING: Cell = Cell { token: Token::NULL, exact: false };

pub(super) struct JsonDecoder {
    keys: Keys,
    cells: Vec<Cell>,
    columns: Vec<ColumnWriter>,
    rows: usize,
    /// Whether a value that does not fit its column is NULL, rather than an error.
    lenient: bool,
    nesting: Vec<u8>,
    unescaped: String,
}

impl JsonDecoder {
    pub fn new(columns: &[Column], timestamptz_unit: EpochUnit, lenient: bool) -> Self {
        Self {
            keys: Keys::new(columns),
            cells: vec![MISSING; columns.len()],
            columns: columns.iter().map(|c| ColumnWriter::new(c, timestamptz_unit)).collect(),
            rows: 0,
            lenient,
            nesting: Vec::new(),
            unescaped: String::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    /// Appends the message's row, or changes nothing and says why.
    pub fn push(&mut self, message: &[u8]) -> Result<(), String> {
        let text = as_text(message)?;
        self.scan(text).map_err(|error| explain(text, error))?;
        self.append(text)
    }

    /// As [`Self::push`], but it reads only these columns, and needs a value for each.
    pub fn push_key(&mut self, message: &[u8], key: &[usize]) -> Result<(), String> {
        let text = as_text(message)?;
        self.scan(text).map_err(|error| explain(text, error))?;
        for (at, cell) in self.cells.iter_mut().enumerate() {
            if !key.contains(&at) {
                *cell = MISSING;
            } else if cell.token.kind == Kind::Null {
                return Err(format!("key column \"{}\" has no value", self.columns[at].name()));
            }
        }
        self.append(text)
    }

    pub fn finish(&mut self) -> Result<Batch> {
        let columns = self.columns.iter_mut().map(ColumnWriter::finish).collect::<Result<_>>()?;
        Ok(Batch::new(columns, std::mem::take(&mut self.rows)))
    }

    fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.rows = rows;
    }

    /// Fills `cells`. Of two keys for one column the later wins, unless only the first is exact.
    fn scan(&mut self, text: &str) -> Result<(), SyntaxError> {
        self.cells.fill(MISSING);
        let mut scanner = Scanner::new(text);
        let mut index = 0;
        while let Some(target) = self.keys.next(&mut scanner, index)? {
            let token = scanner.value(&mut self.nesting)?;
            if let Some(cell) = self.cells.get_mut(target.column)
                && (target.exact || !cell.exact)
            {
                *cell = Cell { token, exact: target.exact };
            }
            index += 1;
        }
        scanner.end()
    }

    fn append(&mut self, text: &str) -> Result<(), String> {
        for (column, Cell { token, .. }) in self.columns.iter_mut().zip(&self.cells) {
            if let Err(error) = column.push(token, text, &mut self.unescaped) {
                if self.lenient {
                    column.push_null();
                    continue;
                }
                let (name, value) = (column.name(), excerpt(token.source(text), 80));
                let cause = excerpt(&error.to_string(), 240);
                let reason = format!("column \"{name}\" cannot take the value {value}: {cause}");
                self.truncate(self.rows);
                return Err(reason);
            }
        }
        self.rows += 1;
        Ok(())
    }
}

/// Whether the bytes are a complete object, which no prefix of a longer message is.
pub(crate) fn is_whole_message(bytes: &[u8]) -> bool {
    JsonDecoder::new(&[], EpochUnit::BySize, false).push(bytes).is_ok()
}

fn as_text(message: &[u8]) -> Result<&str, String> {
    // The fast check does not say where the fault is.
    let text = simdutf8::basic::from_utf8(message).or_else(|_| std::str::from_utf8(message));
    text.map_err(|error| format!("invalid UTF-8 at byte {}", error.valid_up_to()))
}

#[cold]
fn explain(text: &str, SyntaxError { expected, position }: SyntaxError) -> String {
    match text.get(position..).filter(|rest| !rest.is_empty()) {
        Some(rest) => {
            let found = excerpt(rest, 20);
            format!("invalid JSON at byte {position}: expected {expected}, found {found}")
        }
        None if text.trim().is_empty() => "message is empty".to_owned(),
        None => format!("invalid JSON: expected {expected}, but the message ends"),
    }
}

/// The start of `text`, on one line and fit for a `text` column.
pub(super) fn excerpt(text: &str, limit: usize) -> String {
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        if count == limit {
            return shown + "...";
        } else if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
