//! A session's settings, and how `SET` follows its transaction. `table.rs` lists them.
//!
//! `SET` changes the values in force and those that a commit keeps; `SET LOCAL` only the former.
//! A name with a dot in it is the client's own, and takes any text.

mod parse;
mod system;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use frazil_planner::catalog::DEFAULT_SCHEMA;
use frazil_planner::definition::DefinitionSettings;
use frazil_types::{
    Batch, Column, Datum, Error, Result, SqlState, SqlType, TimeZone, nearest_name,
};
use parking_lot::Mutex;

use self::table::{SETTINGS, Setting};
use crate::introspection::{ListedSetting, SharedSettings};

/// What `SHOW` and `RESET` take for every setting.
const ALL: &str = "all";

/// Every setting's text, and the meaning of those that change how statements run.
#[derive(Clone)]
pub struct Values {
    /// In the order of [`SETTINGS`].
    texts: Vec<String>,
    custom: BTreeMap<String, String>,
    pub user: String,
    /// What `SET ROLE` has named.
    pub role: Option<String>,
    pub idle_timeout: Option<Duration>,
    pub idle_transaction_timeout: Option<Duration>,
    pub time_zone: TimeZone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub sends_notices: bool,
    pub sends_warnings: bool,
    pub read_only: bool,
    default_read_only: bool,
    pub definitions: DefinitionSettings,
    pub background_ddl: bool,
}

/// Shared with running statements, which may call `set_config`.
pub struct Settings(Mutex<State>);

struct State {
    /// What `RESET` goes back to.
    initial: Arc<Values>,
    /// What a rollback goes back to.
    committed: Arc<Values>,
    open: OpenValues,
    /// What the client was last told.
    reported: Option<Arc<Values>>,
    /// Once set, a custom setting exists for good, if only as the empty string.
    custom_names: BTreeSet<String>,
}

/// The values of a transaction that has not ended.
#[derive(Clone)]
pub struct OpenValues {
    /// What a commit keeps.
    pending: Arc<Values>,
    current: Arc<Values>,
}

impl OpenValues {
    fn new(values: &Arc<Values>) -> Self {
        Self { pending: values.clone(), current: values.clone() }
    }

    fn changed_by_set(&mut self, local: bool) -> impl Iterator<Item = &mut Values> {
        let pending = (!local).then_some(&mut self.pending);
        [&mut self.current].into_iter().chain(pending).map(Arc::make_mut)
    }
}

impl Settings {
    pub fn new(user: &str) -> Self {
        let texts = SETTINGS.iter().map(|setting| setting.default.unwrap_or(user).to_owned());
        let values = Arc::new(Values {
            texts: texts.collect(),
            custom: BTreeMap::new(),
            user: user.to_owned(),
            role: None,
            idle_timeout: None,
            idle_transaction_timeout: Some(Duration::from_secs(24 * 3600)),
            time_zone: TimeZone::utc(),
            search_path: vec!["$user".into(), DEFAULT_SCHEMA.into()],
            statement_timeout: None,
            lock_timeout: None,
            sends_notices: true,
            sends_warnings: true,
            read_only: false,
            default_read_only: false,
            definitions: DefinitionSettings::default(),
            background_ddl: false,
        });
        Self(Mutex::new(State {
            open: OpenValues::new(&values),
            initial: values.clone(),
            committed: values,
            reported: None,
            custom_names: BTreeSet::new(),
        }))
    }

    pub fn current(&self) -> Arc<Values> {
        self.0.lock().open.current.clone()
    }

    pub fn configure(&self, name: &str, value: &str) -> Result<()> {
        self.set(name, Some(value), false)?;
        self.commit();
        let mut state = self.0.lock();
        state.initial = state.committed.clone();
        Ok(())
    }

    pub fn configure_all(&self, values: &BTreeMap<String, String>) -> Result<()> {
        values.iter().try_for_each(|(name, value)| self.configure(name, value))
    }

    /// As [`Self::configure`], for a setting that only tells how things are.
    pub fn describe(&self, name: &str, value: &str) -> Result<()> {
        let mut state = self.0.lock();
        Arc::make_mut(&mut state.initial).texts[find(name)?.0] = value.to_owned();
        (state.committed, state.open) = (state.initial.clone(), OpenValues::new(&state.initial));
        Ok(())
    }

    /// Runs `RESET`.
    pub fn reset(&self, name: &str) -> Result<()> {
        if name != ALL {
            return self.set(name, None, false);
        }
        let (role, mut state) = (self.get("role")?, self.0.lock());
        let read_only = state.open.current.read_only;
        state.open = OpenValues::new(&state.initial);
        set_read_only(&mut state.open.current, read_only);
        drop(state);
        // As in Postgres, the role stays.
        self.set("role", Some(&role), false)
    }

    pub fn commit(&self) {
        let mut state = self.0.lock();
        let read_only = state.open.pending.default_read_only;
        set_read_only(&mut state.open.pending, read_only);
        state.committed = state.open.pending.clone();
        state.open.current = state.committed.clone();
    }

