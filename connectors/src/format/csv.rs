//! CSV. An empty field is NULL unless it is quoted. Fields go to columns by the names in a file's
//! header, or without one by their order.

use csv_core::{ReadFieldResult, ReadRecordResult, Reader, ReaderBuilder};
use frazil_types::{Column, Datum, Json, Result, SqlType, TimeZone};

use super::json::excerpt;
use super::json_writer::{separate, write_key, write_value};
use super::{Carrier, Fault};
use crate::OptionReader;
use crate::options::{invalid, invalid_value};

#[derive(Clone)]
pub(crate) struct Csv {
    /// Those that a header may have. It is one, if the options give it.
    delimiters: Vec<u8>,
    pub has_header: bool,
    /// Whether the header has a space after each delimiter. Its rows are then taken to have it too.
    is_padded: bool,
    columns: Vec<Column>,
    /// The column that each field goes to.
    places: Vec<Option<usize>>,
    fields: Fields,
}

/// Splits a record.
struct Fields {
    delimiter: u8,
    reader: Box<Reader>,
    bytes: Vec<u8>,
    /// Where each ends in `bytes`, and whether it is NULL.
    ends: Vec<(usize, bool)>,
}

/// Tells where records end, since a quoted field may have line breaks.
pub(crate) struct Records {
    reader: Box<Reader>,
    is_open: bool,
}

impl Csv {
    pub(super) fn new(options: &mut OptionReader, carrier: Carrier) -> Result<Self> {
        let delimiters = match options.take("delimiter").as_deref() {
            None => b",;\t|".to_vec(),
            Some("\\t") => vec![b'\t'],
            Some(one) if one.len() == 1 && !one.contains(['"', '\n', '\r']) => one.into(),
            Some(other) => {
                return Err(
                    invalid_value("delimiter", other).with_hint("Give one ASCII character.")
                );
            }
        };
        let has_header = match (options.take_bool("without_header")?, carrier) {
            (Some(false), Carrier::Topic(_)) => {
                return Err(invalid("a Kafka message has no header: set without_header = 'true'"));
            }
            (without, Carrier::Files) => without != Some(true),
            (_, Carrier::Topic(_)) => false,
        };
        let ((columns, places), fields) = (Default::default(), Fields::new(delimiters[0]));
        Ok(Self { delimiters, has_header, is_padded: false, columns, places, fields })
    }

    pub(super) fn set_columns(&mut self, columns: &[Column]) {
        (self.columns, self.places) = (columns.to_vec(), (0..columns.len()).map(Some).collect());
    }

    pub fn records(&self) -> Records {
        Records { reader: reader(self.fields.delimiter), is_open: false }
    }

    /// Whether it has nothing but separators, as a spreadsheet saves an empty row.
    pub fn is_blank(&self, record: &[u8]) -> bool {
        record.iter().all(|byte| *byte == self.fields.delimiter || byte.is_ascii_whitespace())
    }

    /// Takes as the header the one of a file's first records that names the most columns. Gives its
    /// place among them, and the columns that it lacks.
    pub fn choose_header(&mut self, records: &[Vec<u8>]) -> Result<(usize, Vec<&str>), String> {
        let named = |places: &[Option<usize>]| places.iter().flatten().count();
        let mut candidates = Vec::new();
        for delimiter in self.delimiters.clone() {
            self.fields = Fields::new(delimiter);
            let places = records.iter().map(|record| self.places_in(record));
            candidates.extend(places.enumerate().map(|(at, places)| (delimiter, at, places)));
        }
        let best = candidates.into_iter().rev().max_by_key(|(.., places)| named(places));
        let best = best.filter(|(.., places)| named(places) > 0);
        self.fields = Fields::new(best.as_ref().map_or(self.delimiters[0], |best| best.0));
        let Some((delimiter, at, places)) = best else {
            let first = records.first().map_or(&[][..], Vec::as_slice);
            self.fields.split(first)?;
            return Err(format!(
                "no header names a column; the file begins with \"{}\": check delimiter, which \
                 is {:?}, and without_header",
                excerpt(&String::from_utf8_lossy(first), 80),
                char::from(self.fields.delimiter),
            ));
        };
        let mut later = records[at].split(|byte| *byte == delimiter).skip(1);
        self.is_padded = places.len() > 1 && later.all(|name| name.starts_with(b" "));
        self.places = places;
        let mut lacking = Vec::new();
        for (column, Column { name, .. }) in self.columns.iter().enumerate() {
            match self.places.iter().filter(|place| **place == Some(column)).count() {
                0 => lacking.push(name.as_str()),
                1 => {}
                _ => return Err(format!("the header names column \"{name}\" more than once")),
            }
        }
        Ok((at, lacking))
    }

    fn places_in(&mut self, header: &[u8]) -> Vec<Option<usize>> {
        let plain = |name: &str| name.trim().trim_matches('"').to_lowercase().replace(' ', "_");
        let names = || self.columns.iter().map(|column| column.name.as_str());
        let place = |field: Option<&str>| {
            let exact = names().position(|name| Some(name) == field);
            exact.or_else(|| names().position(|name| Some(plain(name)) == field.map(plain)))
        };
        self.fields
            .split(header)
            .map(|all| all.into_iter().map(place).collect())
            .unwrap_or_default()
    }

