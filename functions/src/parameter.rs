//! How a line of a table reads its arguments.
//!
//! A parameter is a marker from `value/`, perhaps wrapped: `Option<T>` may be NULL, [`Typed`] comes
//! with its SQL type, and [`Variadic`] takes all the arguments that are left.

use std::borrow::Cow;
use std::marker::PhantomData;

use arrow::array::{AsArray, StringArray};
use frazil_types::{Error, Pseudo, Result, SqlType, write_text};

use crate::Environment;
use crate::operand::{Operand, Reader};
use crate::value::Input;

/// The arguments of a call, from some position on.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub operands: &'a [Operand],
    pub types: &'a [SqlType],
    pub environment: &'a Environment,
}

impl<'a> Arguments<'a> {
    pub fn first(self) -> Result<(&'a Operand, &'a SqlType)> {
        let first = self.operands.first().zip(self.types.first());
        first.ok_or_else(|| Error::internal("too few arguments"))
    }

    /// Opens the next parameter, and notes its arguments if a NULL in them decides the result.
    pub fn open<P: Parameter>(&mut self, strict: &mut Vec<&'a Operand>) -> Result<P::Reader<'a>> {
        let reader = P::reader(*self)?;
        let count = if P::VARIADIC { self.operands.len() } else { 1 };
        if P::STRICT {
            let operands = self.operands.iter().take(count);
            strict.extend(operands.filter(|operand| operand.array.null_count() > 0));
        }
        *self = self.skip(count);
        Ok(reader)
    }

    fn skip(self, count: usize) -> Self {
        let operands = self.operands.get(count..).unwrap_or_default();
        Self { operands, types: self.types.get(count..).unwrap_or_default(), ..self }
    }
}

pub(crate) trait Parameter: 'static {
    const TYPE: SqlType;
    /// Whether `get` can refuse a value.
    const FALLIBLE: bool = false;
    /// Whether a NULL argument makes the result NULL, so that `get` never meets one.
    const STRICT: bool = true;
    const VARIADIC: bool = false;
    type Reader<'a>;
    type Value<'a>;

    fn reader(args: Arguments<'_>) -> Result<Self::Reader<'_>>;

    fn get<'a>(reader: &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>>;
}

impl<T: Input> Parameter for T {
    const TYPE: SqlType = <T as Input>::TYPE;
    const FALLIBLE: bool = <T as Input>::FALLIBLE;
    type Reader<'a> = Reader<'a, T>;
    type Value<'a> = <T as Input>::Value<'a>;

    fn reader(args: Arguments<'_>) -> Result<Reader<'_, T>> {
        Reader::new(args.first()?.0)
    }

    #[inline]
    fn get<'a>(reader: &Self::Reader<'a>, row: usize) -> Result<<Self as Parameter>::Value<'a>> {
        reader.get(row)
    }
}

impl<P: Parameter> Parameter for Option<P> {
    const TYPE: SqlType = P::TYPE;
    const FALLIBLE: bool = P::FALLIBLE;
    const STRICT: bool = false;
    type Reader<'a> = (P::Reader<'a>, &'a Operand);
    type Value<'a> = Option<P::Value<'a>>;

    fn reader(args: Arguments<'_>) -> Result<Self::Reader<'_>> {
        Ok((P::reader(args)?, args.first()?.0))
    }

    #[inline]
    fn get<'a>((reader, operand): &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>> {
        (!operand.is_null(row)).then(|| P::get(reader, row)).transpose()
    }
}

/// A value with the type that it has in this call.
pub(crate) struct Typed<P>(PhantomData<P>);

impl<P: Parameter> Parameter for Typed<P> {
    const TYPE: SqlType = P::TYPE;
    const FALLIBLE: bool = P::FALLIBLE;
    const STRICT: bool = P::STRICT;
    type Reader<'a> = (P::Reader<'a>, &'a SqlType);
    type Value<'a> = (P::Value<'a>, &'a SqlType);

    fn reader(args: Arguments<'_>) -> Result<Self::Reader<'_>> {
        Ok((P::reader(args)?, args.first()?.1))
    }

    fn get<'a>((reader, ty): &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>> {
        Ok((P::get(reader, row)?, ty))
    }
}

/// The last parameter, given once or more.
pub(crate) struct Variadic<P>(PhantomData<P>);

impl<P: Parameter> Parameter for Variadic<P> {
    const TYPE: SqlType = P::TYPE;
    const FALLIBLE: bool = P::FALLIBLE;
    const STRICT: bool = P::STRICT;
    const VARIADIC: bool = true;
    type Reader<'a> = Vec<P::Reader<'a>>;
    type Value<'a> = Vec<P::Value<'a>>;

    fn reader(args: Arguments<'_>) -> Result<Self::Reader<'_>> {
        (0..args.operands.len()).map(|position| P::reader(args.skip(position))).collect()
    }

    fn get<'a>(readers: &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>> {
        readers.iter().map(|reader| P::get(reader, row)).collect()
    }
}

/// A value of any type, as a client would see it. That can depend on the time zone.
pub(crate) struct Printed;

impl Parameter for Printed {
    const TYPE: SqlType = SqlType::Pseudo(Pseudo::Any);
    type Reader<'a> = (Arguments<'a>, Option<&'a StringArray>);
    type Value<'a> = Cow<'a, str>;

    fn reader(args: Arguments<'_>) -> Result<Self::Reader<'_>> {
        Ok((args, args.first()?.0.array.as_string_opt()))
    }

    fn get<'a>((args, strings): &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>> {
        let (operand, ty) = args.first()?;
        if let Some(strings) = strings {
            return Ok(strings.value(operand.index(row)).into());
        }
        let mut text = Vec::new();
        write_text(&operand.array, operand.index(row), ty, &args.environment.time_zone, &mut text)?;
        Ok(String::from_utf8(text).map_err(Error::internal)?.into())
    }
}
