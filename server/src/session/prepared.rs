//! Statements that are bound and planned, ready to run any number of times.
//!
//! A plan holds for the catalog and the time zone that it was made under, and is made again when
//! either changes. The types that a client was told, of parameters and of columns, never change.

use std::sync::Arc;

use frazil_functions::Expr;
use frazil_planner::catalog::{Catalog, Namespace, Object, ObjectId};
use frazil_planner::copy::{CopyFormat, CopyFrom};
use frazil_planner::definition::Definition;
use frazil_planner::query::QueryPlan;
use frazil_planner::statement::Origin;
use frazil_planner::statement::{Action, Control, CursorOptions, Query, Subscribe, Verification};
use frazil_planner::{BindContext, Statement};
use frazil_types::{Column, Error, Result, SqlState, SqlType};

use super::settings::Values;
use super::write::{self, Write};
use super::{Remark, Session, verify};
use crate::introspection::ListedStatement;

/// Cheap to clone.
#[derive(Clone)]
pub struct Prepared {
    /// `None` if the text held no statement.
    statement: Option<Statement>,
    /// Whether it was prepared for the extended protocol, where it has parameters and its types
    /// are told before it runs.
    is_described: bool,
    plan: Arc<Plan>,
}

struct Plan {
    catalog: Arc<Catalog>,
    namespace: Arc<Namespace>,
    role: ObjectId,
    values: Arc<Values>,
    command: Command,
    parameters: Vec<SqlType>,
    origins: Vec<Option<Origin>>,
    notices: Vec<Remark>,
}

/// An [`Action`] with its queries planned.
pub(super) enum Command {
    Empty,
    Query(QueryPlan),
    Write(Write),
    Define(Definition<QueryPlan>),
    CopyFrom(Arc<CopyFrom>),
    CopyTo(Box<Command>, CopyFormat),
    Explain { lines: Vec<String>, columns: Vec<Column> },
    Analyze { subject: Box<Command>, columns: Vec<Column> },
    Staged(Vec<Command>, Box<Command>),
    Declare(CursorOptions, QueryPlan),
    Prepare { name: String, types: Vec<Option<SqlType>>, statement: Statement },
    Execute { target: Prepared, arguments: Vec<Expr> },
    Verify { verifications: Vec<Verification<QueryPlan>>, columns: Vec<Column> },
    Wait(Option<Arc<Object>>),
    Profile { object: Arc<Object>, columns: Vec<Column> },
    Subscribe(Subscribe<QueryPlan>),
    Control { control: Control, columns: Option<Vec<Column>> },
}

impl Command {
    /// Whether a failed transaction still accepts it.
    pub fn runs_after_failure(&self) -> bool {
        use Control::{Commit, Rollback, RollbackTo};
        matches!(
            self,
            Self::Empty
                | Self::Control { control: Commit { .. } | Rollback { .. } | RollbackTo(_), .. }
        )
    }

    /// What it reads, or `None` if it needs no transaction to start.
    pub fn reads(&self) -> Option<Vec<Arc<Object>>> {
        match self {
            Self::Query(plan) | Self::Declare(_, plan) => Some(plan.scans()),
            Self::Write(write) => Some(write::reads(write)),
            Self::Define(definition) => Some(definition.scans()),
            Self::CopyTo(source, _) | Self::Analyze { subject: source, .. } => source.reads(),
            Self::Staged(stages, last) => {
                Some(stages.iter().chain([&**last]).filter_map(Self::reads).flatten().collect())
            }
            _ => None,
        }
    }

    /// Whether it changes the database as soon as it runs.
    pub fn writes(&self) -> bool {
        match self {
            Self::CopyTo(source, _) | Self::Analyze { subject: source, .. } => source.writes(),
            Self::Staged(stages, last) => last.writes() || stages.iter().any(Self::writes),
            other => matches!(other, Self::Write(_) | Self::Define(_)),
        }
    }

