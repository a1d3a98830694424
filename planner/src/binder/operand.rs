//! Expressions whose type may still be open, and their conversion to the type that a context wants.
//!
//! In `day > '2024-01-01'` the string is a date, and in `id = $1` the parameter has the type of
//! `id`. Postgres calls both "unknown" until their context decides; with none they are text.

use frazil_functions::{ExprKind, Function, Volatility};
use frazil_types::cast::{Coercion, coercion};
use frazil_types::{Datum, Error, Numeric, Result, SqlState, SqlType};
use sqlparser::tokenizer::Span;

use super::Binder;
use crate::parser::Locate;
use crate::parser::limits::MAX_NAME_BYTES;
use crate::relation::Scalar;

/// The most that the wire protocol can count.
const MAX_PARAMETERS: usize = u16::MAX as usize;

#[derive(Clone)]
pub(super) enum Operand {
    Typed(Scalar),
    Null,
    String(String, Span),
    /// One that had no type when it was read.
    Parameter(usize),
}

pub(super) fn can_cast(from: &SqlType, to: &SqlType, context: Coercion) -> bool {
    from.base() == to.base() || coercion(from, to).is_some_and(|needed| needed <= context)
}

impl From<Scalar> for Operand {
    fn from(scalar: Scalar) -> Self {
        Self::Typed(scalar)
    }
}

impl Operand {
    pub fn ty(&self) -> Option<&SqlType> {
        self.scalar().map(|scalar| &scalar.ty)
    }

