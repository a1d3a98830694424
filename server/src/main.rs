//! The `frazil` binary.

use std::ffi::{c_int, c_long};
use std::io::IsTerminal;

use bytesize::ByteSize;
use frazil_server::cli::{Cli, Command, LogFormat};
use frazil_server::{STACK_BYTES, backup, demo, serve};
use tracing_subscriber::EnvFilter;

/// Batches are made on one thread and freed on another, which glibc's allocator does badly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// From this limit on, some memory is traded for speed.
const AMPLE_MEMORY: ByteSize = ByteSize::gib(4);

/// mimalloc keeps freed pages for a second, and in a large epoch they outweigh the live ones. But to
/// return them costs page faults in the next, so the time follows the room that the limit leaves.
#[expect(unsafe_code, reason = "the crate has no wrappers for these")]
fn pace_return_of_freed_memory(limit: ByteSize) {
    /// `mi_option_purge_delay` in `mimalloc.h`, which takes milliseconds.
    const PURGE_DELAY: c_int = 15;
    unsafe extern "C" {
        safe fn mi_option_set(option: c_int, value: c_long);
        safe fn mi_collect(force: bool);
    }
    if limit <= ByteSize::gib(1) {
        mi_option_set(PURGE_DELAY, 10);
        // A return is already due in a second, and no other would come before that.
        mi_collect(true);
    } else if limit >= AMPLE_MEMORY {
        mi_option_set(PURGE_DELAY, 5000);
    }
}

/// Huge pages spare large state most of its page faults. But one stays resident for a single live
/// block, which would break a small limit.
#[expect(unsafe_code, reason = "the standard library has no prctl")]
fn refuse_huge_pages() {
    const PR_SET_THP_DISABLE: c_int = 41;
    unsafe extern "C" {
        fn prctl(option: c_int, ...) -> c_int;
    }
    let [on, unused]: [c_long; 2] = [1, 0];
    // SAFETY: this option takes four integers.
    unsafe { prctl(PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

/// Skips the exit handlers of OpenSSL and RocksDB, which would free what running threads still use.
#[expect(unsafe_code, reason = "the standard library has no exit without handlers")]
fn exit_at_once(status: c_int) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    _exit(status)
}

fn main() {
    let outcome = Cli::read().and_then(run).inspect_err(|error| eprintln!("frazil: {error:#}"));
    exit_at_once(outcome.is_err().into())
}

fn start_logging(format: LogFormat, command: &Command) {
    let level = match command {
        Command::Serve(_) => "warn,opendal=error,frazil=info",
        _ => "warn,opendal=error",
    };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("FRAZIL_LOG").unwrap_or_else(|_| level.into()))
        // A log on a full disk must not stop the server.
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

fn run(Cli { log_format, command, .. }: Cli) -> anyhow::Result<()> {
    start_logging(log_format, &command);
    let _failpoints = fail::FailScenario::setup();
    if let Command::Serve(args) = &command {
        pace_return_of_freed_memory(args.memory_limit);
        if args.memory_limit < AMPLE_MEMORY {
            refuse_huge_pages();
        }
    }

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(args) => serve::run(&args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Backup(args) => backup::back_up(&args).await,
            Command::Restore(args) => backup::restore(&args).await,
        }
    });
    // All that was acknowledged is durable, so a query that is still running need not be awaited.
    runtime.shutdown_background();
    result
}
