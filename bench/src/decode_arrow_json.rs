//! The baseline: decodes the orders into Arrow with `arrow-json`, and does nothing else.
//!
//! It has the server's allocator, column types and size of read.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Decodes files of JSON orders with arrow-json, and prints the number of rows
#[derive(Parser)]
struct Args {
    directory: PathBuf,
    #[arg(long, default_value_t = 1024)]
    batch_rows: usize,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let columns = [
        ("order_id", DataType::Int64),
        ("customer_id", DataType::Int64),
        ("product_id", DataType::Int64),
        ("quantity", DataType::Int32),
        ("unit_price", DataType::Decimal128(10, 2)),
        ("status", DataType::Utf8),
        ("created_at", DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))),
    ];
    let schema =
        Arc::new(Schema::new(columns.map(|(name, ty)| Field::new(name, ty, true)).to_vec()));

    let mut rows = 0;
    for entry in fs::read_dir(&args.directory)? {
        let input = BufReader::with_capacity(256 << 10, File::open(entry?.path())?);
        let builder = ReaderBuilder::new(Arc::clone(&schema)).with_batch_size(args.batch_rows);
        for batch in builder.build(input)? {
            rows += black_box(batch?).num_rows();
        }
    }
    println!("{rows}");
    Ok(())
}