    pub fn scalar(&self) -> Option<&Scalar> {
        match self {
            Self::Typed(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub fn type_name(&self) -> String {
        self.ty().map_or_else(|| "unknown".to_owned(), |ty| ty.base().to_string())
    }

    pub fn fits(&self, ty: &SqlType, context: Coercion) -> bool {
        let Some(scalar) = self.scalar() else { return true };
        let (Some(values), SqlType::Struct(fields)) = (row_fields(scalar), ty) else {
            return can_cast(&scalar.ty, ty, context);
        };
        // The strings and NULLs in `ROW(...)` were unknown.
        let was_unknown = |value: &Scalar| {
            value.ty == SqlType::Text && matches!(value.kind, ExprKind::Literal(_))
        };
        values.len() == fields.len()
            && values.iter().zip(fields.iter()).all(|(value, field)| {
                was_unknown(value) || Self::from(value.clone()).fits(&field.ty, context)
            })
    }
}

/// The fields of a row constructor.
pub(super) fn row_fields(scalar: &Scalar) -> Option<&[Scalar]> {
    match &scalar.kind {
        ExprKind::Call { function, args } if function.name() == "row" => Some(args),
        _ => None,
    }
}

/// The type of a construct whose value is any one of several, such as `CASE` or `UNION`. `None`
/// stands for an unknown. A modifier is kept only if all have it.
pub(super) fn common_type<'t>(
    construct: &str,
    types: impl Iterator<Item = Option<&'t SqlType>> + Clone,
) -> Result<SqlType> {
    let mut known = types.clone().flatten();
    let Some(first) = known.next() else { return Ok(SqlType::Text) };
    if types.into_iter().all(|ty| ty == Some(first)) {
        return Ok(first.clone());
    }
    let implicit = |from: &SqlType, to: &SqlType| can_cast(from, to, Coercion::Implicit);
    let best = known.clone().map(SqlType::base).try_fold(first.base(), |best, next| {
        if best.category() != next.category() {
            let message = format!("{construct} types {best} and {next} cannot be matched");
            return Err(Error::new(SqlState::DatatypeMismatch, message));
        }
        let is_wider = !best.is_preferred() && implicit(&best, &next) && !implicit(&next, &best);
        Ok(if is_wider { next } else { best })
    })?;
    match [first].into_iter().chain(known).find(|ty| !implicit(ty, &best)) {
        Some(ty) => Err(Error::new(
            SqlState::CannotCoerce,
            format!("{construct} could not convert type {} to {best}", ty.base()),
        )),
        None => Ok(best),
    }
}

/// The same value in another type, if it is an exact number or a string that loses nothing there.
pub(super) fn exactly_as(value: &Datum, ty: &SqlType) -> Option<Datum> {
    let number = match (value, ty) {
        (Datum::Null, _) => return Some(Datum::Null),
        (Datum::Text(text), SqlType::Varchar(Some(most))) => {
            return (text.chars().count() <= *most as usize).then(|| value.clone());
        }
        (Datum::Text(_), SqlType::Text | SqlType::Varchar(None)) => return Some(value.clone()),
        (Datum::Text(text), SqlType::Name) if text.len() <= MAX_NAME_BYTES => {
            return Some(value.clone());
        }
        (Datum::Int2(value), _) => Numeric::from(i64::from(*value)),
        (Datum::Int4(value), _) => Numeric::from(i64::from(*value)),
        (Datum::Int8(value), _) => Numeric::from(*value),
        (Datum::Numeric(value), _) if value.is_finite() => value.clone(),
        _ => return None,
    };
    let same = |other: &Numeric| other.compare(&number).is_eq();
    let integer = || number.to_i64().ok().filter(|integer| same(&Numeric::from(*integer)));
    match ty {
        SqlType::Int2 => integer()?.try_into().ok().map(Datum::Int2),
        SqlType::Int4 => integer()?.try_into().ok().map(Datum::Int4),
        SqlType::Int8 => integer().map(Datum::Int8),
        SqlType::Oid => integer()?.try_into().ok().map(Datum::Oid),
        SqlType::Numeric(Some(precision)) => {
            number.fit(*precision).ok().filter(same).map(Datum::Numeric)
        }
        SqlType::Numeric(None) => Some(Datum::Numeric(number)),
        _ => None,
    }
}

/// [`exactly_as`], for a literal. A `char` value is not exact as text: it loses its padding.
pub(super) fn literal_as(scalar: &Scalar, ty: &SqlType) -> Option<Datum> {
    match &scalar.kind {
        ExprKind::Literal(value) if !matches!(scalar.ty, SqlType::Char(_)) => exactly_as(value, ty),
        _ => None,
    }
}

/// Whether values of this type are, or hold, oids that print as names.
pub(super) fn names_objects(ty: &SqlType) -> bool {
    matches!(ty.element().unwrap_or(ty), SqlType::Reg(_))
}

/// Casts to a `reg*` type by the function of its name, which reads the catalog. Arrays have none.
pub(super) fn look_up(scalar: Scalar, ty: &SqlType) -> Result<Scalar> {
    let key = if scalar.ty.category() == 'S' { SqlType::Text } else { SqlType::Oid };
    let overloads = Function::named(ty.internal_name());
    match overloads.iter().find(|function| function.params() == std::slice::from_ref(&key)) {
        Some(function) => Ok(Scalar::call(*function, vec![convert(scalar, &key, true)])),
        None => Err(Error::unsupported(format_args!("a cast from {} to {ty}", scalar.ty))),
    }
}

/// Casts, leaving a literal a literal where that is exact.
pub(super) fn convert(scalar: Scalar, ty: &SqlType, explicit: bool) -> Scalar {
    if scalar.ty != *ty
        && let Some(value) = literal_as(&scalar, ty)
    {
        return Scalar::literal(value, ty.clone());
    }
    scalar.cast(ty.clone(), explicit)
}

pub(super) fn null(ty: &SqlType) -> Scalar {
    Scalar::literal(Datum::Null, ty.clone())
}

pub(super) fn text(value: &str) -> Scalar {
    Scalar::literal(Datum::Text(value.to_owned()), SqlType::Text)
}

impl Binder<'_> {
    /// Binds `$number`.
    pub(super) fn parameter(&mut self, placeholder: &str) -> Result<Operand> {
        let digits = placeholder.strip_prefix('$').unwrap_or_default();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(crate::parser::unexpected(placeholder));
        }
        if let Some(noun) = self.defining {
            let message = format!("a {noun} cannot be defined using bound parameters");
            return Err(Error::new(SqlState::FeatureNotSupported, message));
        }
        let (Ok(number @ 1..=MAX_PARAMETERS), Some(_)) = (digits.parse(), self.context.parameters)
        else {
            let message = format!("there is no parameter {placeholder}");
            return Err(Error::new(SqlState::UndefinedParameter, message));
        };
        if self.parameters.len() < number {
            self.parameters.resize(number, None);
        }
        Ok(self.current_parameter(number - 1))
    }

