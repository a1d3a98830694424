//! Syntax to typed plans, by Postgres's rules for names, types and errors.
//!
//! An expression binds to an [`operand`], whose type may wait for its context. A query binds to
//! [`rows`]: a relation, and an operand over it for each output. Names resolve in the [`scope`] of
//! each query level, innermost first. A [`subquery`] leaves its expression as a column, and a join
//! that its clause then puts under itself.
//!
//! Invariant: what comes out has every cast written, every function resolved, and a bounded height.

mod budget;
mod call;
mod column_name;
mod comparison;
mod copy;
mod ddl;
mod expr;
mod from;
mod grouping;
mod inspect;
mod join;
mod lake;
mod literal;
mod missing;
mod names;
mod operand;
mod origin;
mod overloads;
mod permit;
mod query;
mod rows;
mod scope;
mod select;
mod set_operation;
mod statement;
mod subquery;
mod table_function;
mod type_name;
mod values;
mod write;

use frazil_types::{Error, Notice, Result, SqlState, SqlType, TimeZone};

pub use self::origin::Origin;
use crate::catalog::{Catalog, LakeSchemas, Namespace, ObjectId, PinnedName, UpstreamSchemas};
use crate::definition::{DefinitionSettings, Errand};
use crate::parser::Statement;
use crate::parser::syntax::Syntax;
use crate::relation::ColumnIds;
use crate::statement::BoundStatement;
use budget::Budget;
use ddl::Uses;
use query::Cte;
use scope::Level;

/// All that the meaning of a statement depends on.
#[derive(Clone, Copy)]
pub struct BindContext<'a> {
    pub catalog: &'a Catalog,
    pub namespace: &'a Namespace,
    /// The zone of `timestamptz` literals, and of any view that is created.
    pub time_zone: &'a TimeZone,
    /// The start of the transaction, which is what the literal `'now'` means.
    pub now: i64,
    /// Whose privileges count: the session's role, or inside a view that view's owner.
    pub role: ObjectId,
    /// Whose count inside a function.
    pub invoker: ObjectId,
    pub settings: &'a DefinitionSettings,
    /// `None` where no Iceberg table can be named.
    pub lake: Option<&'a dyn LakeSchemas>,
    /// `None` where no table can be created.
    pub upstream: Option<&'a dyn UpstreamSchemas>,
    /// The parameter types that the client declared, or `None` if it can send no parameters.
    /// For `EXECUTE`, those of [`Statement::executed_name`].
    pub parameters: Option<&'a [Option<SqlType>]>,
}

pub fn bind(statement: &Statement, context: &BindContext) -> Result<BoundStatement> {
    let parsed = &*statement.0;
    let mut binder = Binder::new(*context, ColumnIds::default(), Budget::new(parsed.text.len()));
    binder.waived.clone_from(&parsed.waived);
    let action = binder.statement(&parsed.syntax, &parsed.text)?;
    let parameters = (1..).zip(binder.parameters).map(|(number, ty)| {
        ty.ok_or_else(|| {
            let message = format!("could not determine data type of parameter ${number}");
            Error::new(SqlState::IndeterminateDatatype, message)
        })
    });
    let parameters = parameters.collect::<Result<_>>()?;
    let origins = binder.origins.of_result(&action);
    Ok(BoundStatement {
        action,
        parameters,
        origins,
        notices: binder.notices,
        waived: binder.waived,
    })
}

/// The state of binding one statement. It is not used again after an error.
struct Binder<'a> {
    context: BindContext<'a>,
    ids: ColumnIds,
    /// `None` until a use gives the parameter a type.
    parameters: Vec<Option<SqlType>>,
    notices: Vec<Notice>,
    waived: Vec<Error>,
    origins: origin::Origins,
    /// The query level being bound, and those around it, outermost first.
    level: Level,
    outer_levels: Vec<Level>,
    /// The `WITH` queries in scope, innermost last.
    ctes: Vec<Cte<'a>>,
    budget: Budget,
    /// The noun of the object being created, whose definition outlives this statement.
    defining: Option<&'static str>,
    uses: Uses,
    errands: Vec<Errand>,
    /// Whether it has read `rw_catalog`, and so was written for RisingWave.
    reads_rw_catalog: bool,
    /// Inside a view's query, what its names stand for.
    pinned_names: &'a [PinnedName],
}

impl<'a> Binder<'a> {
    fn new(context: BindContext<'a>, ids: ColumnIds, budget: Budget) -> Self {
        Self {
            context,
            ids,
            parameters: context.parameters.unwrap_or_default().to_vec(),
            notices: Vec::new(),
            waived: Vec::new(),
            origins: origin::Origins::default(),
            level: Level::default(),
            outer_levels: Vec::new(),
            ctes: Vec::new(),
            budget,
            defining: None,
            uses: Uses::default(),
            errands: Vec::new(),
            reads_rw_catalog: false,
            pinned_names: &[],
        }
    }

    /// Binds the stored query of a view or function. It sees none of this statement's names, and
    /// shares its column ids and its budget.
    fn stored_query<T>(
        &mut self,
        sql: &str,
        context: BindContext,
        pinned_names: &[PinnedName],
        bind: impl for<'q> FnOnce(&mut Binder<'q>, &'q sqlparser::ast::Query) -> Result<T>,
    ) -> Result<T> {
        // A position in that text would mislead.
        let unplaced = |error: Error| match error.position {
            Some(_) => Error::new(error.state, &error.message),
            None => error,
        };
        let statements = crate::parse(sql).map_err(unplaced)?;
        let query = match statements.as_slice() {
            [only] if let Syntax::Query(query) = &only.0.syntax => query,
            _ => return Err(Error::unsupported("a function body other than one query")),
        };
        let budget = std::mem::replace(&mut self.budget, Budget::new(0));
        let mut inner = Binder::new(context, self.ids.clone(), budget);
        (inner.defining, inner.pinned_names) = (self.defining, pinned_names);
        let bound = bind(&mut inner, query).map_err(unplaced);
        (self.ids, self.budget) = (inner.ids, inner.budget);
        bound
    }
}

/// Refuses the first construct that is present.
fn refuse(constructs: &[(bool, &str)]) -> Result<()> {
    match constructs.iter().find(|(present, _)| *present) {
        Some((_, construct)) => Err(Error::unsupported(construct)),
        None => Ok(()),
    }
}

/// For the parts of `sqlparser`'s trees that belong to other databases' dialects.
fn foreign_syntax() -> Error {
    crate::parser::syntax_error("syntax error: this form is not part of PostgreSQL's SQL")
}
