//! `pg_proc` and `pg_operator`: the built-in functions, and those written in SQL.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use frazil_functions::quote_identifier;
use frazil_functions::{Kind, Volatility, signatures};
use frazil_planner::catalog::{BUILTIN_SCHEMA, Catalog, Object, ObjectId, ObjectKind, SqlFunction};
use frazil_types::{Column, Pseudo, SqlType};

use super::SessionInfo;
use super::class::qualified;
use super::row::{Row, row};
use super::types::{self, format_type};

pub(super) const INTERNAL_LANGUAGE: u32 = 12;
pub(super) const SQL_LANGUAGE: u32 = 14;
const PG_CATALOG: ObjectId = ObjectId(11);
/// Built-in functions are numbered from here in order of name, not as in Postgres.
const FIRST_BUILT_IN: u32 = 6_500;

#[derive(Clone)]
pub(super) struct Routine {
    pub oid: u32,
    pub schema_id: ObjectId,
    pub schema: String,
    pub name: String,
    pub function: SqlFunction,
    /// One named after the function, unless it returns a table.
    pub results: Vec<Column>,
    is_aggregate: bool,
    is_variadic: bool,
}

static BUILT_IN: LazyLock<Vec<Routine>> = LazyLock::new(|| {
    let listed = signatures().into_iter().map(|listing| {
        let mut routine = Routine::built_in(listing.name, listing.params, listing.returns);
        routine.function.returns_set = listing.kind == Kind::Set;
        routine.function.volatility = match listing.volatility {
            Volatility::Immutable => 'i',
            Volatility::Zoned | Volatility::Stable => 's',
            Volatility::Volatile => 'v',
        };
        Routine {
            is_aggregate: listing.kind == Kind::Aggregate,
            is_variadic: listing.variadic,
            ..routine
        }
    });
    let conversions = SqlType::built_in().flat_map(|ty| types::conversion_functions(&ty));
    let conversions = conversions.map(|name| Routine::built_in(&name, &[], SqlType::Void));
    let sorted: BTreeMap<_, _> = listed
        .chain(conversions)
        .map(|routine| ((routine.name.clone(), routine.parameter_oids()), routine))
        .collect();
    sorted
        .into_values()
        .zip(FIRST_BUILT_IN..)
        .map(|(routine, oid)| Routine { oid, ..routine })
        .collect()
});

pub(super) fn built_in_named(name: &str) -> impl Iterator<Item = &'static Routine> {
    let first = BUILT_IN.partition_point(|routine| routine.name.as_str() < name);
    BUILT_IN[first..].iter().take_while(move |routine| routine.name == name)
}

impl Routine {
    fn built_in(name: &str, params: &[SqlType], returns: SqlType) -> Self {
        Self {
            oid: 0,
            schema_id: PG_CATALOG,
            schema: BUILTIN_SCHEMA.into(),
            name: name.into(),
            function: SqlFunction {
                parameters: params.iter().map(|ty| Column::new("", ty.clone())).collect(),
                body: name.into(),
                returns_set: false,
                is_strict: true,
                volatility: 'i',
                defaults: Vec::new(),
            },
            results: vec![Column::new(name, returns)],
            is_aggregate: false,
            is_variadic: false,
        }
    }

    pub fn of(object: &Object) -> Option<Self> {
        let ObjectKind::Function(function) = &object.kind else { return None };
        Some(Self {
            oid: object.id.0,
            schema_id: object.parent,
            schema: object.schema.clone(),
            name: object.name.clone(),
            function: function.clone(),
            results: object.columns.clone(),
            is_aggregate: false,
            is_variadic: false,
        })
    }

    fn is_built_in(&self) -> bool {
        self.schema_id == PG_CATALOG
    }

    fn is_operator(&self) -> bool {
        self.is_built_in() && !self.name.contains(char::is_alphabetic)
    }

    pub fn parameter_oids(&self) -> Vec<u32> {
        self.function.parameters.iter().map(|parameter| parameter.ty.oid()).collect()
    }

    /// The columns of `RETURNS TABLE`, or none.
    pub fn table_columns(&self) -> &[Column] {
        match self.results.as_slice() {
            [only] if only.name == self.name => &[],
            columns => columns,
        }
    }

    pub fn result_type(&self) -> SqlType {
        match self.results.as_slice() {
            [only] => only.ty.base(),
            _ => SqlType::Pseudo(Pseudo::Record),
        }
    }

    pub fn arguments(&self) -> String {
        let mut arguments = declarations(&self.function.parameters);
        for (argument, default) in
            arguments.iter_mut().rev().zip(self.function.defaults.iter().rev())
        {
            *argument += &format!(" DEFAULT {}", super::deparse::default(default));
        }
        if let Some(last) = arguments.last_mut().filter(|_| self.is_variadic) {
            last.insert_str(0, "VARIADIC ");
        }
        arguments.join(", ")
    }

    pub fn result(&self) -> String {
        match self.table_columns() {
            [] if self.function.returns_set => {
                format!("SETOF {}", format_type(&self.result_type(), None))
            }
            [] => format_type(&self.result_type(), None),
            columns => format!("TABLE({})", declarations(columns).join(", ")),
        }
    }

