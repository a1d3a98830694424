//! What SQL cannot reach: the bytes of stored forms, and seeded properties. Answers that Postgres
//! can judge are in `sqllogictest/suites/postgres/types`.

mod casts;
mod nested;
mod properties;
mod stored_forms;

use crate::Numeric;

fn numeric(text: &str) -> Numeric {
    Numeric::parse(text).unwrap()
}

/// The bytes that `write` appends to a buffer.
fn bytes(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
