//! `pg_type`, and the relations that say how types convert and compare.

use frazil_types::{Coercion, Datum, Precision, SqlType, coercion};

use super::routines;
use super::row::{Row, row};

const DEFAULT_COLLATION: u32 = 100;
const C_COLLATION: u32 = 950;

/// The oid of each default B-tree operator class, its family, and the type that it orders.
#[rustfmt::skip]
const OPERATOR_CLASSES: &[(u32, u32, &str)] = &[
    (1978, 1976, "int4"), (1979, 1976, "int2"), (1981, 1989, "oid"), (3122, 434, "date"),
    (3123, 1970, "float8"), (3124, 1976, "int8"), (3125, 1988, "numeric"), (3126, 1994, "text"),
    (3127, 434, "timestamptz"), (3128, 434, "timestamp"), (10000, 397, "anyarray"),
    (10003, 424, "bool"), (10004, 426, "bpchar"), (10006, 428, "bytea"), (10007, 429, "char"),
    (10012, 1970, "float4"), (10022, 1982, "interval"), (10028, 1994, "name"),
    (10034, 2994, "record"), (10038, 1996, "time"), (10065, 2968, "uuid"), (10088, 4033, "jsonb"),
];

/// How Postgres would lay out a value, which clients read as facts about its type.
pub(super) struct Layout {
    pub by_value: bool,
    pub alignment: char,
    pub storage: char,
}

impl Layout {
    pub fn of(ty: &SqlType) -> Self {
        let alignment = match (ty, ty.size()) {
            (SqlType::Array(element), _) if Self::of(element).alignment == 'd' => 'd',
            (SqlType::Name | SqlType::Uuid, _) | (_, 1) => 'c',
            (_, 2) => 's',
            (_, 8..) => 'd',
            _ => 'i',
        };
        let storage = match ty {
            SqlType::Numeric(_) => 'm',
            SqlType::Int2Vector | SqlType::OidVector => 'p',
            _ if ty.size() < 0 => 'x',
            _ => 'p',
        };
        Self { by_value: (1..=8).contains(&ty.size()), alignment, storage }
    }
}

pub(super) fn collation(ty: &SqlType) -> u32 {
    match ty {
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => DEFAULT_COLLATION,
        SqlType::Name => C_COLLATION,
        SqlType::Array(element) => collation(element),
        _ => 0,
    }
}

pub(super) fn operator_class(ty: &SqlType) -> u32 {
    let name = match ty {
        SqlType::Varchar(_) | SqlType::Map(_) => "text",
        SqlType::Reg(_) => "oid",
        _ if ty.element().is_some() => "anyarray",
        _ => ty.internal_name(),
    };
    OPERATOR_CLASSES.iter().find(|class| class.2 == name).map_or(0, |class| class.0)
}

pub(super) fn with_oid(oid: u32) -> Option<SqlType> {
    SqlType::from_oid(oid).or_else(|| SqlType::built_in().find(|ty| ty.oid() == oid))
}

/// With a packed modifier, or -1 for none. With no word on the modifier, the type's plain name.
pub(super) fn format_type(ty: &SqlType, modifier: Option<i32>) -> String {
    let packed = modifier.and_then(|modifier| u32::try_from(modifier.checked_sub(4)?).ok());
    let ty = ty.unrounded();
    match (ty, modifier) {
        (SqlType::Array(element), _) => format_type(element, modifier) + "[]",
        (SqlType::Char(_), None) => "character".into(),
        (SqlType::Char(_), _) if packed.is_none() => "bpchar".into(),
        (SqlType::Char(_), _) => SqlType::Char(packed).to_string(),
        (SqlType::Varchar(_), _) => SqlType::Varchar(packed).to_string(),
        (SqlType::Numeric(_), _) => {
            let unpack = |packed: u32| Precision {
                digits: (packed >> 16) as u16,
                scale: ((packed & 0x7ff) ^ 0x400) as i16 - 0x400,
            };
            SqlType::Numeric(packed.map(unpack)).to_string()
        }
        (
            SqlType::Timestamp | SqlType::TimestampTz | SqlType::Time | SqlType::Interval,
            Some(digits @ 0..),
        ) => {
            // An interval's modifier has its fields in the upper half.
            ty.clone().rounded((digits & 0xffff).min(6) as u8).to_string()
        }
        _ => ty.to_string(),
    }
}

