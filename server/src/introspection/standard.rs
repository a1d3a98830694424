//! `information_schema`, the SQL standard's view of the catalog.
//!
//! Table pickers look here, so unlike in Postgres it lists materialized views, and sources too.

use frazil_planner::catalog::Privilege::{
    Delete, Insert, References, Select, Trigger, Truncate, Update,
};
use frazil_planner::catalog::{Catalog, KeyKind, Object, Privilege};
use frazil_types::{Column, SqlType};

use super::class::{Class, Constraint, Rule, view_definition};
use super::routines::Routine;
use super::row::{Row, row};
use super::types::format_type;
use super::{SessionInfo, deparse};

const TABLE_PRIVILEGES: [Privilege; 7] =
    [Insert, Select, Update, Delete, Truncate, References, Trigger];
const COLUMN_PRIVILEGES: [Privilege; 4] = [Insert, Select, Update, References];

impl SessionInfo {
    pub(super) fn standard_rows(&self, name: &str) -> Option<Vec<Row>> {
        let tables =
            self.classes().filter(|class| !matches!(class.kind, 'i' | 'S') && !class.is_sink());
        let tables = tables.filter(|class| !self.is_others_temporary(class.object.parent.0));
        let tables = tables.filter(|class| self.has_some_privilege(class.object));
        let sql_routines = self.objects().filter_map(Routine::of);
        Some(match name {
            "information_schema_catalog_name" | "character_sets" => vec![row! {}],
            "schemata" => self.schemas().map(|schema| row! { schema_name: &schema.name, schema_owner: self.owner_name(schema) }).collect(),
            "tables" => tables.map(|class| table_name(class.object).and(row! {
                table_type: match class.kind {
                    _ if class.object.is_temporary() => "LOCAL TEMPORARY",
                    'r' => "BASE TABLE",
                    'f' => "FOREIGN",
                    _ => "VIEW",
                },
                is_insertable_into: class.table().is_some(),
            })).collect(),
            "columns" => tables.flat_map(|class| {
                class.object.live_columns().map(move |(at, column)| self.column_row(class, at, column))
            }).collect(),
            "views" => self.classes_of_kind('v').map(|Class { object, .. }| {
                table_name(object).and(row! { view_definition: view_definition(object) })
            }).collect(),
            "view_table_usage" => self.classes_of_kind('v').flat_map(|Class { object: view, .. }| {
                let used = view.uses.iter().filter_map(|id| self.class(id.0));
                used.map(|used| table_name(used.object).and(row! { view_schema: &view.schema, view_name: &view.name }))
            }).collect(),
            "table_privileges" | "role_table_grants" => tables.filter(|class| class.id() >= Catalog::FIRST_USER_ID).flat_map(|class| {
                TABLE_PRIVILEGES.into_iter().flat_map(move |privilege| {
                    let rows = self.privilege_rows(class.object, &[privilege]).into_iter();
                    rows.map(move |grant| table_name(class.object).and(grant).and(row! { with_hierarchy: privilege == Select }))
                })
            }).collect(),
            "column_privileges" | "role_column_grants" => tables.filter(|class| class.id() >= Catalog::FIRST_USER_ID).flat_map(|class| {
                class.object.live_columns().flat_map(move |(_, column)| self.privilege_rows(class.object, &COLUMN_PRIVILEGES).into_iter().map(move |grant| {
                    table_name(class.object).and(grant).and(row! { column_name: &column.name })
                }))
            }).collect(),
            "foreign_tables" => tables.filter(|class| class.kind == 'f').map(|class| row! {
                foreign_table_schema: &class.object.schema, foreign_table_name: class.name(),
                foreign_server_name: class.connector(),
            }).collect(),
            "constraint_table_usage" => self.constraints().filter(|constraint| matches!(constraint.rule, Rule::Key(_)))
                .map(|key| constraint_name(&key).and(table_name(key.table))).collect(),
            "table_constraints" => self.constraints().map(|constraint| {
                let nulls_distinct = match constraint.rule {
                    Rule::Key(key) if key.kind != KeyKind::Primary => Some(!key.nulls_are_equal),
                    _ => None,
                };
                let kind = row! { constraint_type: constraint.kind(), nulls_distinct: nulls_distinct };
                constraint_name(&constraint).and(table_name(constraint.table)).and(kind)
            }).collect(),
            "check_constraints" => self.constraints().filter_map(|constraint| {
                let clause = match constraint.rule {
                    Rule::Key(_) => return None,
                    Rule::NotNull => format!("{} IS NOT NULL", constraint.column_names()),
                    Rule::Check(check) => deparse::check(check, constraint.table, false),
                };
                Some(constraint_name(&constraint).and(row! { check_clause: clause }))
            }).collect(),
            "constraint_column_usage" => self.constraints().flat_map(|constraint| column_usage(&constraint)).collect(),
            "key_column_usage" => {
                let keys = self.constraints().filter(|constraint| matches!(constraint.rule, Rule::Key(_)));
                let columns = keys.flat_map(|key| column_usage(&key).into_iter().zip(1..));
                columns.map(|(column, number)| column.and(row! { ordinal_position: number })).collect()
            }
            "sequences" => self.all_sequences()
                .filter(|(_, sequence)| !sequence.owner.as_ref().is_some_and(|owner| owner.is_identity))
                .map(|(object, sequence)| row! {
                    sequence_schema: &object.schema, sequence_name: &object.name,
                    data_type: sequence.ty.to_string(), numeric_precision: sequence.ty.size() * 8,
                    start_value: sequence.start, minimum_value: sequence.min, maximum_value: sequence.max,
                    increment: sequence.increment, cycle_option: sequence.cycles,
                }).collect(),
            "routines" => sql_routines.map(|routine| {
                let (function, returns) = (&routine.function, routine.result_type());
                specific_name(&routine).and(row! {
                    routine_schema: &routine.schema, routine_name: &routine.name,
                    data_type: data_type(&returns), type_udt_name: returns.internal_name(),
                    routine_definition: &function.body,
                    is_deterministic: function.volatility == 'i', is_null_call: function.is_strict,
                })
            }).collect(),
            "parameters" => sql_routines.flat_map(|routine| parameters(&routine)).collect(),
            _ => return None,
        })
    }

