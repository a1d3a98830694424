//! Statements that are bound and planned, ready to run any number of times.
//!
//! A plan holds for the catalog and the time zone that it was made under, and is made again when
//! either changes. The types that a client was told, of parameters and of columns, never change.

use std::sync::Arc;

use frazil_planner::catalog::{Catalog, Namespace, Object};
use frazil_planner::query::QueryPlan;
use frazil_planner::statement::Action;
use frazil_planner::{BindContext, Statement};
use frazil_types::{Column, Error, Notice, Result, SqlState, SqlType, TimeZone};

use super::write::Write;
use super::{Session, settings};

/// Cheap to clone.
#[derive(Clone)]
pub struct Prepared {
    /// `None` if the text held no statement.
    statement: Option<Arc<Statement>>,
    /// Whether it was prepared for the extended protocol, where it has parameters and its types
    /// are told before it runs.
    is_described: bool,
    plan: Arc<Plan>,
}

struct Plan {
    catalog: Arc<Catalog>,
    namespace: Namespace,
    time_zone: TimeZone,
    command: Command,
    parameters: Vec<SqlType>,
    notices: Vec<Notice>,
}

/// An [`Action`] with its query planned, sorted by what it needs of a transaction.
pub(super) enum Command {
    Empty,
    Query(QueryPlan),
    Write(Write),
    Begin { read_only: Option<bool> },
    Commit,
    Rollback,
    Set { name: String, value: Option<String>, local: bool },
    Show { name: String, columns: Vec<Column> },
    Deallocate { name: Option<String> },
    Flush,
}

impl Command {
    fn plan(action: Action) -> Result<Self> {
        Ok(match action {
            Action::Query(query) => Self::Query(QueryPlan::new(query)?),
            Action::Insert { table, rows } => {
                Self::Write(Write::Insert { table, rows: QueryPlan::new(rows)? })
            }
            Action::Update { table, rows } => {
                Self::Write(Write::Update { table, rows: QueryPlan::new(rows)? })
            }
            Action::Delete { table, rows } => {
                Self::Write(Write::Delete { table, rows: QueryPlan::new(rows)? })
            }
            Action::Define(definition) => Self::Write(Write::Define(definition.plan()?)),
            Action::Begin { read_only } => Self::Begin { read_only },
            Action::Commit => Self::Commit,
            Action::Rollback => Self::Rollback,
            Action::Set { name, value, local } => Self::Set { name, value, local },
            Action::Show { name } => Self::Show { columns: settings::show_columns(&name)?, name },
            Action::Deallocate { name } => Self::Deallocate { name },
            Action::Flush => Self::Flush,
        })
    }

    /// Whether a failed transaction still accepts it.
    pub fn runs_after_failure(&self) -> bool {
        matches!(self, Self::Empty | Self::Commit | Self::Rollback)
    }

    /// What it reads, or `None` if it does not touch the database.
    pub fn reads(&self) -> Option<Vec<Arc<Object>>> {
        match self {
            Self::Query(plan) => Some(plan.scans()),
            Self::Write(write) => Some(write.reads()),
            _ => None,
        }
    }
}

impl Prepared {
    pub fn parameters(&self) -> &[SqlType] {
        &self.plan.parameters
    }

    /// `None` if the statement gives no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        match &self.plan.command {
            Command::Query(plan) => Some(plan.columns()),
            Command::Show { columns, .. } => Some(columns),
            _ => None,
        }
    }

    pub(super) fn command(&self) -> &Command {
        &self.plan.command
    }

    pub(super) fn notices(&self) -> &[Notice] {
        &self.plan.notices
    }
}

impl Session {
    /// Prepares a statement that has no parameters and runs at once.
    pub fn prepare_once(&mut self, statement: Statement) -> Result<Prepared> {
        self.plan(Some(Arc::new(statement)), None)
    }

