//! What `FROM` can read of an Iceberg table: its rows by `iceberg_scan`, an earlier snapshot, and
//! its metadata.

use std::sync::Arc;

use frazil_functions::{Environment, Expr, Volatility, quote_identifier};
use frazil_types::{Coercion, Column, Datum, Error, Result, SqlState, SqlType};
use sqlparser::ast::{self, TableVersion};

use super::names::Name;
use super::scope::{Range, Scope};
use super::{Binder, foreign_syntax, from};
use crate::catalog::{
    LakeAddress, LakePart, LakeRelation, LakeSchemas, Object, ObjectKind, Power, Privilege,
};
use crate::parser::keywords::marks;
use crate::relation::Relation;

pub(super) const SCAN_FUNCTION: &str = "iceberg_scan";

impl<'a> Binder<'a> {
    /// `iceberg_scan(warehouse, namespace, table)`.
    pub(super) fn iceberg_scan(&mut self, args: &[&'a ast::Expr]) -> Result<(Relation, Range)> {
        let &[warehouse, namespace, table] = args else {
            let message = "iceberg_scan takes a warehouse, a namespace and a table";
            return Err(Error::new(SqlState::UndefinedFunction, message)
                .with_hint("For example: iceberg_scan('s3://lake/warehouse', 'sales', 'daily')."));
        };
        self.refuse_in_stream("iceberg_scan")?;
        // It reads any path, with the keys of any connection that leads there.
        for power in [Power::ReadServerFiles, Power::UseServerCredentials] {
            self.rights().require_power(power, "use iceberg_scan")?;
        }
        let warehouse = self.constant_text(warehouse)?;
        let (namespace, table) = (self.constant_text(namespace)?, self.constant_text(table)?);
        let path = [&warehouse, &namespace, &table].map(|part| quote_identifier(part)).join(".");
        let name = format!("{namespace}.{table}");
        let database = self.context.namespace.database;
        let table = LakeAddress::Path { database, warehouse, namespace, table };

        let mut columns = self.lake_columns(&table, LakePart::Rows)?;
        self.pin_outside_columns(&path, &mut columns)?;
        let relation = LakeRelation { table, part: LakePart::Rows, version: None };
        let (relation, range) = self.lake_scan(relation.into_object(&name, columns));
        Ok((relation, Range::new(SCAN_FUNCTION, range.columns)))
    }

    /// `table$snapshots` and the like. `name` is the whole of that.
    pub(super) fn metadata_table(
        &mut self,
        name: &Name,
        table: &str,
        part: LakePart,
    ) -> Result<(Relation, Range)> {
        let construct = format!("the metadata table {}", name.name);
        let mut base = *name;
        base.name = table;
        let is_sink = |object: &&Arc<Object>| {
            matches!(object.kind, ObjectKind::Sink(_)) && object.lake_options().is_some()
        };
        let (table, schema) = match self.object(&base).ok().filter(is_sink) {
            Some(sink) => {
                self.rights().require(Privilege::Select, sink)?;
                super::refuse(&[(
                    self.defining.is_some(),
                    "a sink's metadata table in a definition",
                )])?;
                (LakeAddress::Of(sink.clone()), Some(sink.schema.clone()))
            }
            None => {
                let (relation, range) = self.catalog_relation(&base)?;
                (self.lake_address(&relation, &range, &construct)?, range.schema)
            }
        };
        let columns = self.lake_columns(&table, part)?;
        let relation = LakeRelation { table, part, version: None };
        let (relation, own) = self.lake_scan(relation.into_object(name.name, columns));
        Ok((relation, Range { schema, ..own }))
    }

    /// The relation `name`, as `FOR SYSTEM_TIME` or `FOR SYSTEM_VERSION` wants it.
    pub(super) fn time_travel(
        &mut self,
        name: &Name,
        version: &'a TableVersion,
    ) -> Result<(Relation, Range)> {
        let TableVersion::ForSystemTimeAsOf(version) = version else {
            return Err(foreign_syntax());
        };
        let (mut relation, range) = self.named_relation(name)?;
        let table = self.lake_address(&relation, &range, "time travel")?;
        let version = Some(self.version(version)?);
        if let Relation::Scan { object, .. } = &mut relation {
            let part = match &object.kind {
                ObjectKind::Lake(relation) => relation.part,
                _ => LakePart::Rows,
            };
            let earlier = LakeRelation { table, part, version };
            *object = earlier.into_object(&object.name, object.columns.clone());
        }
        // A key held for the table as it is, which need not be true of every snapshot.
        Ok((relation, Range { primary_key: None, ..range }))
    }

    pub(super) fn lake_columns(&self, table: &LakeAddress, part: LakePart) -> Result<Vec<Column>> {
        self.lake_schemas()?.columns(table, part)
    }

    pub(super) fn lake_schemas(&self) -> Result<&'a dyn LakeSchemas> {
        self.context.lake.ok_or_else(|| Error::unsupported("reading Iceberg here"))
    }