    /// `None` if it gives no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        match self {
            Self::Query(plan) => Some(plan.columns()),
            Self::Write(write) => write.returning.as_deref(),
            Self::Explain { columns, .. }
            | Self::Analyze { columns, .. }
            | Self::Profile { columns, .. }
            | Self::Verify { columns, .. } => Some(columns),
            Self::Staged(_, last) => last.columns(),
            Self::Execute { target, .. } => target.columns(),
            Self::Control { columns, .. } => columns.as_deref(),
            _ => None,
        }
    }

    pub fn explain(&self) -> Vec<String> {
        match self {
            Self::Staged(stages, last) => {
                let lines = stages.iter().flat_map(Self::explain).map(|line| format!("  {line}"));
                last.explain().into_iter().chain(["With".to_owned()]).chain(lines).collect()
            }
            Self::Query(plan) => plan.explain(),
            Self::Write(write) => write::explain(write),
            Self::Execute { target, .. } => target.command().explain(),
            Self::Explain { lines, .. } => lines.clone(),
            _ => vec!["Utility statement".to_owned()],
        }
    }
}

impl Prepared {
    pub fn parameters(&self) -> &[SqlType] {
        &self.plan.parameters
    }

    /// `None` if the statement gives no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        self.plan.command.columns()
    }

    /// Of as many of [`Self::columns`] as are known.
    pub fn origins(&self) -> &[Option<Origin>] {
        match &self.plan.command {
            Command::Execute { target, .. } => target.origins(),
            _ => &self.plan.origins,
        }
    }

    /// Whether it depends on what a statement's or a cursor's name means, which no plan outlasts.
    pub(super) fn names_another(&self) -> bool {
        self.executed_name().is_some()
            || matches!(self.command(), Command::Control { control: Control::Fetch(..), .. })
    }

    fn declared(&self) -> Vec<Option<SqlType>> {
        self.parameters().iter().cloned().map(Some).collect()
    }

    fn executed_name(&self) -> Option<&str> {
        self.statement.as_ref()?.executed_name()
    }

    pub(super) fn statement(&self) -> Option<&Statement> {
        self.statement.as_ref()
    }

    pub(super) fn command(&self) -> &Command {
        &self.plan.command
    }

    pub(super) fn notices(&self) -> &[Remark] {
        &self.plan.notices
    }
}

impl Session {
    /// Prepares a statement that has no parameters and runs at once.
    pub fn prepare_once(&mut self, statement: Statement) -> Result<Prepared> {
        self.plan(Some(statement), None)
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
        self.keep(name, statements.pop(), declared)
    }

    pub(super) fn keep(
        &mut self,
        name: String,
        statement: Option<Statement>,
        declared: &[Option<SqlType>],
    ) -> Result<()> {
        let prepared = self.plan(statement, Some(declared))?;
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
        let plan = Arc::as_ptr(&prepared.plan);
        self.refresh(&mut prepared)?;
        if plan != Arc::as_ptr(&prepared.plan)
            && let Some(kept) = self.statements.get_mut(name)
        {
            kept.clone_from(&prepared);
        }
        Ok(prepared)
    }

    pub(super) fn listed_statements(&self) -> Vec<ListedStatement> {
        let named = self.statements.iter().filter(|(name, _)| !name.is_empty());
        let listed = named.map(|(name, prepared)| ListedStatement {
            name: name.clone(),
            text: prepared.statement().map_or("", Statement::public_text).to_owned(),
            parameters: prepared.parameters().to_vec(),
            results: prepared
                .columns()
                .map(|columns| columns.iter().map(|column| column.ty.clone()).collect()),
        });
        listed.collect()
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
        if !prepared.names_another() && self.is_current(plan) {
            return Ok(());
        }
        let types = prepared.declared();
        let declared = prepared.is_described.then_some(types.as_slice());
        let fresh = self.plan(prepared.statement.clone(), declared)?;
        if prepared.is_described
            && !prepared.names_another()
            && fresh.columns() != prepared.columns()
        {
            let message = "cached plan must not change result type";
            return Err(Error::new(SqlState::FeatureNotSupported, message));
        }
        *prepared = fresh;
        Ok(())
    }

    fn is_current(&mut self, plan: &Plan) -> bool {
        let values = self.settings.current();
        // The catalog and the settings decide all the rest, so it mostly needs no look.
        Arc::ptr_eq(&plan.catalog, &self.catalog())
            && (Arc::ptr_eq(&plan.values, &values)
                || plan.values.time_zone == values.time_zone
                    && plan.values.definitions == values.definitions
                    && plan.namespace == self.namespace()
                    && plan.role == self.role())
    }

