//! What the options ask of the table itself: its format, its partitions and its order.

use std::collections::HashMap;

use frazil_types::{Error, Result};
use iceberg::TableIdent;
use iceberg::spec::{
    FormatVersion, NestedField, NestedFieldRef, NullOrder, PartitionSpec, Schema, SortDirection,
    SortField, SortOrder, Transform, Type,
};
use iceberg_catalog_rest::CreateTableRequest;

use super::options::{SinkOptions, find_column};
use crate::connection::invalid;
use crate::table::{Table, check_partition_field};
use crate::upkeep::CREATED_PROPERTY;

/// The request that creates a table with this schema, as the options describe it.
pub fn new_table(name: &str, schema: Schema, options: &SinkOptions) -> Result<CreateTableRequest> {
    let version = (options.format_version.unwrap_or(FormatVersion::V2) as u8).to_string();
    let mut properties = HashMap::from([
        ("format-version", version.as_str()),
        (CREATED_PROPERTY, "true"),
        ("write.parquet.compression-codec", options.files.codec),
        // Each metadata file lists every snapshot, so keeping all of them takes quadratic space.
        ("write.metadata.delete-after-commit.enabled", "true"),
        ("write.metadata.previous-versions-max", "20"),
    ]);
    if options.copies_on_write {
        let modes = ["write.delete.mode", "write.update.mode", "write.merge.mode"];
        properties.extend(modes.map(|mode| (mode, "copy-on-write")));
    }
    let spec = options.partition_by.as_deref().map(|list| partition_spec(list, &schema));
    let order = options.order_key.as_deref().map(|list| sort_order(list, &schema));
    Ok(CreateTableRequest {
        name: name.to_owned(),
        location: None,
        partition_spec: spec.transpose()?.map(PartitionSpec::into_unbound),
        write_order: order.transpose()?,
        schema,
        stage_create: Some(false),
        properties: properties
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    })
}

/// Fails if an option says otherwise than the table. One that is left out takes the table's word.
pub fn check_existing(name: &TableIdent, table: &Table, options: &SinkOptions) -> Result<()> {
    let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
    let differs = |option: &str, found: Vec<String>| {
        let found =
            if found.is_empty() { "none".into() } else { format!("'{}'", found.join(", ")) };
        let message = format!(
            "option \"{option}\" does not match Iceberg table \"{name}\", which has {found}"
        );
        Err(invalid(message).with_hint("Leave the option out to write the table as it is."))
    };
    let term = |source_id: i32, transform: Transform| {
        let column = schema.name_by_field_id(source_id).unwrap_or_default();
        match transform {
            Transform::Identity => column.to_owned(),
            Transform::Bucket(count) => format!("bucket({count},{column})"),
            Transform::Truncate(width) => format!("truncate({width},{column})"),
            _ => format!("{transform}({column})"),
        }
    };
    if options.format_version.is_some_and(|version| version != metadata.format_version()) {
        return differs("format_version", vec![(metadata.format_version() as u8).to_string()]);
    }
    if let Some(list) = &options.partition_by {
        let terms = |spec: &PartitionSpec| -> Vec<_> {
            let fields = spec.fields().iter().filter(|field| field.transform != Transform::Void);
            fields.map(|field| term(field.source_id, field.transform)).collect()
        };
        let found = terms(metadata.default_partition_spec());
        if found != terms(&partition_spec(list, schema)?) {
            return differs("partition_by", found);
        }
    }
    let found = &metadata.default_sort_order().fields;
    if let Some(list) = &options.order_key
        && *found != sort_order(list, schema)?.fields
    {
        let describe = |field: &SortField| {
            let direction =
                if field.direction == SortDirection::Ascending { "asc" } else { "desc" };
            let nulls = if field.null_order == NullOrder::First { "first" } else { "last" };
            format!("{} {direction} nulls {nulls}", term(field.source_id, field.transform))
        };
        return differs("order_key", found.iter().map(describe).collect());
    }
    Ok(())
}

fn partition_spec(list: &str, schema: &Schema) -> Result<PartitionSpec> {
    const OPTION: &str = "partition_by";
    let mut spec = PartitionSpec::builder(schema.clone());
    for term in split_list(list) {
        let Term { column, field, transform } = parse_term(OPTION, term, schema)?;
        let result =
            transform.result_type(&field.field_type).map_err(|e| misfit(OPTION, term, e))?;
        check_partition_field(transform, &result)?;
        let name = partition_name(column, field.id, transform);
        spec = spec
            .add_partition_field(column, name, transform)
            .map_err(|e| misfit(OPTION, term, e))?;
    }
    spec.build().map_err(|error| misfit(OPTION, list, error))
}