/// The functions that Postgres would use for a type's input, output, receive and send. Drivers tell
/// arrays from other types by these names.
pub(super) fn conversion_functions(ty: &SqlType) -> [String; 4] {
    let name = ty.internal_name();
    let stem = match ty {
        SqlType::Array(_) => "array_".to_owned(),
        SqlType::Numeric(_)
        | SqlType::Uuid
        | SqlType::Json
        | SqlType::Jsonb
        | SqlType::JsonPath => format!("{name}_"),
        _ if matches!(ty.category(), 'D' | 'T' | 'P') => format!("{name}_"),
        _ => name.to_owned(),
    };
    ["in", "out", "recv", "send"].map(|direction| format!("{stem}{direction}"))
}

pub(super) fn rows(name: &str) -> Option<Vec<Row>> {
    Some(match name {
        "pg_type" => SqlType::built_in().map(|ty| type_row(&ty)).collect(),
        "pg_cast" => casts(),
        "pg_opclass" => OPERATOR_CLASSES.iter().map(|&(oid, family, name)| row! {
            oid: oid, opcname: format!("{}_ops", name.trim_start_matches("any")), opcfamily: family,
            opcintype: SqlType::built_in().find(|ty| ty.internal_name() == name).map(|ty| ty.oid()),
        }).collect(),
        "pg_collation" => vec![
            row! { oid: DEFAULT_COLLATION, collname: "default", collprovider: 'd' },
            row! { oid: C_COLLATION, collname: "C", collprovider: 'c', collcollate: "C", collctype: "C" },
            row! { oid: 951, collname: "POSIX", collprovider: 'c', collcollate: "POSIX", collctype: "POSIX" },
        ],
        _ => return None,
    })
}

fn type_row(ty: &SqlType) -> Row {
    let layout = Layout::of(ty);
    let [input, output, receive, send] = conversion_functions(ty).map(|name| {
        let oid = routines::built_in_named(&name).next().map_or(0, |routine| routine.oid);
        Datum::Reg(oid, name)
    });
    let is_array = matches!(ty, SqlType::Array(_));
    let element = if *ty == SqlType::Name { Some(&SqlType::InternalChar) } else { ty.element() };
    row! {
        oid: ty.oid(), typname: ty.internal_name(), typlen: ty.size(),
        typtype: if ty.category() == 'P' { 'p' } else { 'b' },
        typcategory: ty.category(), typispreferred: ty.is_preferred(),
        typelem: element.map_or(0, SqlType::oid),
        typarray: if is_array { 0 } else { ty.array_oid() },
        typinput: input, typoutput: output, typreceive: receive, typsend: send,
        typbyval: layout.by_value, typalign: layout.alignment, typstorage: layout.storage,
        typcollation: collation(ty),
    }
}

/// As in Postgres, those that go through text or apply to each element are not listed.
fn casts() -> Vec<Row> {
    let types: Vec<_> =
        SqlType::built_in().filter(|ty| !matches!(ty.category(), 'A' | 'P')).collect();
    let pairs = types.iter().flat_map(|from| types.iter().map(move |to| (from, to)));
    let listed = pairs.filter(|(from, to)| from != to).filter_map(|(from, to)| {
        let is_through_text = (from.category() == 'S') != (to.category() == 'S');
        let context = match coercion(from, to)? {
            Coercion::Implicit => 'i',
            _ if is_through_text => return None,
            Coercion::Assignment => 'a',
            Coercion::Explicit => 'e',
        };
        Some(row! { castsource: from.oid(), casttarget: to.oid(), castcontext: context })
    });
    listed.zip(10_100..).map(|(cast, oid)| cast.and(row! { oid: oid })).collect()
}