    pub fn definition(&self) -> String {
        let SqlFunction { body, is_strict, volatility, .. } = &self.function;
        let volatility = match volatility {
            'i' => " IMMUTABLE",
            's' => " STABLE",
            _ => "",
        };
        let mut traits = format!("{volatility}{}", if *is_strict { " STRICT" } else { "" });
        if !traits.is_empty() {
            traits.push('\n');
        }
        let mut quote = "$function".to_owned();
        while body.contains(&quote) {
            quote.push('x');
        }
        format!(
            "CREATE OR REPLACE FUNCTION {}({})\n RETURNS {}\n LANGUAGE {}\n{traits}AS {quote}${body}{quote}$\n",
            qualified(&self.schema, &self.name),
            self.arguments(),
            self.result(),
            if self.is_built_in() { "internal" } else { "sql" },
        )
    }

    fn row(&self) -> Row {
        let (function, table) = (&self.function, self.table_columns());
        let all = || function.parameters.iter().chain(table);
        let modes = function.parameters.iter().map(|_| 'i').chain(table.iter().map(|_| 't'));
        let (is_table, has_names) =
            (!table.is_empty(), all().any(|column| !column.name.is_empty()));
        let variadic = function.parameters.last().filter(|_| self.is_variadic);
        row! {
            oid: self.oid, proname: &self.name, pronamespace: self.schema_id,
            prolang: if self.is_built_in() { INTERNAL_LANGUAGE } else { SQL_LANGUAGE },
            prorows: if function.returns_set { 1000 } else { 0 },
            provariadic: variadic.map_or(0, |parameter| parameter.ty.oid()),
            prokind: if self.is_aggregate { 'a' } else { 'f' },
            proisstrict: function.is_strict, proretset: function.returns_set, provolatile: function.volatility,
            pronargs: function.parameters.len(), prorettype: self.result_type().oid(),
            proargtypes: self.parameter_oids(),
            proallargtypes: is_table.then(|| Vec::from_iter(all().map(|column| column.ty.oid()))),
            proargmodes: is_table.then(|| Vec::from_iter(modes)),
            proargnames: has_names.then(|| Vec::from_iter(all().map(|column| &column.name))),
            prosrc: &function.body,
        }
    }

    fn operator_row(&self) -> Row {
        let operands = self.parameter_oids();
        let left = operands.first().filter(|_| operands.len() > 1);
        row! {
            oid: self.oid, oprname: &self.name, oprkind: if left.is_some() { 'b' } else { 'l' },
            oprleft: left.copied().unwrap_or(0), oprright: operands.last().copied(),
            oprresult: self.result_type().oid(),
        }
    }
}

fn declarations(columns: &[Column]) -> Vec<String> {
    let declared = columns.iter().map(|Column { name, ty }| match format_type(ty, None) {
        ty if name.is_empty() => ty,
        ty => format!("{} {ty}", quote_identifier(name)),
    });
    declared.collect()
}

impl SessionInfo {
    pub(super) fn routine(&self, oid: u32) -> Option<Cow<'static, Routine>> {
        let built_in = oid.checked_sub(FIRST_BUILT_IN).and_then(|at| BUILT_IN.get(at as usize));
        built_in.map(Cow::Borrowed).or_else(|| Routine::of(self.object(oid)?).map(Cow::Owned))
    }

    pub(super) fn routines(&self) -> impl Iterator<Item = Cow<'static, Routine>> {
        let built_in = BUILT_IN.iter().filter(|routine| !routine.is_operator()).map(Cow::Borrowed);
        built_in.chain(self.objects().filter_map(Routine::of).map(Cow::Owned))
    }

    /// In the order of the search path, less those that an earlier one hides.
    pub(super) fn routines_named(&self, schema: Option<&str>, name: &str) -> Vec<Routine> {
        let mut found: Vec<Routine> = Vec::new();
        for schema in self.catalog.searched(&self.namespace, schema) {
            let built_in = built_in_named(name).filter(|_| schema.id == PG_CATALOG).cloned();
            let stored = self.catalog.functions_in(schema.id, name).into_iter();
            for routine in built_in.chain(stored.filter_map(|(object, _)| Routine::of(object))) {
                if found.iter().all(|other| other.parameter_oids() != routine.parameter_oids()) {
                    found.push(routine);
                }
            }
        }
        found
    }

    pub(super) fn routine_rows(&self, name: &str) -> Option<Vec<Row>> {
        Some(match name {
            "pg_proc" => self
                .routines()
                .map(|routine| {
                    match self.object(routine.oid).filter(|it| it.id >= Catalog::FIRST_USER_ID) {
                        Some(it) => routine
                            .row()
                            .and(row! { proowner: it.access.owner, proacl: self.access_list(it) }),
                        None => routine.row(),
                    }
                })
                .collect(),
            "pg_operator" => BUILT_IN
                .iter()
                .filter(|routine| routine.is_operator())
                .map(Routine::operator_row)
                .collect(),
            _ => return None,
        })
    }
}