    pub(super) fn write_json(&mut self, record: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let delimiter = self.fields.delimiter;
        let unpadded = self.is_padded.then(|| without_padding(record, delimiter));
        let (fields, wanted) =
            (self.fields.split(unpadded.as_deref().unwrap_or(record))?, self.places.len());
        if fields.get(wanted..).is_none_or(|extra| extra.iter().any(Option::is_some)) {
            let (found, delimiter) = (fields.len(), char::from(delimiter));
            return Err(
                format!("expected {wanted} fields between {delimiter:?}, found {found}").into()
            );
        }
        out.push(b'{');
        for (place, field) in self.places.iter().zip(fields) {
            let (Some(Column { name, ty }), Some(text)) =
                (place.map(|at| &self.columns[at]), field)
            else {
                continue;
            };
            separate(out);
            write_key(name, out);
            write_field(text, ty, out).map_err(|error| {
                let (text, cause) = (excerpt(text, 80), excerpt(&error.to_string(), 240));
                format!("column \"{name}\" cannot take the value \"{text}\": {cause}")
            })?;
        }
        out.push(b'}');
        Ok(())
    }
}

fn without_padding(record: &[u8], delimiter: u8) -> Vec<u8> {
    let (mut is_quoted, mut follows_delimiter) = (false, false);
    let is_kept = |byte: &u8| {
        is_quoted ^= *byte == b'"';
        !std::mem::replace(&mut follows_delimiter, *byte == delimiter && !is_quoted)
            || *byte != b' '
    };
    record.iter().copied().filter(is_kept).collect()
}

/// A value that has parts may be JSON, or in Postgres's form.
fn write_field(text: &str, ty: &SqlType, out: &mut Vec<u8>) -> Result<()> {
    use SqlType::{Array, Bytea, Char, Jsonb, Map, Struct, Text, Varchar};
    match ty {
        Text | Varchar(_) | Char(_) | Bytea => Json::write_string(text, out),
        _ if text.trim().is_empty() => out.extend_from_slice(b"null"),
        SqlType::Json | Jsonb => Json::validate(text).map(|()| out.extend(text.bytes()))?,
        Array(_) | Struct(_) | Map(_) if text != "{}" && Json::validate(text).is_ok() => {
            out.extend(text.bytes())
        }
        Array(_) | Struct(_) | Map(_) => {
            write_value(&Datum::parse(text, ty, &TimeZone::utc())?, ty, out)
        }
        _ => Json::write_string(text.trim(), out),
    }
    Ok(())
}

fn reader(delimiter: u8) -> Box<Reader> {
    Box::new(ReaderBuilder::new().delimiter(delimiter).build())
}

impl Fields {
    fn new(delimiter: u8) -> Self {
        Self { delimiter, reader: reader(delimiter), bytes: Vec::new(), ends: Vec::new() }
    }

    fn split(&mut self, record: &[u8]) -> Result<Vec<Option<&str>>, String> {
        let record = str::from_utf8(record)
            .map_err(|error| format!("invalid UTF-8 at byte {}", error.valid_up_to()))?;
        self.reader.reset();
        self.bytes.resize(record.len() + 1, 0);
        self.ends.clear();
        let (mut input, mut end, mut is_quoted) = (record.as_bytes(), 0, false);
        loop {
            let is_past = input.is_empty();
            let next = if is_past { b"\n" } else { input };
            let (result, read, written) = self.reader.read_field(next, &mut self.bytes[end..]);
            is_quoted |= next[..read].contains(&b'"');
            (input, end) = (input.get(read..).unwrap_or_default(), end + written);
            match result {
                ReadFieldResult::Field { record_end } => {
                    let start = self.ends.last().map_or(0, |(end, _)| *end);
                    self.ends.push((end, start == end && !is_quoted));
                    is_quoted = false;
                    if record_end {
                        break;
                    }
                }
                _ if !is_past => {}
                _ if record.trim().is_empty() => return Err("message is empty".into()),
                _ => return Err("a quoted field is not closed".into()),
            }
        }
        if !input.trim_ascii().is_empty() {
            return Err("there are several records: each needs a message, or a line feed".into());
        }
        let (text, mut start) = (str::from_utf8(&self.bytes[..end]).unwrap_or_default(), 0);
        let field = |&(end, is_null): &(usize, bool)| {
            text.get(std::mem::replace(&mut start, end)..end).filter(|_| !is_null)
        };
        Ok(self.ends.iter().map(field).collect())
    }
}

/// A clone of `csv_core`'s reader lacks part of its tables.
impl Clone for Fields {
    fn clone(&self) -> Self {
        Self::new(self.delimiter)
    }
}

impl Records {
    /// Whether the record goes on after this line, which has its ending.
    pub fn goes_on_after(&mut self, mut line: &[u8]) -> bool {
        if !line.contains(&b'"') {
            return self.is_open;
        }
        let (mut bytes, mut ends) = ([0; 1024], [0; 64]);
        while !line.is_empty() {
            let (result, read, ..) = self.reader.read_record(line, &mut bytes, &mut ends);
            line = &line[read..];
            // The line feed after a carriage return begins nothing.
            if result == ReadRecordResult::Record && line.trim_ascii().is_empty() {
                self.is_open = false;
                break;
            }
            self.is_open = true;
        }
        self.is_open
    }

    /// The next line begins a record.
    pub fn reset(&mut self) {
        self.reader.reset();
        self.is_open = false;
    }
}