    fn current_parameter(&self, index: usize) -> Operand {
        match self.parameters.get(index).cloned().flatten() {
            Some(ty) => Scalar { kind: ExprKind::Parameter(index), ty }.into(),
            None => Operand::Parameter(index),
        }
    }

    /// Converts an operand that [`Operand::fits`] the type.
    pub(super) fn coerce(&mut self, operand: Operand, ty: &SqlType) -> Result<Scalar> {
        self.convert(operand, ty, false)
    }

    fn convert(&mut self, operand: Operand, ty: &SqlType, explicit: bool) -> Result<Scalar> {
        match self.resolve(operand, ty)? {
            scalar if names_objects(ty) && scalar.ty != *ty => look_up(scalar, ty),
            scalar => Ok(convert(scalar, ty, explicit)),
        }
    }

    /// Gives an unknown the type, without its modifier, and leaves any other operand as it is.
    pub(super) fn resolve(&mut self, operand: Operand, ty: &SqlType) -> Result<Scalar> {
        let ty = ty.base();
        match operand {
            Operand::Typed(scalar) => Ok(scalar),
            Operand::Null => Ok(null(&ty)),
            Operand::String(text, span) => self.read_literal(&text, ty).near(span),
            // The wire has no catalog to read a name by.
            Operand::Parameter(_) if matches!(ty, SqlType::Reg(_)) => {
                look_up(self.settle(operand)?, &ty)
            }
            Operand::Parameter(index) => {
                let deduced = self.parameters[index].get_or_insert_with(|| ty.clone());
                if *deduced != ty {
                    let message =
                        format!("inconsistent types deduced for parameter ${}", index + 1);
                    return Err(Error::new(SqlState::AmbiguousParameter, message)
                        .with_detail(format!("{deduced} versus {ty}")));
                }
                Ok(Scalar { kind: ExprKind::Parameter(index), ty })
            }
        }
    }

    /// For an operand that nothing gives a type to.
    pub(super) fn settle(&mut self, operand: Operand) -> Result<Scalar> {
        self.resolve(operand, &SqlType::Text)
    }

    /// `CAST(operand AS ty)`.
    pub(super) fn cast(&mut self, operand: Operand, ty: &SqlType) -> Result<Scalar> {
        if !operand.fits(ty, Coercion::Explicit) {
            let message = format!("cannot cast type {} to {}", operand.type_name(), ty.base());
            return Err(Error::new(SqlState::CannotCoerce, message));
        }
        self.convert(operand, ty, true)
    }

    /// Converts the argument of a construct that takes one type, such as `WHERE` or `LIMIT`.
    pub(super) fn argument_of(
        &mut self,
        construct: &str,
        operand: Operand,
        ty: &SqlType,
    ) -> Result<Scalar> {
        if !operand.fits(ty, Coercion::Assignment) {
            let given = operand.type_name();
            let message = format!("argument of {construct} must be type {ty}, not type {given}");
            return Err(Error::new(SqlState::DatatypeMismatch, message));
        }
        self.coerce(operand, ty)
    }

    /// Converts all to their [`common_type`].
    pub(super) fn unify(
        &mut self,
        construct: &str,
        operands: Vec<Operand>,
    ) -> Result<(Vec<Scalar>, SqlType)> {
        let ty = common_type(construct, operands.iter().map(Operand::ty))?;
        let scalars = operands.into_iter().map(|operand| self.coerce(operand, &ty));
        Ok((scalars.collect::<Result<_>>()?, ty))
    }

    /// Readies an operand for [`Self::reuse`]: a volatile one is computed once, as a column.
    pub(super) fn share(&mut self, operand: Operand) -> Result<Operand> {
        match operand {
            Operand::Typed(scalar) if scalar.volatility() == Volatility::Volatile => {
                Ok(self.compute_once(scalar)?.into())
            }
            other => Ok(other),
        }
    }

    /// Another use of a shared operand.
    pub(super) fn reuse(&mut self, operand: &Operand) -> Result<Operand> {
        match operand {
            Operand::Typed(scalar) => self.budget.spend_on_copy(scalar)?,
            Operand::Parameter(index) => return Ok(self.current_parameter(*index)),
            Operand::Null | Operand::String(..) => {}
        }
        Ok(operand.clone())
    }
}