    pub fn roll_back(&self) {
        let mut state = self.0.lock();
        state.open = OpenValues::new(&state.committed);
    }

    pub fn savepoint(&self) -> OpenValues {
        self.0.lock().open.clone()
    }

    pub fn roll_back_to(&self, savepoint: &OpenValues) {
        self.0.lock().open = savepoint.clone();
    }

    /// The rows of `SHOW`, under [`show_columns`].
    pub fn show(&self, name: &str) -> Result<Batch> {
        if name != ALL {
            return Batch::from_rows(&[SqlType::Text], [vec![Datum::Text(self.get(name)?)]]);
        }
        let rows =
            self.list().into_iter().map(|ListedSetting { name, value, description, .. }| {
                [name.to_owned(), value, description.to_owned()].map(Datum::Text).into()
            });
        Batch::from_rows(&[SqlType::Text, SqlType::Text, SqlType::Text], rows)
    }

    /// The reported settings that differ from what the last call saw.
    pub fn take_changes(&self) -> Vec<(&'static str, String)> {
        let current = self.current();
        let before = self.0.lock().reported.replace(current.clone());
        if before.as_ref().is_some_and(|before| Arc::ptr_eq(before, &current)) {
            return Vec::new();
        }
        let texts = &current.texts;
        (0..SETTINGS.len())
            .filter(|&index| SETTINGS[index].is_reported)
            .filter(|&index| before.as_ref().is_none_or(|old| old.texts[index] != texts[index]))
            .map(|index| (SETTINGS[index].name, texts[index].clone()))
            .collect()
    }
}

impl SharedSettings for Settings {
    fn get(&self, name: &str) -> Result<String> {
        let (state, lowered) = (self.0.lock(), name.to_ascii_lowercase());
        let values = &state.open.current;
        match state.custom_names.contains(&lowered) {
            true => Ok(values.custom.get(&lowered).cloned().unwrap_or_default()),
            false => Ok(values.texts[find(name)?.0].clone()),
        }
    }

    fn set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let State { initial, open, custom_names, .. } = &mut *self.0.lock();
        if is_custom(name) {
            let name = custom_name(name)?;
            let value = value.or(initial.custom.get(&name).map(String::as_str)).unwrap_or("");
            for values in open.changed_by_set(local) {
                values.custom.insert(name.clone(), value.to_owned());
            }
            custom_names.insert(name);
            return Ok(());
        }
        let (index, setting) = find(name)?;
        let value = value.unwrap_or(&initial.texts[index]);
        for values in open.changed_by_set(local) {
            values.texts[index] = setting.apply(value, values)?;
        }
        Ok(())
    }

    fn list(&self) -> Vec<ListedSetting> {
        let state = self.0.lock();
        let listed = SETTINGS.iter().enumerate().map(|(index, setting)| ListedSetting {
            name: setting.name,
            description: setting.description,
            value: state.open.current.texts[index].clone(),
            reset_value: state.initial.texts[index].clone(),
        });
        listed.collect()
    }
}

pub fn show_columns(name: &str) -> Result<Vec<Column>> {
    let names = match name {
        ALL => vec!["name", "setting", "description"],
        _ if is_custom(name) => vec![name],
        _ => vec![find(name)?.1.name],
    };
    Ok(names.into_iter().map(|name| Column::new(name, SqlType::Text)).collect())
}

/// Sets `transaction_read_only`, which belongs to one transaction and outlives none.
fn set_read_only(values: &mut Arc<Values>, read_only: bool) {
    if values.read_only != read_only
        && let Ok((index, _)) = find("transaction_read_only")
    {
        let values = Arc::make_mut(values);
        values.read_only = read_only;
        values.texts[index] = parse::show_bool(read_only);
    }
}

fn is_custom(name: &str) -> bool {
    name.contains('.')
}

fn custom_name(name: &str) -> Result<String> {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let is_identifier = |part: &str| {
        part.starts_with(is_letter)
            && part.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '$')
    };
    if name.split('.').all(is_identifier) {
        return Ok(name.to_ascii_lowercase());
    }
    let message = format!("invalid configuration parameter name \"{name}\"");
    Err(Error::new(SqlState::InvalidName, message).with_detail(
        "Custom parameter names must be two or more simple identifiers separated by dots.",
    ))
}

fn find(name: &str) -> Result<(usize, &'static Setting)> {
    let mut settings = SETTINGS.iter().enumerate();
    settings.find(|(_, setting)| setting.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let message = format!("unrecognized configuration parameter \"{name}\"");
        let error = Error::new(SqlState::UndefinedObject, message);
        match nearest_name(name, SETTINGS.iter().map(|setting| setting.name)) {
            Some(nearest) => error.with_hint(format!("Perhaps you meant \"{nearest}\".")),
            None => error,
        }
    })
}
