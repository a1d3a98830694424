//! Values on the wire, as text or in binary: parameters in, rows out.

use bytes::{BufMut, Bytes};
use frazil_types::{
    Batch, Column, Datum, Error, Result, SqlState, SqlType, TimeZone, check_text, write_binary,
    write_text,
};

use crate::session::{Format, Formats};

pub fn read_formats(codes: &[i16]) -> Result<Formats> {
    let formats = codes.iter().map(|code| match code {
        0 => Ok(Format::Text),
        1 => Ok(Format::Binary),
        _ => {
            let message = format!("unsupported format code: {code}");
            Err(Error::new(SqlState::InvalidParameterValue, message))
        }
    });
    formats.collect::<Result<_>>().map(Formats)
}

pub fn read_parameters(
    values: &[Option<Bytes>],
    types: &[SqlType],
    formats: &Formats,
    time_zone: &TimeZone,
) -> Result<Vec<Datum>> {
    let parameters = values.iter().zip(types).enumerate().map(|(index, (value, ty))| {
        match (value, formats.of(index)) {
            (None, _) => Ok(Datum::Null),
            (Some(bytes), Format::Text) => Datum::parse(check_text(bytes)?, ty, time_zone),
            (Some(bytes), Format::Binary) => Datum::from_binary(bytes, ty),
        }
    });
    parameters.collect()
}

/// Encodes the bodies of DataRow messages, in one buffer that it uses again.
pub struct RowEncoder<'a> {
    formats: &'a Formats,
    time_zone: TimeZone,
    body: Vec<u8>,
}

impl<'a> RowEncoder<'a> {
    pub fn new(formats: &'a Formats, time_zone: TimeZone) -> Self {
        Self { formats, time_zone, body: Vec::new() }
    }

    /// The number of cells (`i16`), then for each its length (`i32`, -1 for NULL) and its bytes.
    pub fn encode(&mut self, columns: &[Column], batch: &Batch, row: usize) -> Result<&[u8]> {
        let too_large = |_| Error::new(SqlState::ProgramLimitExceeded, "row is too large to send");
        let body = &mut self.body;
        body.clear();
        body.put_i16(i16::try_from(columns.len()).map_err(too_large)?);
        for (index, (array, column)) in batch.columns().iter().zip(columns).enumerate() {
            body.put_i32(-1);
            if array.is_null(row) {
                continue;
            }
            let start = body.len();
            match self.formats.of(index) {
                Format::Text => write_text(array, row, &column.ty, &self.time_zone, body)?,
                Format::Binary => write_binary(array, row, &column.ty, body)?,
            }
            let length = i32::try_from(body.len() - start).map_err(too_large)?;
            body[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(body)
    }
}