/// The name goes into an Avro schema, which takes only letters, digits and underscores.
fn partition_name(column: &str, id: i32, transform: Transform) -> String {
    let is_plain = column.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !column.starts_with(|c: char| c.is_ascii_digit());
    let stem = if is_plain { column.to_owned() } else { format!("column_{id}") };
    match transform {
        Transform::Identity => stem,
        Transform::Bucket(_) => stem + "_bucket",
        Transform::Truncate(_) => stem + "_trunc",
        Transform::Void => stem + "_null",
        _ => format!("{stem}_{transform}"),
    }
}

/// As in Iceberg, and unlike in Postgres, NULL is by default the lowest value.
fn sort_order(list: &str, schema: &Schema) -> Result<SortOrder> {
    const OPTION: &str = "order_key";
    let mut order = SortOrder::builder();
    for mut term in split_list(list) {
        let mut take_last = |words: &[&str]| {
            let rest = words.iter().rev().try_fold(term, |rest, word| {
                let (rest, last) = rest.rsplit_once(char::is_whitespace)?;
                last.eq_ignore_ascii_case(word).then(|| rest.trim_end())
            });
            rest.map(|rest| term = rest).is_some()
        };
        let (first, last) = (take_last(&["nulls", "first"]), take_last(&["nulls", "last"]));
        let descends = !take_last(&["asc"]) && take_last(&["desc"]);
        let Term { field, transform, .. } = parse_term(OPTION, term, schema)?;
        order.with_sort_field(SortField {
            source_id: field.id,
            transform,
            direction: if descends { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if last || descends && !first { NullOrder::Last } else { NullOrder::First },
        });
    }
    order.with_order_id(1).build(schema).map_err(|error| misfit(OPTION, list, error))
}

fn misfit(option: &str, term: &str, error: iceberg::Error) -> Error {
    invalid(format!("\"{term}\" cannot be used in option \"{option}\": {}", error.message()))
}

/// Splits at the commas that are outside parentheses and quotes.
fn split_list(list: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0i32, false);
    let is_separator = |c: char| {
        match c {
            '"' => is_quoted = !is_quoted,
            '(' if !is_quoted => depth += 1,
            ')' if !is_quoted => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && !is_quoted
    };
    list.split(is_separator).map(str::trim).collect()
}

struct Term<'a> {
    column: &'a str,
    field: &'a NestedField,
    transform: Transform,
}

/// A column, or a transform of one: `day(ts)`, `bucket(8,id)`.
fn parse_term<'a>(option: &str, term: &str, schema: &'a Schema) -> Result<Term<'a>> {
    let call = term.strip_suffix(')').and_then(|call| call.split_once('('));
    let (function, arguments) = call.unwrap_or(("identity", term));
    let number = |text: &str| text.parse::<i32>().ok().filter(|n| *n > 0).map(i32::unsigned_abs);
    let (size, name) = match split_list(arguments)[..] {
        [name] => (None, Some(name)),
        [size, name] | [name, size] if number(size).is_some() => (number(size), Some(name)),
        _ => (None, None),
    };
    let transform = match (function.trim().to_ascii_lowercase().as_str(), size) {
        ("identity", None) => Some(Transform::Identity),
        ("year" | "years", None) => Some(Transform::Year),
        ("month" | "months", None) => Some(Transform::Month),
        ("day" | "days", None) => Some(Transform::Day),
        ("hour" | "hours", None) => Some(Transform::Hour),
        ("void", None) => Some(Transform::Void),
        ("bucket", Some(count)) => Some(Transform::Bucket(count)),
        ("truncate", Some(width)) => Some(Transform::Truncate(width)),
        _ => None,
    };
    let (transform, name) = transform.zip(name).ok_or_else(|| {
        invalid(format!("invalid term \"{term}\" in option \"{option}\"")).with_hint(
            "Write a column, identity(c), year(c), month(c), day(c), hour(c), bucket(n,c), \
             truncate(n,c) or void(c).",
        )
    })?;
    let mut fields = Vec::new();
    list_fields(schema, schema.as_struct().fields(), &mut fields);
    let names: Vec<_> = fields.iter().map(|(name, _)| *name).collect();
    let (column, field) = fields[find_column(option, name, &names)?];
    Ok(Term { column, field, transform })
}

/// The columns and the fields of their structs, under their full names.
fn list_fields<'a>(
    schema: &'a Schema,
    fields: &'a [NestedFieldRef],
    listed: &mut Vec<(&'a str, &'a NestedField)>,
) {
    for field in fields {
        listed.extend(schema.name_by_field_id(field.id).map(|name| (name, field.as_ref())));
        if let Type::Struct(within) = &*field.field_type {
            list_fields(schema, within.fields(), listed);
        }
    }
}
