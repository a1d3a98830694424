//! Runs `.slt` files over the wire, against Frazil or against real Postgres.
//!
//! Every statement and query of a file counts as one test, and a failure does not stop the file.
//! `client.rs` says how values and errors are written, and `database.rs` where a file runs.

mod client;
mod database;

use std::fs;
use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Parser};
use sqllogictest::{
    MakeConnection, Record, RecordOutput, Runner, default_column_validator, default_validator,
};
use tokio_postgres::Config;

use crate::client::Client;
use crate::database::Database;

/// Runs .slt files over the wire, against Frazil or against real Postgres.
#[derive(Parser)]
#[command(name = "frazil-slt", group(ArgGroup::new("target").required(true)))]
struct Args {
    /// Connect to this running server.
    #[arg(long, group = "target")]
    url: Option<Config>,
    /// Start this frazil binary afresh for each file.
    #[arg(long, group = "target")]
    server: Option<PathBuf>,
    /// The URL is real Postgres: make a database for each file, and set the label `postgres`.
    #[arg(long, conflicts_with = "server")]
    postgres: bool,
    /// Rewrite the files with the answers given, instead of checking them.
    #[arg(long = "override")]
    rewrite: bool,
    /// Files, or directories to search for .slt files.
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let mut files = Vec::new();
    for path in &args.paths {
        find_files(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
    }
    ensure!(!files.is_empty(), "found no .slt files");

    let mut total = Tally::default();
    for file in &files {
        let tally = run_file(&args, file).await.unwrap_or_else(|error| {
            println!("{error:#}");
            Tally { passed: 0, failed: 1 }
        });
        println!("{} {}", if tally.failed == 0 { "ok  " } else { "FAIL" }, file.display());
        total += tally;
    }
    println!("{} passed, {} failed", total.passed, total.failed);
    Ok(if total.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn find_files(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<Result<Vec<_>>>()?;
    entries.retain(|entry| entry.is_dir() || entry.extension().is_some_and(|end| end == "slt"));
    entries.sort();
    entries.iter().try_for_each(|entry| find_files(entry, files))
}

async fn run_file(args: &Args, file: &Path) -> Result<Tally> {
    let database = match (&args.server, &args.url) {
        (Some(binary), _) => Database::in_new_server(binary).await?,
        (None, url) => {
            let url = url.clone().context("give --url or --server")?;
            if args.postgres { Database::in_postgres(url).await? } else { Database::at(url) }
        }
    };
    let mut runner = Runner::new(|| Client::connect(database.config()));
    runner.add_label(if args.postgres { "postgres" } else { "frazil" });
    runner.with_normalizer(String::clone);

    let tally = match args.rewrite {
        true => rewrite(&mut runner, file).await,
        false => check(&mut runner, file).await,
    };
    drop(runner);
    if !matches!(tally, Ok(Tally { failed: 0, .. })) {
        print!("{}", database.log());
    }
    database.close().await?;
    tally
}

async fn check(
    runner: &mut Runner<Client, impl MakeConnection<Conn = Client>>,
    file: &Path,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let records = sqllogictest::parse_file(file)?;
    for record in records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })) {
        match runner.run_async(record).await {
            Ok(RecordOutput::Nothing) => {}
            Ok(_) => tally.passed += 1,
            Err(error) => {
                println!("{}", error.display(false));
                tally.failed += 1;
            }
        }
    }
    Ok(tally)
}

async fn rewrite(
    runner: &mut Runner<Client, impl MakeConnection<Conn = Client>>,
    file: &Path,
) -> Result<Tally> {
    runner
        .update_test_file(file, " ", default_validator, String::clone, default_column_validator)
        .await
        .map_err(|error| anyhow!("{error}"))?;
    Ok(Tally::default())
}
