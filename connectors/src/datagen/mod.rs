//! The `datagen` source, whose options say what each column holds. The rows end with the shortest
//! sequence among the fields.

mod field;

use std::num::NonZeroU64;

use arrow::array::ArrayRef;
use frazil_types::{Error, MICROS_PER_SECOND, Result};

use self::field::Field;
use crate::generator::{Clock, Generator, MadeUpRows};
use crate::{OptionReader, SourceSpec};

struct Fields {
    fields: Vec<Field>,
    clock: Clock,
    /// Options for fields that there are not. After `CREATE`, those are of dropped columns.
    stray_option: Option<Error>,
}

pub fn open(spec: &SourceSpec, options: &mut OptionReader) -> Result<Generator> {
    let rate = options.take_parsed::<NonZeroU64>("datagen.rows.per.second")?;
    let splits = options.take_parsed("datagen.split.num")?;
    let clock = Clock {
        started_at: spec.created_at,
        rows: rate.map_or(10, |rate| rate.get().into()),
        micros: MICROS_PER_SECOND.into(),
    };
    let of_fields = options.take_prefixed("fields.").into_iter();
    let mut of_fields = OptionReader::new(
        &of_fields.map(|(name, value)| (format!("fields.{name}"), value)).collect(),
    );
    let fields =
        spec.columns.iter().map(|column| Field::new(column, spec.created_at, &mut of_fields));
    let fields = fields.collect::<Result<_>>()?;
    let rows = Fields { fields, clock, stray_option: of_fields.finish().err() };
    Ok(Generator::new(spec, rows, clock, splits))
}

impl MadeUpRows for Fields {
    fn count(&self) -> Option<i64> {
        self.fields.iter().filter_map(Field::rows).min()
    }

    fn bytes(&self) -> usize {
        self.fields.iter().map(Field::bytes).sum()
    }

    fn column(&self, column: usize, numbers: &[i64]) -> Result<ArrayRef> {
        self.fields[column].values(numbers, self.clock)
    }

    fn check(&self) -> Result<()> {
        self.stray_option.clone().map_or(Ok(()), Err)
    }
}
