//! A session's settings, and how `SET` follows its transaction. `table.rs` lists them.
//!
//! `SET` changes the values in force and those that a commit keeps; `SET LOCAL` only the former.

mod parse;
mod table;

use std::sync::Arc;
use std::time::Duration;

use frazil_planner::catalog::DEFAULT_SCHEMA;
use frazil_types::{
    Batch, Column, Datum, Error, Result, SqlState, SqlType, TimeZone, nearest_name,
};

use self::table::{SETTINGS, Setting};

/// What `SHOW` and `RESET` take for every setting.
const ALL: &str = "all";

/// Every setting's text, and the meaning of those that change how statements run.
#[derive(Clone)]
pub struct Values {
    /// In the order of [`SETTINGS`].
    texts: Vec<String>,
    pub time_zone: TimeZone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub sends_notices: bool,
    pub sends_warnings: bool,
    pub read_only: bool,
    default_read_only: bool,
}

pub struct Settings {
    /// What `RESET` goes back to.
    initial: Arc<Values>,
    /// What a rollback goes back to.
    committed: Arc<Values>,
    /// What a commit keeps.
    pending: Arc<Values>,
    current: Arc<Values>,
    /// What the client was last told.
    reported: Option<Arc<Values>>,
}

impl Settings {
    pub fn new(user: &str) -> Self {
        let texts = SETTINGS.iter().map(|setting| setting.default.unwrap_or(user).to_owned());
        let values = Arc::new(Values {
            texts: texts.collect(),
            time_zone: TimeZone::utc(),
            search_path: vec!["$user".into(), DEFAULT_SCHEMA.into()],
            statement_timeout: None,
            sends_notices: true,
            sends_warnings: true,
            read_only: false,
            default_read_only: false,
        });
        Self {
            initial: values.clone(),
            committed: values.clone(),
            pending: values.clone(),
            current: values,
            reported: None,
        }
    }

    pub fn current(&self) -> &Values {
        &self.current
    }

    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.set(name, Some(value), false)?;
        self.commit();
        self.initial = self.committed.clone();
        Ok(())
    }

    /// With no `value`, resets the setting.
    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        if name == ALL && value.is_none() {
            let read_only = self.current.read_only;
            self.pending = self.initial.clone();
            self.current = self.initial.clone();
            set_read_only(&mut self.current, read_only);
            return Ok(());
        }
        let (index, setting) = find(name)?;
        let value = value.unwrap_or(&self.initial.texts[index]);
        for values in [&mut self.current].into_iter().chain((!local).then_some(&mut self.pending)) {
            let values = Arc::make_mut(values);
            values.texts[index] = setting.apply(value, values)?;
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        let read_only = self.pending.default_read_only;
        set_read_only(&mut self.pending, read_only);
        self.committed = self.pending.clone();
        self.current = self.pending.clone();
    }

    pub fn roll_back(&mut self) {
        self.pending = self.committed.clone();
        self.current = self.committed.clone();
    }

    /// The rows of `SHOW`, under [`show_columns`].
    pub fn show(&self, name: &str) -> Result<Batch> {
        let text = |text: &str| Datum::Text(text.to_owned());
        if name != ALL {
            let value = text(&self.current.texts[find(name)?.0]);
            return Batch::from_rows(&[SqlType::Text], [vec![value]]);
        }
        let rows = SETTINGS.iter().zip(&self.current.texts).map(|(setting, value)| {
            vec![text(setting.name), text(value), text(setting.description)]
        });
        Batch::from_rows(&[SqlType::Text, SqlType::Text, SqlType::Text], rows)
    }

    /// The reported settings that differ from what the last call saw.
    pub fn take_changes(&mut self) -> Vec<(&'static str, String)> {
        let before = self.reported.replace(self.current.clone());
        if before.as_ref().is_some_and(|before| Arc::ptr_eq(before, &self.current)) {
            return Vec::new();
        }
        let texts = &self.current.texts;
        (0..SETTINGS.len())
            .filter(|&index| SETTINGS[index].is_reported)
            .filter(|&index| before.as_ref().is_none_or(|old| old.texts[index] != texts[index]))
            .map(|index| (SETTINGS[index].name, texts[index].clone()))
            .collect()
    }
}

pub fn show_columns(name: &str) -> Result<Vec<Column>> {
    let names = match name {
        ALL => vec!["name", "setting", "description"],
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
