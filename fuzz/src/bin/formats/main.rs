//! Reads any bytes as CSV, as Avro and as Protobuf.

#![no_main]

// These are private to their crate, which would bring every connector's dependencies with it.
#[allow(dead_code, unused_imports)]
mod format;
#[allow(dead_code)]
#[path = "../../../../connectors/src/options.rs"]
mod options;

use options::OptionReader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [b'a', message @ ..] => format::read_avro(message),
    [b'p', message @ ..] => format::read_protobuf(message),
    text => format::read_csv(text),
});
