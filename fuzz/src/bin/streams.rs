//! Reads any bytes as a message of Postgres's change log, as a statement of MySQL's, and as the lines of
//! a `COPY`.

#![no_main]
#![allow(dead_code, reason = "the modules are private to their crates, and are taken whole")]

#[path = "../../../connectors/src/capture/cell.rs"]
mod capture;
#[path = "../../../server/src/session/copy/lines.rs"]
mod lines;
#[path = "../../../connectors/src/postgres/pgoutput.rs"]
mod pgoutput;
#[path = "../../../connectors/src/mysql/statement.rs"]
mod statement;

use frazil_planner::copy::{Header, LineFormat, Quoting};
use frazil_types::{Encoding, Error, Result, SqlState};

fn bad_format(message: impl Into<String>) -> Error {
    Error::new(SqlState::BadCopyFileFormat, message)
}

/// The lines, when the input comes in pieces of this size.
fn copied(bytes: &[u8], quoting: Option<Quoting>, piece: usize) -> Result<Vec<&[u8]>> {
    let format = LineFormat {
        encoding: Encoding::Utf8,
        delimiter: b',',
        quoting,
        null: "\\N".into(),
        default: None,
        header: Header::Absent,
        forced: Vec::new(),
        skipping: None,
    };
    let (mut cutter, mut fields) = (lines::LineCutter::new(quoting), lines::Fields::default());
    let (mut all, mut start) = (Vec::new(), 0);
    for end in (0..bytes.len()).step_by(piece).chain([bytes.len()]) {
        while let Some((line, length)) = cutter.cut(&bytes[start..end], end == bytes.len())? {
            fields.split(&String::from_utf8_lossy(line), &format)?;
            all.push(line);
            start += length;
        }
    }
    Ok(all)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(pgoutput::parse(bytes));
    statement::effect(&String::from_utf8_lossy(bytes), "shop", "shop", "t");
    let escaped_by = |escape| Some(Quoting { quote: b'"', escape });
    for quoting in [None, escaped_by(b'"'), escaped_by(b'\\')] {
        assert_eq!(copied(bytes, quoting, 1), copied(bytes, quoting, usize::MAX));
    }
});
