//! Array types. Signatures are constants, so the type of an array's elements can be one too.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{RegKind, SqlType};

/// A type within another, such as that of an array's elements. It behaves as that type, however it is held.
#[derive(Clone)]
pub struct Element(Held);

#[derive(Clone)]
enum Held {
    Constant(&'static SqlType),
    Shared(Arc<SqlType>),
}

impl Element {
    pub const fn of(ty: &'static SqlType) -> Self {
        Self(Held::Constant(ty))
    }
}

/// Spelled out with no call, which lets a reference to one of these be `'static` anywhere.
macro_rules! array_constants {
    ($($name:ident = $element:expr,)*) => {
        $(pub const $name: Self = Self::Array(Element(Held::Constant(&$element)));)*
    };
}

impl SqlType {
    array_constants! {
        BOOL_ARRAY = Self::Bool,
        INT2_ARRAY = Self::Int2,
        INT4_ARRAY = Self::Int4,
        INT8_ARRAY = Self::Int8,
        FLOAT4_ARRAY = Self::Float4,
        FLOAT8_ARRAY = Self::Float8,
        NUMERIC_ARRAY = Self::NUMERIC,
        TEXT_ARRAY = Self::Text,
        NAME_ARRAY = Self::Name,
        INTERNAL_CHAR_ARRAY = Self::InternalChar,
        INTERVAL_ARRAY = Self::Interval,
        JSONB_ARRAY = Self::Jsonb,
        OID_ARRAY = Self::Oid,
        REGTYPE_ARRAY = Self::Reg(RegKind::Type),
    }

    /// An array of arrays is the same type, with one more dimension.
    pub fn array_of(element: Self) -> Self {
        match element {
            Self::Array(_) => element,
            _ => Self::Array(element.into()),
        }
    }

    /// The type of the elements, if this is an array or a vector.
    pub fn element(&self) -> Option<&Self> {
        match self {
            Self::Array(element) => Some(element),
            Self::Int2Vector => Some(&Self::Int2),
            Self::OidVector => Some(&Self::Oid),
            _ => None,
        }
    }
}

impl From<SqlType> for Element {
    fn from(ty: SqlType) -> Self {
        Self(Held::Shared(Arc::new(ty)))
    }
}

impl Deref for Element {
    type Target = SqlType;

    fn deref(&self) -> &SqlType {
        match &self.0 {
            Held::Constant(ty) => ty,
            Held::Shared(ty) => ty,
        }
    }
}

impl PartialEq for Element {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Element {}

impl Hash for Element {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        SqlType::deserialize(from).map(Self::from)
    }
}
