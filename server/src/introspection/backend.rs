//! What a session is, to the functions that ask, and what they remember between statements.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use frazil_functions::Seeded;
use frazil_planner::catalog::ObjectId;
use frazil_types::{Result, SqlType, now_micros};
use parking_lot::Mutex;

/// When the server started, which is when it first called this.
pub fn server_start() -> i64 {
    static START: LazyLock<i64> = LazyLock::new(now_micros);
    *START
}

pub struct Backend {
    /// Stands for a Postgres backend's process id.
    pub id: i32,
    /// The role that logged in.
    pub user: ObjectId,
    pub(super) started_at: i64,
    pub is_encrypted: AtomicBool,
    pub(super) drawn: Mutex<Drawn>,
    pub(super) moved_sequence: AtomicBool,
    pub(super) has_locked: AtomicBool,
    pub(super) seeded: Mutex<Option<Seeded>>,
    /// As they were when a statement last began to read the catalog.
    pub cursors: Mutex<Vec<ListedCursor>>,
    pub statements: Mutex<Vec<ListedStatement>>,
}

pub struct ListedCursor {
    pub name: String,
    pub is_held: bool,
    pub is_binary: bool,
    pub scrolls: bool,
}

pub struct ListedStatement {
    pub name: String,
    pub text: String,
    pub parameters: Vec<SqlType>,
    pub results: Option<Vec<SqlType>>,
}

/// The values that this session has taken from sequences.
#[derive(Default)]
pub(super) struct Drawn {
    pub values: HashMap<ObjectId, i64>,
    pub last_sequence: Option<ObjectId>,
}

impl Backend {
    pub fn new(user: ObjectId) -> Self {
        static LAST_ID: AtomicI32 = AtomicI32::new(0);
        Self {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed).wrapping_add(1) & i32::MAX,
            user,
            started_at: now_micros(),
            is_encrypted: AtomicBool::new(false),
            drawn: Mutex::default(),
            moved_sequence: AtomicBool::new(false),
            has_locked: AtomicBool::new(false),
            seeded: Mutex::default(),
            cursors: Mutex::default(),
            statements: Mutex::default(),
        }
    }

    /// Whether a sequence has moved since the last call, and so has a position to make durable.
    pub fn take_moved_sequence(&self) -> bool {
        self.moved_sequence.swap(false, Ordering::Relaxed)
    }

    /// `DISCARD SEQUENCES`.
    pub fn forget_sequences(&self) {
        *self.drawn.lock() = Drawn::default();
    }
}

/// A session's settings, as a running statement reads and changes them.
pub trait SharedSettings: Send + Sync {
    /// What `SHOW` prints.
    fn get(&self, name: &str) -> Result<String>;

    /// `SET`, or `RESET` if there is no value.
    fn set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()>;

    fn list(&self) -> Vec<ListedSetting>;
}

pub struct ListedSetting {
    pub name: &'static str,
    pub description: &'static str,
    pub value: String,
    pub reset_value: String,
}