    fn plan(
        &mut self,
        statement: Option<Statement>,
        declared: Option<&[Option<SqlType>]>,
    ) -> Result<Prepared> {
        let plan = self.bind(statement.as_ref(), declared);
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
        let (catalog, values, now) = (self.catalog(), self.settings.current(), self.now());
        let (namespace, role) = (self.namespace(), self.role());
        let (command, parameters, origins, notices) = match statement {
            None => (Command::Empty, Vec::new(), Vec::new(), Vec::new()),
            Some(statement) => {
                let target =
                    statement.executed_name().map(|name| self.executable(name)).transpose()?;
                let types = target.as_ref().map(Prepared::declared);
                let schemas = super::lake::Schemas {
                    engine: &self.engine,
                    tables: self.runner.lake(),
                    catalog: &catalog,
                    interrupt: (&mut self.interrupt).into(),
                    timeout: values.statement_timeout,
                };
                let context = BindContext {
                    catalog: &catalog,
                    namespace: &namespace,
                    time_zone: &values.time_zone,
                    now,
                    role,
                    invoker: role,
                    settings: &values.definitions,
                    lake: Some(&schemas),
                    upstream: Some(&schemas),
                    parameters: types.as_deref().or(declared),
                };
                let bound = frazil_planner::bind(statement, &context)?;
                let notices = bound.waived.into_iter().map(Remark::Notice);
                let notices = notices.chain(bound.notices.into_iter().map(Remark::from)).collect();
                (self.command(bound.action)?, bound.parameters, bound.origins, notices)
            }
        };
        Ok(Plan { catalog, namespace, role, values, command, parameters, origins, notices })
    }

    fn command(&mut self, action: Action) -> Result<Command> {
        Ok(match action {
            Action::Query(query) => Command::Query(self.plan_query(query)?),
            Action::Write(write) => Command::Write(write.plan()?),
            Action::Define(definition) => Command::Define(definition.plan()?),
            Action::CopyFrom(target) => Command::CopyFrom(target.into()),
            Action::CopyTo(source, format) => {
                Command::CopyTo(Box::new(self.command(*source)?), format)
            }
            Action::Explain(subject) => explanation(self.command(*subject)?.explain()),
            Action::Analyze(subject) => Command::Analyze {
                subject: Box::new(self.command(*subject)?),
                columns: plan_columns(),
            },
            Action::Staged(stages, last) => {
                let stages =
                    stages.into_iter().map(|stage| self.command(stage)).collect::<Result<_>>()?;
                Command::Staged(stages, Box::new(self.command(*last)?))
            }
            Action::Plan(lines) => explanation(lines),
            Action::Verify(verifications) => Command::Verify {
                verifications: verifications.into_iter().map(Verification::plan).collect(),
                columns: verify::columns(),
            },
            Action::Wait(object) => Command::Wait(object),
            Action::Profile(object) => Command::Profile { object, columns: plan_columns() },
            Action::Subscribe(declared) => Command::Subscribe(declared.plan()?),
            Action::Declare(options, query) => Command::Declare(options, self.plan_query(query)?),
            Action::Prepare { name, types, statement } => {
                Command::Prepare { name, types: types.into_iter().map(Some).collect(), statement }
            }
            Action::Execute { name, arguments } => {
                Command::Execute { target: self.executable(&name)?, arguments }
            }
            Action::Control(control) => {
                Command::Control { columns: self.control_columns(&control)?, control }
            }
        })
    }

    fn plan_query(&mut self, query: Query) -> Result<QueryPlan> {
        self.learn_sizes(&query.relation)?;
        let catalog = self.catalog();
        let sizes = |object: &Arc<Object>| self.runner.lake().rows(&self.engine, object, &catalog);
        QueryPlan::informed(query, &catalog, &sizes)
    }

    /// The statement that `EXECUTE` names.
    fn executable(&mut self, name: &str) -> Result<Prepared> {
        if self.statements.get(name).is_some_and(Prepared::names_another) {
            return Err(Error::unsupported("EXECUTE of a prepared EXECUTE or FETCH"));
        }
        self.statement(name)
    }
}

fn explanation(lines: Vec<String>) -> Command {
    Command::Explain { lines, columns: plan_columns() }
}

fn plan_columns() -> Vec<Column> {
    vec![Column::new("QUERY PLAN", SqlType::Text)]
}

fn no_statement(name: &str) -> Error {
    let message = match name {
        "" => "unnamed prepared statement does not exist".to_owned(),
        _ => format!("prepared statement \"{name}\" does not exist"),
    };
    Error::new(SqlState::InvalidSqlStatementName, message)
}
