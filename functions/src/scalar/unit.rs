//! The names of units and fields that `date_trunc` and `extract` take.

use std::rc::Rc;

use frazil_types::{Error, Result, SqlState, SqlType};

use super::invalid_parameter;
use crate::value::FromText;

/// Lengths of time come first, from the shortest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Zone,
    ZoneHour,
    ZoneMinute,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
}

/// Postgres looks at only this many letters of a name.
const SIGNIFICANT_LETTERS: usize = 10;

const SPELLINGS: &[(Unit, &str)] = &[
    (Unit::Microsecond, "microsecon us usec usecs usecond useconds"),
    (Unit::Millisecond, "millisecon ms msec msecs msecond mseconds"),
    (Unit::Second, "second seconds s sec secs"),
    (Unit::Minute, "minute minutes m min mins"),
    (Unit::Hour, "hour hours h hr hrs"),
    (Unit::Day, "day days d"),
    (Unit::Week, "week weeks w"),
    (Unit::Month, "month months mon mons"),
    (Unit::Quarter, "quarter qtr"),
    (Unit::Year, "year years y yr yrs"),
    (Unit::Decade, "decade decades dec decs"),
    (Unit::Century, "century centuries c cent"),
    (Unit::Millennium, "millennium millennia mil mils"),
    (Unit::Zone, "timezone"),
    (Unit::ZoneHour, "timezone_h"),
    (Unit::ZoneMinute, "timezone_m"),
    (Unit::DayOfWeek, "dow"),
    (Unit::IsoDayOfWeek, "isodow"),
    (Unit::DayOfYear, "doy"),
    (Unit::IsoYear, "isoyear"),
    (Unit::Julian, "julian j jd"),
    (Unit::Epoch, "epoch"),
];

/// A unit as the user named it. An unknown one is refused later, since the error names a type.
#[derive(Clone)]
pub(super) struct UnitName {
    unit: Option<Unit>,
    name: Rc<str>,
}

impl FromText for UnitName {
    fn from_text(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        let key = name.get(..SIGNIFICANT_LETTERS).unwrap_or(&name);
        let found = SPELLINGS.iter().find(|(_, names)| names.split(' ').any(|name| name == key));
        Ok(Self { unit: found.map(|(unit, _)| *unit), name: name.into() })
    }
}

impl UnitName {
    /// As a field to extract from a value of this type.
    pub fn field(&self, ty: &SqlType) -> Result<Unit> {
        self.unit.ok_or_else(|| self.unrecognized(ty))
    }

    /// As a length of time to cut a value of this type to.
    pub fn length(&self, ty: &SqlType) -> Result<Unit> {
        match self.field(ty)? {
            unit if unit <= Unit::Millennium => Ok(unit),
            Unit::Zone | Unit::ZoneHour | Unit::ZoneMinute => Err(self.unsupported(ty)),
            _ => Err(self.unrecognized(ty)),
        }
    }

    pub fn unsupported(&self, ty: &SqlType) -> Error {
        let message = format!("unit \"{}\" not supported for type {ty}", self.name);
        Error::new(SqlState::FeatureNotSupported, message)
    }

    fn unrecognized(&self, ty: &SqlType) -> Error {
        invalid_parameter(format!("unit \"{}\" not recognized for type {ty}", self.name))
    }
}
