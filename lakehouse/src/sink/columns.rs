//! The sink's columns, and the fields of the Iceberg table that take them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use frazil_types::{Batch, ChangeBatch, Column, Error, Notice, Result, SqlState, SqlType};
use iceberg::TableIdent;
use iceberg::spec::{FormatVersion, NestedField, NestedFieldRef, Schema, Type};

use super::convert::{convert, converted_type, iceberg_type, is_unbounded_numeric, part_types};
use crate::table::{Table, misuse};

/// How many values that do not fit are reported by one delivery.
const MAX_MISFITS: usize = 1000;

pub struct Columns {
    input: Vec<Column>,
    /// The SQL type of each column after conversion.
    pub types: Vec<SqlType>,
}

impl Columns {
    pub fn new(input: Vec<Column>, notices: &mut Vec<Notice>) -> Result<Self> {
        if input.is_empty() {
            return Err(Error::unsupported("an Iceberg sink with no columns"));
        }
        check_names(&input)?;
        for Column { name, ty } in &input {
            check_type(&format!("column \"{name}\""), ty, notices)?;
        }
        let types = input.iter().map(|column| converted_type(&column.ty)).collect();
        Ok(Self { input, types })
    }

    pub fn input_types(&self, columns: &[usize]) -> Vec<SqlType> {
        columns.iter().map(|&column| self.input[column].ty.clone()).collect()
    }

    /// The schema of a new table. No field is required, or an identifier: NULL may be in a key.
    pub fn schema(&self) -> Result<Schema> {
        let mut last_id = self.input.len() as i32;
        let fields = (1..).zip(self.input.iter().zip(&self.types)).map(|(id, (column, ty))| {
            Arc::new(NestedField::optional(id, &column.name, iceberg_type(ty, &mut last_id)))
        });
        Schema::builder().with_fields(fields).build().map_err(misuse)
    }

    /// The table's field for each column, if the sink can write to this table.
    pub fn match_fields(&self, name: &TableIdent, table: &Table) -> Result<Vec<NestedFieldRef>> {
        let metadata = &table.metadata;
        let unsupported = |kind: &str| {
            Error::unsupported(format_args!("writing to Iceberg table \"{name}\", which {kind},"))
        };
        if metadata.format_version() != FormatVersion::V2 {
            let version = metadata.format_version() as u8;
            return Err(unsupported(&format!("has format version {version}")));
        }
        // An older spec counts too: position deletes apply only within their own partition.
        if metadata.partition_specs_iter().any(|spec| !spec.fields().is_empty()) {
            return Err(unsupported("is or was partitioned"));
        }

        let fields = metadata.current_schema().as_struct().fields();
        if let Some(field) = fields.iter().find(|field| field.required) {
            let message =
                format!("column \"{}\" of Iceberg table \"{name}\" is required", field.name);
            return Err(Error::new(SqlState::NotNullViolation, message)
                .with_hint("A sink may write NULL to any column, so make it optional."));
        }
        let match_field = |(column, ty): (&Column, &SqlType)| {
            let subject = format!("column \"{}\" of Iceberg table \"{name}\"", column.name);
            let Some(field) = fields.iter().find(|field| field.name == column.name) else {
                let message = format!("{subject} does not exist");
                return Err(Error::new(SqlState::UndefinedColumn, message));
            };
            let (found, written) = (&field.field_type, iceberg_type(ty, &mut 0));
            if !is_same_type(found, &written) {
                let (found, written) = (describe(found), describe(&written));
                let message =
                    format!("{subject} is of type {found}, but the sink writes {written}");
                return Err(Error::new(SqlState::DatatypeMismatch, message)
                    .with_hint("Cast the column in the sink's query."));
            }
            Ok(field.clone())
        };
        self.input.iter().zip(&self.types).map(match_field).collect()
    }

    /// The rows as Iceberg holds them. Inserted values that do not fit are added to `misfits`.
    pub fn convert(&self, changes: &ChangeBatch, misfits: &mut Vec<Error>) -> Result<Batch> {
        let convert = |(column, array): (&Column, &ArrayRef)| {
            let mut report = |row: usize, state: SqlState, reason: &str| {
                if changes.weights()[row] > 0 && misfits.len() < MAX_MISFITS {
                    let message =
                        format!("column \"{}\" is NULL in Iceberg: {reason}", column.name);
                    misfits.push(Error::new(state, message));
                }
            };
            convert(array, &column.ty, &mut report)
        };
        let columns = self.input.iter().zip(changes.rows().columns()).map(convert);
        Ok(Batch::new(columns.collect::<Result<_>>()?, changes.len()))
    }
}

fn check_names(columns: &[Column]) -> Result<()> {
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(Column { name, .. }) => {
            let message = format!("column \"{name}\" specified more than once");
            Err(Error::new(SqlState::DuplicateColumn, message))
        }
        None => Ok(()),
    }
}

/// Says where a value of `ty`, which `subject` names, changes on its way to Iceberg.
fn check_type(subject: &str, ty: &SqlType, notices: &mut Vec<Notice>) -> Result<()> {
    match ty {
        SqlType::Struct(fields) if fields.is_empty() => {
            return Err(Error::unsupported("a struct with no fields in an Iceberg sink"));
        }
        SqlType::Struct(fields) => check_names(fields)?,
        ty if is_unbounded_numeric(ty) => notices.push(Notice(format!(
            "{subject} of type {ty} is written as decimal(38,10), and a value that does not fit \
             as NULL; cast it to numeric(p,s) to choose otherwise"
        ))),
        ty if ty.category() != 'S' && converted_type(ty) == SqlType::Text => {
            let notice =
                format!("{subject} is written as text, since Iceberg has no {} type", ty.base());
            notices.push(Notice(notice));
            return Ok(());
        }
        _ => {}
    }
    let part = format!("a part of {}", subject.trim_start_matches("a part of "));
    part_types(ty).into_iter().try_for_each(|ty| check_type(&part, ty, notices))
}

/// Whether two types differ in nothing but the ids of the fields within them.
fn is_same_type(a: &Type, b: &Type) -> bool {
    let same = |a: &NestedFieldRef, b: &NestedFieldRef| {
        a.name == b.name && a.required == b.required && is_same_type(&a.field_type, &b.field_type)
    };
    match (a, b) {
        (Type::List(a), Type::List(b)) => same(&a.element_field, &b.element_field),
        (Type::Map(a), Type::Map(b)) => {
            same(&a.key_field, &b.key_field) && same(&a.value_field, &b.value_field)
        }
        (Type::Struct(a), Type::Struct(b)) => {
            let (a, b) = (a.fields(), b.fields());
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        _ => a == b,
    }
}

/// As `Display` does, but with what lies within a list, a map or a struct.
fn describe(ty: &Type) -> String {
    let part = |field: &NestedFieldRef| {
        let required = if field.required { " not null" } else { "" };
        format!("{} {}{required}", field.name, describe(&field.field_type))
    };
    match ty {
        Type::List(list) => format!("list<{}>", part(&list.element_field)),
        Type::Map(map) => format!("map<{}, {}>", part(&map.key_field), part(&map.value_field)),
        Type::Struct(fields) => {
            format!("struct<{}>", fields.fields().iter().map(part).collect::<Vec<_>>().join(", "))
        }
        _ => ty.to_string(),
    }
}