    fn lake_scan(&mut self, object: Arc<Object>) -> (Relation, Range) {
        let fields = object.columns.iter().map(|column| self.ids.fresh(column.ty.clone()));
        from::scan(&object, fields.collect())
    }

    fn lake_address(
        &self,
        relation: &Relation,
        range: &Range,
        construct: &str,
    ) -> Result<LakeAddress> {
        let address = match relation {
            Relation::Scan { object, .. } => self.context.catalog.lake_address(object),
            _ => None,
        };
        let address = address.ok_or_else(|| {
            let message = format!("\"{}\" is not an Iceberg source or table", range.name);
            Error::new(SqlState::WrongObjectType, message).with_detail(format!(
                "Only a source with connector = 'iceberg' or a table with ENGINE = iceberg has \
                 {construct}."
            ))
        })?;
        self.refuse_in_stream(construct).map(|()| address)
    }

    fn refuse_in_stream(&self, construct: &str) -> Result<()> {
        let Some(noun @ ("materialized view" | "sink")) = self.defining else { return Ok(()) };
        Err(Error::unsupported(format_args!("{construct} in a {noun}")).with_hint(
            "To follow an Iceberg table, read a source with connector = 'iceberg'. To keep its rows \
             as they are, use CREATE TABLE ... AS.",
        ))
    }

    /// A snapshot's id, or a time, which a number gives in Unix seconds.
    fn version(&mut self, written: &'a ast::Expr) -> Result<Expr> {
        const CLAUSE: &str = "AS OF";
        let id = marks::prefixed(written, marks::SNAPSHOT);
        let bind = |this: &mut Self| this.clause(CLAUSE, |this| this.expr(id.unwrap_or(written)));
        let (operand, _) = self.in_level(Scope::default(), bind)?;
        let is_number =
            operand.ty().is_some() && operand.fits(&SqlType::Float8, Coercion::Implicit);
        let version = match id {
            Some(_) => self.argument_of(CLAUSE, operand, &SqlType::Int8)?,
            None if is_number => {
                let seconds = self.coerce(operand, &SqlType::Float8)?;
                self.call("to_timestamp", vec![seconds.into()])?
            }
            None => self.argument_of(CLAUSE, operand, &SqlType::TimestampTz)?,
        };
        version.map_columns(&mut |_, _| Err(Error::unsupported("a column or a subquery in AS OF")))
    }

    /// The columns depend on it, so it must be known before any parameter is.
    fn constant_text(&mut self, written: &'a ast::Expr) -> Result<String> {
        let not_constant =
            || Error::unsupported("an argument of iceberg_scan that is not a constant");
        let (operand, _) = self.clause("iceberg_scan", |this| this.expr(written))?;
        let text = self.argument_of(SCAN_FUNCTION, operand, &SqlType::Text)?;
        if text.volatility() > Volatility::Zoned {
            return Err(not_constant());
        }
        let constant = text.map_columns(&mut |_, _| Err(not_constant()))?;
        match constant.evaluate_constant(&Environment::new(self.context.time_zone.clone()))? {
            Datum::Text(text) => Ok(text),
            _ => {
                let message = "an argument of iceberg_scan cannot be NULL";
                Err(Error::new(SqlState::NullValueNotAllowed, message))
            }
        }
    }
}
