//! Writes orders as JSON lines: the same bytes for the same arguments.
//!
//! Event time rises through one day, from file to file, and an order is up to a minute late. Every
//! product is equally likely, which leaves a view no hot keys to profit from.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Parser;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const ROWS_PER_FILE: u64 = 500_000;
const CUSTOMERS: u32 = 1_000_000;
const PRODUCTS: u32 = 10_000;
const STATUSES: [&str; 5] = ["pending", "paid", "shipped", "delivered", "cancelled"];
const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;
const MAX_DELAY_MILLIS: u64 = 60 * 1000;

/// Writes seeded JSON orders into files
#[derive(Parser)]
struct Args {
    directory: PathBuf,
    #[arg(long, default_value_t = 10_000_000)]
    rows: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let rows = u64::from(args.rows);
    let mut rng = StdRng::seed_from_u64(args.seed);
    fs::create_dir_all(&args.directory)?;
    for part in 0..rows.div_ceil(ROWS_PER_FILE) {
        let file = File::create(args.directory.join(format!("orders-{part:05}.jsonl")))?;
        let mut out = BufWriter::with_capacity(1 << 20, file);
        for id in part * ROWS_PER_FILE..rows.min((part + 1) * ROWS_PER_FILE) {
            write_order(&mut out, &mut rng, id, id * DAY_MILLIS / rows)?;
        }
        out.flush()?;
    }
    Ok(())
}

fn write_order(out: &mut impl Write, rng: &mut StdRng, id: u64, arrival: u64) -> io::Result<()> {
    let cents: u32 = rng.random_range(100..50_000);
    let millis = arrival.saturating_sub(rng.random_range(0..MAX_DELAY_MILLIS));
    let seconds = millis / 1000;
    writeln!(
        out,
        concat!(
            r#"{{"order_id":{},"customer_id":{},"product_id":{},"quantity":{},"#,
            r#""unit_price":{}.{:02},"status":"{}","#,
            r#""created_at":"2025-01-15T{:02}:{:02}:{:02}.{:03}Z"}}"#,
        ),
        id,
        rng.random_range(1..=CUSTOMERS),
        rng.random_range(1..=PRODUCTS),
        rng.random_range(1..=10),
        cents / 100,
        cents % 100,
        STATUSES[rng.random_range(0..STATUSES.len())],
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        millis % 1000,
    )
}
