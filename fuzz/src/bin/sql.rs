//! Parses, binds and optimises any text. Constants are folded, so functions are run too.

#![no_main]

use frazil_fuzz::{SCHEMA, plan};

libfuzzer_sys::fuzz_target!(|sql: &str| {
    for statement in frazil_planner::parse(sql).unwrap_or_default() {
        drop(plan(&statement, &SCHEMA.0));
    }
});
