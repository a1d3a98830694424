//! What Postgres's `pg_type` says of each type. Postgres has no map, so a client is told `text`.

use std::fmt;

use super::{Column, Precision, Pseudo, RegKind, SqlType};

struct Entry {
    name: &'static str,
    internal_name: &'static str,
    array_name: &'static str,
    oid: u32,
    /// Zero if there is no array of the type.
    array_oid: u32,
    size: i16,
    category: char,
}

macro_rules! entry {
    ($name:literal, $internal:literal, $oid:literal, $array:literal, $size:literal, $of:literal) => {
        Entry {
            name: $name,
            internal_name: $internal,
            array_name: concat!("_", $internal),
            oid: $oid,
            array_oid: $array,
            size: $size,
            category: $of,
        }
    };
    ($name:literal, $($rest:literal),*) => {
        entry!($name, $name, $($rest),*)
    };
}

impl SqlType {
    /// Every type of Postgres's that has values and is not an array, with no modifier.
    pub const BASE_TYPES: [Self; 37] = [
        Self::Bool,
        Self::Int2,
        Self::Int4,
        Self::Int8,
        Self::Float4,
        Self::Float8,
        Self::NUMERIC,
        Self::Text,
        Self::Varchar(None),
        Self::Char(None),
        Self::Name,
        Self::InternalChar,
        Self::Bytea,
        Self::Date,
        Self::Time,
        Self::Timestamp,
        Self::TimestampTz,
        Self::Interval,
        Self::Uuid,
        Self::Json,
        Self::Jsonb,
        Self::JsonPath,
        Self::Oid,
        Self::Reg(RegKind::Class),
        Self::Reg(RegKind::Type),
        Self::Reg(RegKind::Proc),
        Self::Reg(RegKind::Procedure),
        Self::Reg(RegKind::Oper),
        Self::Reg(RegKind::Operator),
        Self::Reg(RegKind::Namespace),
        Self::Reg(RegKind::Role),
        Self::Reg(RegKind::Collation),
        Self::Reg(RegKind::Config),
        Self::Reg(RegKind::Dictionary),
        Self::Void,
        Self::Int2Vector,
        Self::OidVector,
    ];

    /// The rows of `pg_type`: the base types and Postgres's pseudo-types, each with its array.
    pub fn built_in() -> impl Iterator<Item = Self> {
        let pseudo = [
            Pseudo::Record,
            Pseudo::Any,
            Pseudo::AnyElement,
            Pseudo::AnyNonArray,
            Pseudo::AnyArray,
            Pseudo::AnyCompatible,
            Pseudo::AnyCompatibleArray,
        ];
        Self::BASE_TYPES.into_iter().chain(pseudo.map(Self::Pseudo)).flat_map(|ty| {
            let array = (ty.array_oid() != 0).then(|| Self::array_of(ty.clone()));
            [ty].into_iter().chain(array)
        })
    }

