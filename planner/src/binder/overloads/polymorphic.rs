//! The real types that a signature's pseudo-types take in one call.
//!
//! Every `anyelement` of a signature is one type, which is also the element of its `anyarray`s.
//! The `anycompatible` family is looser: its arguments are cast to their common type. A map's
//! keys and values are cast to those of the map.

use frazil_types::cast::Coercion;
use frazil_types::{Pseudo, SqlType};

use crate::binder::operand::{can_cast, common_type};

/// A parameter with the type of its argument, unless that is unknown.
pub(super) type Pair<'t> = (&'t SqlType, Option<&'t SqlType>);

/// What each family stands for, where the known arguments tell.
#[derive(Default)]
pub(super) struct Binding {
    element: Option<SqlType>,
    compatible: Option<SqlType>,
    map: Option<SqlType>,
}

impl Binding {
    /// `None` if the arguments cannot be passed to these parameters.
    pub fn of<'t>(pairs: impl Iterator<Item = Pair<'t>> + Clone) -> Option<Self> {
        let (mut binding, mut compatible) = (Self::default(), Vec::new());
        let agree = |bound: &mut Option<SqlType>, ty: &SqlType| {
            (*bound.get_or_insert_with(|| ty.base()) == ty.base()).then_some(())
        };
        for (param, arg) in pairs.clone() {
            let (SqlType::Pseudo(pseudo), Some(arg)) = (param, arg) else { continue };
            match (pseudo, arg) {
                (Pseudo::AnyNonArray, _) if arg.element().is_some() => return None,
                (Pseudo::AnyElement | Pseudo::AnyNonArray, _) => agree(&mut binding.element, arg)?,
                (Pseudo::AnyArray, _) => agree(&mut binding.element, arg.element()?)?,
                (Pseudo::AnyCompatible, _) => compatible.push(arg.base()),
                (Pseudo::AnyCompatibleArray, _) => compatible.push(arg.element()?.base()),
                (Pseudo::AnyMap, SqlType::Map(_)) => agree(&mut binding.map, arg)?,
                (Pseudo::Record, SqlType::Struct(_)) => {}
                (Pseudo::AnyMap | Pseudo::Record, _) => return None,
                (Pseudo::Any | Pseudo::MapKey | Pseudo::MapValue, _) => {}
            }
        }
        if !compatible.is_empty() {
            binding.compatible = Some(common_type("argument", compatible.iter().map(Some)).ok()?);
        }
        pairs.into_iter().all(|pair| binding.admits(pair)).then_some(binding)
    }

    fn admits(&self, (param, arg): Pair) -> bool {
        // There is no array of arrays.
        let element = match param {
            SqlType::Pseudo(Pseudo::AnyArray | Pseudo::AnyNonArray) => &self.element,
            SqlType::Pseudo(Pseudo::AnyCompatibleArray) => &self.compatible,
            _ => &None,
        };
        element.as_ref().is_none_or(|element| element.element().is_none())
            && arg
                .zip(self.target((param, arg)))
                .is_none_or(|(arg, target)| can_cast(arg, &target, Coercion::Implicit))
    }

    /// The type in which an argument is passed, if the call determines it.
    pub fn target(&self, (param, arg): Pair) -> Option<SqlType> {
        let SqlType::Pseudo(pseudo) = param else { return Some(param.clone()) };
        let compatible = || self.compatible.clone().unwrap_or(SqlType::Text);
        let map_part = |part: usize| match &self.map {
            Some(SqlType::Map(parts)) => Some(parts[part].base()),
            _ => None,
        };
        match pseudo {
            Pseudo::Any => Some(arg.cloned().unwrap_or(SqlType::Text)),
            Pseudo::Record => arg.cloned(),
            Pseudo::AnyElement | Pseudo::AnyNonArray => self.element.clone(),
            Pseudo::AnyArray => self.element.clone().map(SqlType::array_of),
            Pseudo::AnyCompatible => Some(compatible()),
            Pseudo::AnyCompatibleArray => Some(SqlType::array_of(compatible())),
            Pseudo::AnyMap => self.map.clone(),
            Pseudo::MapKey => map_part(0),
            Pseudo::MapValue => map_part(1),
        }
    }
}
