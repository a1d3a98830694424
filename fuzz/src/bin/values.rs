//! Reads any bytes as the text and the binary form of every type. What is taken must print.

#![no_main]

use frazil_fuzz::SCHEMA;
use frazil_types::{Column, Datum, TimeZone};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, zone) = (String::from_utf8_lossy(bytes), TimeZone::utc());
    drop(TimeZone::parse(&text));
    for Column { ty, .. } in &SCHEMA.1 {
        for value in
            [Datum::parse(&text, ty, &zone), Datum::from_binary(bytes, ty)].into_iter().flatten()
        {
            value.write_text(ty, &zone, &mut Vec::new());
        }
    }
});
