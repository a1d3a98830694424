//! Decodes the orders with Frazil's file source alone, to tell its share of the server's time.

use std::hint::black_box;
use std::time::Duration;

use clap::Parser;
use frazil_connectors::{Format, Options, Read, SourceSpec, open_source};
use frazil_types::{Column, Precision, SqlType};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Decodes files of JSON orders as a posix_fs source does, and prints the number of rows
#[derive(Parser)]
struct Args {
    /// An absolute path
    directory: String,
}

fn main() -> anyhow::Result<()> {
    let columns = [
        ("order_id", SqlType::Int8),
        ("customer_id", SqlType::Int8),
        ("product_id", SqlType::Int8),
        ("quantity", SqlType::Int4),
        ("unit_price", SqlType::Numeric(Some(Precision { digits: 10, scale: 2 }))),
        ("status", SqlType::Varchar(None)),
        ("created_at", SqlType::TimestampTz),
    ];
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (source, _) = open_source(&SourceSpec {
        created_at: 0,
        keeps_payloads: false,
        key: None,
        unread: Vec::new(),
        runtime: runtime.handle().clone(),
        name: "orders".into(),
        columns: columns.map(|(name, ty)| Column::new(name, ty)).to_vec(),
        options: Options::from([
            ("connector".into(), "posix_fs".into()),
            ("posix_fs.root".into(), Args::parse().directory),
        ]),
        format: Some(Format {
            format: "PLAIN".into(),
            encode: "JSON".into(),
            options: Options::new(),
            includes: Vec::new(),
        }),
    })?;

    let mut reader = source.replay(&source.start_offsets()?, &source.end_offsets()?)?;
    let mut rows = 0;
    while let Read::Batch(batch) = reader.read(Duration::ZERO)? {
        rows += black_box(batch).rows.len();
    }
    println!("{rows}");
    Ok(())
}