    /// Prepares `sql` and keeps it under `name`. Types that are not declared are inferred.
    pub fn prepare(&mut self, name: String, sql: &str, declared: &[Option<SqlType>]) -> Result<()> {
        if name.is_empty() {
            self.close_statement("");
        }
        let mut statements = frazil_planner::parse(sql)?;
        if statements.len() > 1 {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(Error::new(SqlState::SyntaxError, message));
        }
        let prepared = self.plan(statements.pop().map(Arc::new), Some(declared))?;
        if self.statements.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Error::new(SqlState::DuplicatePreparedStatement, message));
        }
        self.statements.insert(name, prepared);
        Ok(())
    }

    /// The statement kept under `name`, with its plan up to date.
    pub fn statement(&mut self, name: &str) -> Result<Prepared> {
        let mut prepared = self.statements.get(name).ok_or_else(|| no_statement(name))?.clone();
        self.refresh(&mut prepared)?;
        if let Some(kept) = self.statements.get_mut(name) {
            kept.clone_from(&prepared);
        }
        Ok(prepared)
    }

    /// Tells whether there was one.
    pub fn close_statement(&mut self, name: &str) -> bool {
        self.statements.remove(name).is_some()
    }

    /// Runs `DEALLOCATE`, and gives its tag.
    pub(super) fn deallocate(&mut self, name: Option<&str>) -> Result<&'static str> {
        match name {
            Some(name) if self.close_statement(name) => Ok("DEALLOCATE"),
            Some(name) => Err(no_statement(name)),
            None => {
                self.statements.retain(|name, _| name.is_empty());
                Ok("DEALLOCATE ALL")
            }
        }
    }

    /// Checks that `prepared` may run now, and plans it again if its plan is out of date.
    pub(super) fn refresh(&mut self, prepared: &mut Prepared) -> Result<()> {
        let plan = &prepared.plan;
        if !plan.command.runs_after_failure() {
            self.refuse_if_failed()?;
        }
        if Arc::ptr_eq(&plan.catalog, &self.catalog())
            && plan.time_zone == *self.time_zone()
            && plan.namespace == self.namespace()
        {
            return Ok(());
        }
        let types: Vec<_> = plan.parameters.iter().cloned().map(Some).collect();
        let declared = prepared.is_described.then_some(types.as_slice());
        let fresh = self.plan(prepared.statement.clone(), declared)?;
        if prepared.is_described && fresh.columns() != prepared.columns() {
            let message = "cached plan must not change result type";
            return Err(Error::new(SqlState::FeatureNotSupported, message));
        }
        *prepared = fresh;
        Ok(())
    }

    fn plan(
        &mut self,
        statement: Option<Arc<Statement>>,
        declared: Option<&[Option<SqlType>]>,
    ) -> Result<Prepared> {
        let plan = self.bind(statement.as_deref(), declared);
        // A failed transaction hides whatever else is wrong with a statement.
        if !plan.as_ref().is_ok_and(|plan| plan.command.runs_after_failure()) {
            self.refuse_if_failed()?;
        }
        Ok(Prepared { statement, is_described: declared.is_some(), plan: Arc::new(plan?) })
    }

    fn bind(
        &mut self,
        statement: Option<&Statement>,
        declared: Option<&[Option<SqlType>]>,
    ) -> Result<Plan> {
        let (catalog, time_zone, now) = (self.catalog(), self.time_zone().clone(), self.now());
        let namespace = self.namespace();
        let (command, parameters, notices) = match statement {
            None => (Command::Empty, Vec::new(), Vec::new()),
            Some(statement) => {
                let context = BindContext {
                    catalog: &catalog,
                    namespace: &namespace,
                    time_zone: &time_zone,
                    now,
                    user: &self.user,
                    parameters: declared,
                };
                let bound = frazil_planner::bind(statement, &context)?;
                (Command::plan(bound.action)?, bound.parameters, bound.notices)
            }
        };
        Ok(Plan { catalog, namespace, time_zone, command, parameters, notices })
    }
}

fn no_statement(name: &str) -> Error {
    let message = match name {
        "" => "unnamed prepared statement does not exist".to_owned(),
        _ => format!("prepared statement \"{name}\" does not exist"),
    };
    Error::new(SqlState::InvalidSqlStatementName, message)
}
