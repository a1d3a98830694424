//! Decodes any bytes as JSON, which every other encoding of a message also passes through.

#![no_main]

// It is private to its crate, which would bring every connector's dependencies with it.
#[allow(dead_code, unused_imports)]
#[path = "../../../connectors/src/format/json/mod.rs"]
mod json;

use frazil_fuzz::SCHEMA;
use json::{EpochUnit, JsonDecoder};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for is_lenient in [false, true] {
        let mut decoder = JsonDecoder::new(&SCHEMA.1, EpochUnit::BySize, is_lenient);
        let lines = bytes.split(|byte| *byte == b'\n');
        let taken = lines.filter(|line| decoder.push(line).is_ok()).count();
        // A message that is refused must leave nothing behind.
        assert_eq!(decoder.finish().map(|batch| batch.len()), Ok(taken));
    }
});