    /// The base type, or the array of one, that has this oid.
    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::BASE_TYPES.into_iter().find_map(|ty| match ty.entry() {
            entry if entry.oid == oid => Some(ty),
            entry if entry.array_oid == oid && oid != 0 => Some(Self::array_of(ty)),
            _ => None,
        })
    }

    /// The name in `pg_type`, such as `int4`, or `_int4` for its array.
    pub fn internal_name(&self) -> &'static str {
        self.entry().internal_name
    }

    pub fn oid(&self) -> u32 {
        self.entry().oid
    }

    /// The oid of an array of this type, or zero if there is none.
    pub fn array_oid(&self) -> u32 {
        self.entry().array_oid
    }

    /// The bytes that Postgres keeps a value in, or -1 if that varies.
    pub fn size(&self) -> i16 {
        self.entry().size
    }

    /// `typcategory`: types are resolved to a common one only within a category.
    pub fn category(&self) -> char {
        self.entry().category
    }

    /// `typispreferred`: whether the type wins ties within its category.
    pub fn is_preferred(&self) -> bool {
        use SqlType::{Bool, Float8, Interval, Oid, Text, TimestampTz};
        matches!(self.unrounded(), Bool | Float8 | Oid | Text | TimestampTz | Interval)
    }

    /// The modifier as Postgres packs it (`atttypmod`), or -1 if there is none.
    pub fn modifier(&self) -> i32 {
        const HEADER: i32 = 4;
        match self {
            Self::Numeric(Some(Precision { digits, scale })) => {
                ((i32::from(*digits) << 16) | (i32::from(*scale) & 0x7ff)) + HEADER
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => {
                HEADER.saturating_add_unsigned(*length)
            }
            // The upper half says which fields an interval has: all.
            Self::Rounded(ty, digits) if **ty == Self::Interval => 0x7fff_0000 | i32::from(*digits),
            Self::Rounded(_, digits) => (*digits).into(),
            Self::Array(element) => element.modifier(),
            _ => -1,
        }
    }

    fn entry(&self) -> Entry {
        match self {
            Self::Bool => entry!("boolean", "bool", 16, 1000, 1, 'B'),
            Self::Int2 => entry!("smallint", "int2", 21, 1005, 2, 'N'),
            Self::Int4 => entry!("integer", "int4", 23, 1007, 4, 'N'),
            Self::Int8 => entry!("bigint", "int8", 20, 1016, 8, 'N'),
            Self::Float4 => entry!("real", "float4", 700, 1021, 4, 'N'),
            Self::Float8 => entry!("double precision", "float8", 701, 1022, 8, 'N'),
            Self::Numeric(_) => entry!("numeric", 1700, 1231, -1, 'N'),
            Self::Text => entry!("text", 25, 1009, -1, 'S'),
            Self::Varchar(_) => entry!("character varying", "varchar", 1043, 1015, -1, 'S'),
            Self::Char(_) => entry!("character", "bpchar", 1042, 1014, -1, 'S'),
            Self::Name => entry!("name", 19, 1003, 64, 'S'),
            Self::InternalChar => entry!("\"char\"", "char", 18, 1002, 1, 'Z'),
            Self::Bytea => entry!("bytea", 17, 1001, -1, 'U'),
            Self::Date => entry!("date", 1082, 1182, 4, 'D'),
            Self::Time => entry!("time without time zone", "time", 1083, 1183, 8, 'D'),
            Self::Timestamp => {
                entry!("timestamp without time zone", "timestamp", 1114, 1115, 8, 'D')
            }
            Self::TimestampTz => {
                entry!("timestamp with time zone", "timestamptz", 1184, 1185, 8, 'D')
            }
            Self::Interval => entry!("interval", 1186, 1187, 16, 'T'),
            Self::Rounded(ty, _) => ty.entry(),
            Self::Uuid => entry!("uuid", 2950, 2951, 16, 'U'),
            Self::Json => entry!("json", 114, 199, -1, 'U'),
            Self::Jsonb => entry!("jsonb", 3802, 3807, -1, 'U'),
            Self::JsonPath => entry!("jsonpath", 4072, 4073, -1, 'U'),
            Self::Oid => entry!("oid", 26, 1028, 4, 'N'),
            Self::Reg(RegKind::Class) => entry!("regclass", 2205, 2210, 4, 'N'),
            Self::Reg(RegKind::Type) => entry!("regtype", 2206, 2211, 4, 'N'),
            Self::Reg(RegKind::Proc) => entry!("regproc", 24, 1008, 4, 'N'),
            Self::Reg(RegKind::Procedure) => entry!("regprocedure", 2202, 2207, 4, 'N'),
            Self::Reg(RegKind::Oper) => entry!("regoper", 2203, 2208, 4, 'N'),
            Self::Reg(RegKind::Operator) => entry!("regoperator", 2204, 2209, 4, 'N'),
            Self::Reg(RegKind::Namespace) => entry!("regnamespace", 4089, 4090, 4, 'N'),
            Self::Reg(RegKind::Role) => entry!("regrole", 4096, 4097, 4, 'N'),
            Self::Reg(RegKind::Collation) => entry!("regcollation", 4191, 4192, 4, 'N'),
            Self::Reg(RegKind::Config) => entry!("regconfig", 3734, 3735, 4, 'N'),
            Self::Reg(RegKind::Dictionary) => entry!("regdictionary", 3769, 3770, 4, 'N'),
            Self::Void => entry!("void", 2278, 0, 4, 'P'),
            Self::Int2Vector => entry!("int2vector", 22, 1006, -1, 'A'),
            Self::OidVector => entry!("oidvector", 30, 1013, -1, 'A'),
            Self::Array(element) => {
                let of = element.entry();
                let category = if of.category == 'P' { 'P' } else { 'A' };
                let (internal_name, oid) = (of.array_name, of.array_oid);
                Entry { internal_name, oid, array_oid: 0, size: -1, category, ..of }
            }
            Self::Struct(_) | Self::Pseudo(Pseudo::Record) => entry!("record", 2249, 2287, -1, 'P'),
            Self::Map(_) => entry!("map", 25, 1009, -1, 'U'),
            Self::Pseudo(Pseudo::Any) => entry!("\"any\"", "any", 2276, 0, 4, 'P'),
            Self::Pseudo(Pseudo::AnyElement) => entry!("anyelement", 2283, 0, 4, 'P'),
            Self::Pseudo(Pseudo::AnyNonArray) => entry!("anynonarray", 2776, 0, 4, 'P'),
            Self::Pseudo(Pseudo::AnyArray) => entry!("anyarray", 2277, 0, -1, 'P'),
            Self::Pseudo(Pseudo::AnyCompatible) => entry!("anycompatible", 5077, 0, 4, 'P'),
            Self::Pseudo(Pseudo::AnyCompatibleArray) => {
                entry!("anycompatiblearray", 5078, 0, -1, 'P')
            }
            Self::Pseudo(Pseudo::AnyMap) => entry!("anymap", 2276, 0, 4, 'P'),
            Self::Pseudo(Pseudo::MapKey) => entry!("mapkey", 2276, 0, 4, 'P'),
            Self::Pseudo(Pseudo::MapValue) => entry!("mapvalue", 2276, 0, 4, 'P'),
        }
    }
}

/// The name that `format_type` gives, such as `numeric(10,2)`.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.entry().name;
        match self {
            Self::Numeric(Some(Precision { digits, scale })) => {
                write!(f, "{name}({digits},{scale})")
            }
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => write!(f, "{name}({length})"),
            Self::Rounded(_, digits) => {
                let (word, rest) = name.split_at(name.find(' ').unwrap_or(name.len()));
                write!(f, "{word}({digits}){rest}")
            }
            Self::Array(element) => write!(f, "{}[]", **element),
            Self::Struct(fields) if !is_anonymous(fields) => {
                let fields = fields.iter().map(|Column { name, ty }| format!("{name} {ty}"));
                write!(f, "struct<{}>", fields.collect::<Vec<_>>().join(", "))
            }
            Self::Map(types) => write!(f, "{name}({},{})", types[0], types[1]),
            _ => f.write_str(name),
        }
    }
}

fn is_anonymous(fields: &[Column]) -> bool {
    (1..).zip(fields).all(|(n, field)| field.name == format!("f{n}"))
}
