//! What upstream's catalog says of a table, and whether a mirror can follow it.

use frazil_types::{Column, Error, Precision, Result, SqlState, SqlType};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::value::{Charset, Kind};
use super::{Mysql, qualified, upstream_error};
use crate::Mirror;
use crate::capture::{TableName, not_ready};

const TABLE: &str = "
    SELECT table_schema, table_name, engine, coalesce(table_rows, 0) FROM information_schema.tables
    WHERE table_schema = ? AND table_name = ? AND table_type = 'BASE TABLE'";

const COLUMNS: &str = "
    SELECT column_name, data_type, column_type, coalesce(character_set_name, ''),
           coalesce(numeric_precision, character_octet_length, 0), coalesce(numeric_scale, 0),
           ordinal_position
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";

const KEY: &str = "
    SELECT column_name FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index";

/// A table as one mirror depends on it. It is stored in a cursor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// As the log spells them.
    pub database: String,
    pub table: String,
    /// One for each of the mirror's columns.
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// In a row of the log.
    pub place: usize,
    pub kind: Kind,
    /// What its text is read as.
    pub ty: SqlType,
}

pub struct Description {
    /// With every column.
    shape: Shape,
    pub key: Vec<String>,
    /// An estimate.
    pub rows: u64,
    engine: String,
    has_cascade: bool,
}

impl Description {
    pub async fn read(conn: &mut Conn, name: &TableName) -> Result<Self> {
        let names = (&name.schema, &name.name);
        let found = conn.exec_first(TABLE, names).await.map_err(upstream_error)?;
        let (database, table, engine, rows) = found.ok_or_else(|| {
            Error::new(SqlState::UndefinedTable, format!("{name} does not exist"))
                .with_hint("If it does, the user needs SELECT on it.")
        })?;
        let columns = conn.exec(COLUMNS, names).await.map_err(upstream_error)?;
        // The catalog shows constraints only to those who may change the table.
        let shown = conn.query_first(format!("SHOW CREATE TABLE {}", qualified(name))).await;
        let (_, definition): (Vec<u8>, Vec<u8>) =
            shown.map_err(upstream_error)?.unwrap_or_default();
        let has_cascade = String::from_utf8_lossy(&definition).lines().any(|line| {
            line.starts_with("  CONSTRAINT")
                && (line.contains(" CASCADE") || line.contains(" SET NULL"))
        });
        let shape = Shape { database, table, fields: columns.into_iter().map(field).collect() };
        let key = conn.exec(KEY, names).await.map_err(upstream_error)?;
        Ok(Self { shape, key, rows, engine, has_cascade })
    }

    pub fn columns(&self) -> Vec<Column> {
        self.shape.fields.iter().map(|field| Column::new(&field.name, field.ty.clone())).collect()
    }

    /// The first column of the key, if that is an integer.
    pub fn leading_integer(&self) -> Option<String> {
        let name = self.key.first()?;
        let field = self.shape.fields.iter().find(|field| field.name == *name)?;
        matches!(field.kind, Kind::Integer { .. }).then(|| name.clone())
    }

    pub fn fit(mut self, mirror: &Mirror, mysql: &Mysql) -> Result<Shape> {
        let table = &mirror.upstream;
        if self.engine != "InnoDB" {
            let fix = format!("Run upstream: ALTER TABLE {} ENGINE = InnoDB.", qualified(table));
            return Err(not_ready(format!("{table} has no transactions"), fix));
        } else if self.has_cascade && !mysql.ignores_cascades {
            let message = format!("a foreign key can change {table}, and MySQL does not log that");
            return Err(not_ready(
                message,
                "If it never does, give the source ignore.cascades = 'true'.",
            ));
        }
        for field in &mut self.shape.fields {
            let declared =
                mirror.columns.iter().find(|it| it.name.eq_ignore_ascii_case(&field.name));
            field.ty = match (&field.ty, declared.map(|column| column.ty.unrounded())) {
                (SqlType::Int2, Some(SqlType::Bool)) => SqlType::Int4,
                (SqlType::Time, Some(SqlType::Interval)) => SqlType::Interval,
                (ty, _) => ty.clone(),
            };
        }
        let places = mirror.places(&self.columns(), &self.key)?;
        let fields = Vec::from_iter(places.into_iter().map(|at| self.shape.fields[at].clone()));
        for Field { name, kind, .. } in &fields {
            if let Kind::Text(Charset(charset)) = kind
                && kind.encoding().is_none()
            {
                let what = format!("character set {charset}, in column \"{name}\",");
                return Err(Error::unsupported(what).with_hint("Leave the column out."));
            }
        }
        Ok(Shape { fields, ..self.shape })
    }
}

impl Shape {
    pub fn types(&self) -> impl Iterator<Item = &SqlType> {
        self.fields.iter().map(|field| &field.ty)
    }
}

/// `size` counts the digits of a number, or else bytes.
fn field(
    (name, ty, full_type, charset, size, scale, number): (
        String,
        String,
        String,
        String,
        u64,
        i16,
        usize,
    ),
) -> Field {
    use SqlType::*;
    let is_unsigned = full_type.contains(" unsigned");
    let wide = || Numeric(Some(Precision { digits: 20, scale: 0 }));
    let integer = |bits, signed, unsigned| {
        (Kind::Integer { bits, is_unsigned }, if is_unsigned { unsigned } else { signed })
    };
    let (kind, ty) = match ty.as_str() {
        "tinyint" => integer(8, Int2, Int2),
        "smallint" => integer(16, Int2, Int4),
        "mediumint" => integer(24, Int4, Int4),
        "int" => integer(32, Int4, Int8),
        "bigint" => integer(64, Int8, wide()),
        "float" => (Kind::Number, Float4),
        "double" => (Kind::Number, Float8),
        "decimal" => (Kind::Number, Numeric(Some(Precision { digits: size as u16, scale }))),
        "bit" => (
            Kind::Bits,
            if size == 1 {
                Bool
            } else if size < 64 {
                Int8
            } else {
                wide()
            },
        ),
        "year" => (Kind::Year, Int4),
        "date" => (Kind::Calendar, Date),
        "datetime" => (Kind::Calendar, Timestamp),
        "timestamp" => (Kind::Moment, TimestampTz),
        "time" => (Kind::Time, Time),
        "json" => (Kind::Json, Jsonb),
        "enum" => (Kind::Enum(labels(&full_type)), Varchar(None)),
        "set" => (Kind::Set(labels(&full_type)), Varchar(None)),
        "binary" => (Kind::Bytes { padded_to: size as usize }, Bytea),
        _ if charset.is_empty() => (Kind::Bytes { padded_to: 0 }, Bytea),
        _ => (Kind::Text(Charset(charset)), Varchar(None)),
    };
    Field { name, place: number.saturating_sub(1), kind, ty }
}

/// From `enum('a','it''s')`.
fn labels(full_type: &str) -> Vec<String> {
    let (mut labels, mut rest) = (Vec::new(), full_type.chars().peekable());
    while rest.any(|c| c == '\'') {
        let mut label = String::new();
        while let Some(c) = rest.next() {
            label.push(match c {
                '\'' if rest.next_if_eq(&'\'').is_none() => break,
                '\\' => match rest.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    escaped => escaped.unwrap_or(c),
                },
                _ => c,
            });
        }
        labels.push(label);
    }
    labels
}
