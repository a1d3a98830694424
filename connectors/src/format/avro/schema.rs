//! An Avro schema, and the columns that it stands for.

use std::collections::HashMap;

use apache_avro::schema::{DecimalSchema, Name, RecordSchema};
use apache_avro::{AvroResult, Schema};
use frazil_types::{Column, Error, Precision, Result, SqlType};

/// How deep a value, or a type that is turned into columns, may nest.
pub const MAX_DEPTH: usize = 64;

/// A schema, with every named type that it may refer to.
pub struct Parsed {
    pub root: Schema,
    names: HashMap<Name, Schema>,
}

impl Parsed {
    /// `others` are the schemas that it refers to.
    pub fn new(text: &str, others: &[&str]) -> AvroResult<Self> {
        let (root, others) = Schema::parse_str_with_list(text, others)?;
        let (mut names, mut pending) =
            (HashMap::new(), Vec::from_iter(others.iter().chain([&root])));
        while let Some(schema) = pending.pop() {
            let name = match schema {
                Schema::Ref { .. } => None,
                Schema::Decimal(decimal) => decimal.inner.name(),
                _ => schema.name(),
            };
            names.extend(name.map(|name| (name.clone(), schema.clone())));
            match schema {
                Schema::Array(array) => pending.push(&array.items),
                Schema::Map(map) => pending.push(&map.types),
                Schema::Union(union) => pending.extend(union.variants()),
                Schema::Record(record) => pending.extend(record.fields.iter().map(|it| &it.schema)),
                _ => {}
            }
        }
        Ok(Self { root, names })
    }

    pub fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.names.get(name).unwrap_or(schema),
            _ => schema,
        }
    }

    /// What a union with null holds otherwise, or else the schema itself.
    pub fn non_null<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        let Schema::Union(union) = schema else { return self.resolve(schema) };
        match union.variants() {
            [Schema::Null, other] | [other, Schema::Null] | [other] => self.resolve(other),
            _ => schema,
        }
    }

    pub fn record(&self) -> Result<&RecordSchema> {
        match self.non_null(&self.root) {
            Schema::Record(record) => Ok(record),
            _ => Err(Error::unsupported("an Avro schema that is not a record")),
        }
    }

    /// `jsonb` stands for what SQL has no type for. `within` are the records around this one.
    fn sql_type<'a>(&'a self, schema: &'a Schema, maps: Maps, within: &[&'a Name]) -> SqlType {
        use SqlType::*;
        match self.non_null(schema) {
            Schema::Boolean => Bool,
            Schema::Int => Int4,
            Schema::Long => Int8,
            Schema::Float => Float4,
            Schema::Double => Float8,
            Schema::Bytes | Schema::Fixed(_) => Bytea,
            Schema::String | Schema::Enum(_) | Schema::Null => Varchar(None),
            Schema::Decimal(DecimalSchema { precision: digits @ ..=38, scale, .. }) => {
                Numeric(Some(Precision { digits: *digits as u16, scale: *scale as i16 }))
            }
            Schema::Decimal(_) | Schema::BigDecimal => SqlType::NUMERIC,
            Schema::Uuid => Uuid,
            Schema::Date => Date,
            Schema::TimeMillis | Schema::TimeMicros => Time,
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => {
                TimestampTz
            }
            Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Timestamp,
            Schema::Duration => Interval,
            Schema::Array(array) => match self.sql_type(&array.items, maps, within) {
                Array(_) => Jsonb,
                element => SqlType::array_of(element),
            },
            Schema::Map(map) if maps == Maps::Map => {
                SqlType::map_of(Varchar(None), self.sql_type(&map.types, maps, within))
            }
            Schema::Record(record)
                if !within.contains(&&record.name) && !record.fields.is_empty() =>
            {
                Struct(self.columns(record, maps, within).into())
            }
            Schema::Map(_) | Schema::Record(_) | Schema::Union(_) | Schema::Ref { .. } => Jsonb,
        }
    }

    pub fn columns<'a>(
        &'a self,
        record: &'a RecordSchema,
        maps: Maps,
        within: &[&'a Name],
    ) -> Vec<Column> {
        let within = [within, &[&record.name]].concat();
        let ty = |schema| self.sql_type(schema, maps, &within);
        record.fields.iter().map(|field| Column::new(&field.name, ty(&field.schema))).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Maps {
    Map,
    Jsonb,
}