    fn column_row(&self, class: Class, at: usize, Column { name, ty }: &Column) -> Row {
        let identity = self.identity(class, at).map_or(row! {}, |(sequence, is_always)| row! {
            is_identity: true, identity_generation: if is_always { "ALWAYS" } else { "BY DEFAULT" },
            identity_start: sequence.start,
            identity_increment: sequence.increment, identity_maximum: sequence.max,
            identity_minimum: sequence.min, identity_cycle: sequence.cycles,
        });
        let default = match self.column_default(class, at) {
            value if class.is_generated(at) => {
                row! { is_generated: "ALWAYS", generation_expression: value }
            }
            value => row! { column_default: value },
        };
        table_name(class.object).and(limits(ty)).and(identity).and(default).and(row! {
            column_name: name, ordinal_position: at + 1, dtd_identifier: at + 1,
            is_nullable: !class.is_not_null(at),
            data_type: data_type(ty), udt_name: ty.internal_name(), is_updatable: class.table().is_some(),
        })
    }
}

fn table_name(object: &Object) -> Row {
    row! { table_schema: &object.schema, table_name: &object.name }
}

fn constraint_name(constraint: &Constraint) -> Row {
    row! { constraint_schema: &constraint.table.schema, constraint_name: &constraint.name }
}

fn specific_name(routine: &Routine) -> Row {
    row! { specific_schema: &routine.schema, specific_name: format!("{}_{}", routine.name, routine.oid) }
}

fn column_usage(constraint: &Constraint) -> Vec<Row> {
    let columns = constraint
        .columns
        .iter()
        .map(|&at| row! { column_name: &constraint.table.columns[at].name });
    columns
        .map(|column| constraint_name(constraint).and(table_name(constraint.table)).and(column))
        .collect()
}

fn parameters(routine: &Routine) -> Vec<Row> {
    let inputs = routine.function.parameters.iter().map(|column| (column, "IN"));
    let all = inputs.chain(routine.table_columns().iter().map(|column| (column, "OUT")));
    let rows = all.zip(1..).map(|((Column { name, ty }, mode), number)| {
        specific_name(routine).and(row! {
            ordinal_position: number, dtd_identifier: number, parameter_mode: mode,
            parameter_name: Some(name).filter(|name| !name.is_empty()),
            data_type: data_type(ty), udt_name: ty.internal_name(),
        })
    });
    rows.collect()
}

fn data_type(ty: &SqlType) -> String {
    if ty.element().is_some() { "ARRAY".into() } else { format_type(ty, None) }
}

/// The lengths and precisions of a column's type.
fn limits(ty: &SqlType) -> Row {
    match ty {
        SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) => {
            row! { character_maximum_length: *length, character_octet_length: i64::from(*length) * 4 }
        }
        SqlType::Text | SqlType::Varchar(None) | SqlType::Char(None) => {
            row! { character_octet_length: 1 << 30 }
        }
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => {
            row! { numeric_precision: ty.size() * 8, numeric_precision_radix: 2, numeric_scale: 0 }
        }
        SqlType::Float4 => {
            row! { numeric_precision: f32::MANTISSA_DIGITS, numeric_precision_radix: 2 }
        }
        SqlType::Float8 => {
            row! { numeric_precision: f64::MANTISSA_DIGITS, numeric_precision_radix: 2 }
        }
        SqlType::Numeric(precision) => row! {
            numeric_precision: precision.map(|precision| u32::from(precision.digits)),
            numeric_precision_radix: 10,
            numeric_scale: precision.map(|precision| precision.scale),
        },
        SqlType::Rounded(_, digits) => row! { datetime_precision: u32::from(*digits) },
        SqlType::Date => row! { datetime_precision: 0 },
        SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz | SqlType::Interval => {
            row! { datetime_precision: 6 }
        }
        _ => row! {},
    }
}
