//! Signatures, and the handles by which plans name them.
//!
//! A stored plan names a function by its name and parameter types, as in `+(int4,int4)`. So a
//! signature that has been released must stay, with the same meaning.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use frazil_types::SqlType;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// One line of a table of functions.
pub struct Signature<B> {
    pub(crate) names: &'static [&'static str],
    pub(crate) params: &'static [SqlType],
    pub(crate) returns: SqlType,
    pub(crate) body: B,
}

pub(crate) type Table<B> = &'static [Signature<B>];

/// How one kind of function, scalar, aggregate or set, is computed.
pub trait Body: Sized + 'static {
    fn registry() -> &'static Registry<Self>;
}

/// The overloads of every name.
pub struct Registry<B: 'static>(HashMap<&'static str, Vec<Overload<B>>>);

impl<B> Registry<B> {
    /// From the tables of each topic.
    pub(crate) fn new(topics: &[&[Table<B>]]) -> Self {
        let mut overloads: HashMap<_, Vec<_>> = HashMap::new();
        for signature in topics.iter().copied().flatten().copied().flatten() {
            for &name in signature.names {
                overloads.entry(name).or_default().push(Overload { name, signature });
            }
        }
        Self(overloads)
    }
}

/// A name with one of its signatures.
pub struct Overload<B: 'static> {
    name: &'static str,
    signature: &'static Signature<B>,
}

impl<B: Body> Overload<B> {
    /// Every overload of a name, or none if it is unknown.
    pub fn named(name: &str) -> &'static [Self] {
        B::registry().0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Every overload there is, by name.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut all: Vec<_> = B::registry().0.values().flatten().copied().collect();
        all.sort_by_key(Self::name);
        all.into_iter()
    }

    /// The overload that takes these types, whatever their modifiers.
    pub fn find(name: &str, params: &[SqlType]) -> Option<Self> {
        let params: Vec<_> = params.iter().map(SqlType::base).collect();
        Self::named(name).iter().copied().find(|overload| overload.params() == params)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn params(&self) -> &'static [SqlType] {
        self.signature.params
    }

    /// As declared, so perhaps a pseudo-type.
    pub fn returns(&self) -> SqlType {
        self.signature.returns.clone()
    }

    /// The type of the result for arguments of these types.
    pub fn result_type(&self, arg_types: &[SqlType]) -> SqlType {
        crate::polymorphic::resolve(&self.signature.returns, self.params(), arg_types)
    }

    pub(crate) fn body(&self) -> &'static B {
        &self.signature.body
    }
}

impl<B> Clone for Overload<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Overload<B> {}

impl<B> PartialEq for Overload<B> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.signature.params == other.signature.params
    }
}

impl<B> Eq for Overload<B> {}

impl<B> Hash for Overload<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, self.signature.params).hash(state);
    }
}

/// The stored name.
impl<B> fmt::Display for Overload<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let params: Vec<_> = self.signature.params.iter().map(SqlType::internal_name).collect();
        write!(f, "{}({})", self.name, params.join(","))
    }
}

impl<B> fmt::Debug for Overload<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<B> Serialize for Overload<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, B: Body> Deserialize<'de> for Overload<B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = String::deserialize(deserializer)?;
        let name = stored.split_once('(').map_or("", |(name, _)| name);
        let found = Self::named(name).iter().find(|overload| overload.to_string() == stored);
        found.copied().ok_or_else(|| de::Error::custom(format!("unknown function {stored}")))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{AggregateFunction, Function};

    fn assert_round_trips<B: Body>(_: Overload<B>) {
        let mut seen = HashSet::new();
        for overload in B::registry().0.values().flatten() {
            let stored = serde_json::to_string(overload).unwrap();
            let loaded: Overload<B> = serde_json::from_str(&stored).unwrap();
            assert!(std::ptr::eq(loaded.signature, overload.signature), "{stored}");
            assert!(seen.insert(stored), "{overload} is declared twice");
        }
    }

    #[test]
    fn stored_names_are_unique_and_round_trip() {
        let add = Function::find("+", &[SqlType::Int4, SqlType::Int8]).unwrap();
        assert_eq!(serde_json::to_string(&add).unwrap(), r#""+(int4,int8)""#);
        assert_round_trips(add);

        let count = AggregateFunction::find("count", &[]).unwrap();
        assert_eq!(serde_json::to_string(&count).unwrap(), r#""count()""#);
        assert_round_trips(count);

        assert_round_trips(crate::SetFunction::named("unnest")[0]);
    }

    #[test]
    fn an_unknown_stored_name_is_refused() {
        let error = serde_json::from_str::<Function>(r#""+(int4,text)""#).unwrap_err();
        assert!(error.to_string().contains("unknown function +(int4,text)"));
    }
}
