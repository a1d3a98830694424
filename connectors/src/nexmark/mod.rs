//! The `nexmark` source: the people, auctions and bids of the Nexmark benchmark.
//!
//! A source has one kind of event, with any of its fields as columns. With no kind it has them all,
//! as the columns `event_type`, `person`, `auction` and `bid`.

mod events;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use frazil_types::{
    Column, ColumnBuilder, Datum, Error, Failures, Result, SqlState, SqlType, TimeZone, cast,
    coercion,
};

use self::events::{Events, Field, Kind, ROUND};
use crate::generator::{Clock, Generator, MadeUpRows};
use crate::options::{invalid, unknown};
use crate::{OptionReader, SourceSpec};

const KINDS: [(&str, Kind); 3] =
    [("Person", Kind::Person), ("Auction", Kind::Auction), ("Bid", Kind::Bid)];
const EVENT_TYPE: &str = "event_type";

struct Nexmark {
    kind: Option<Kind>,
    columns: Vec<(Content, SqlType)>,
    events: Option<i64>,
    gap_nanos: u32,
}

enum Content {
    Field(Field),
    EventType,
    /// NULL for an event of another kind.
    Event(Kind, Vec<(Content, SqlType)>),
}

pub fn open(spec: &SourceSpec, options: &mut OptionReader) -> Result<Generator> {
    let kind = options.take_choice("nexmark.table.type", &KINDS)?;
    let splits = options.take_parsed("nexmark.split.num")?;
    let events = options.take_parsed::<u64>("nexmark.event.num")?;
    let gap_nanos = options.take_parsed("nexmark.min.event.gap.in.ns")?.unwrap_or(100_000);
    let is_paced = options.take_bool("nexmark.use.real.time")? == Some(true);
    let clock = Clock {
        started_at: spec.created_at,
        rows: i128::from(kind.map_or(ROUND, Kind::share)) * 1000,
        micros: if is_paced { i128::from(ROUND) * i128::from(gap_nanos) } else { 0 },
    };
    let events = events.map(|events| events.try_into().unwrap_or(i64::MAX));
    let columns = contents(kind, &spec.columns)?;
    Ok(Generator::new(spec, Nexmark { kind, columns, events, gap_nanos }, clock, splits))
}

fn contents(kind: Option<Kind>, columns: &[Column]) -> Result<Vec<(Content, SqlType)>> {
    columns.iter().map(|column| Ok((content(kind, column)?, column.ty.clone()))).collect()
}

fn content(kind: Option<Kind>, Column { name, ty }: &Column) -> Result<Content> {
    let mismatch = |own: &dyn std::fmt::Display| {
        let message = format!("column \"{name}\" is {ty}, but {own} in Nexmark");
        Error::new(SqlState::DatatypeMismatch, message)
    };
    let convertible =
        |own: SqlType, content| coercion(&own, ty).map(|_| content).ok_or_else(|| mismatch(&own));
    if let Some(kind) = kind {
        let names = kind.fields().iter().map(|(name, _)| *name);
        let field = kind.fields().iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
        let (_, field) = field.ok_or_else(|| unknown("Nexmark column", name, names))?;
        return convertible(field.ty(), Content::Field(*field));
    }
    match (KINDS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)), ty) {
        (Some(&(_, kind)), SqlType::Struct(fields)) => {
            Ok(Content::Event(kind, contents(Some(kind), fields)?))
        }
        (Some(_), _) => Err(mismatch(&"a struct")),
        (None, _) if name == EVENT_TYPE => convertible(SqlType::Int8, Content::EventType),
        (None, _) => Err(invalid(format!("column \"{name}\" needs option \"nexmark.table.type\""))
            .with_hint("Without it, the columns are event_type, person, auction and bid.")),
    }
}

impl Nexmark {
    fn values(&self, (content, ty): &(Content, SqlType), events: &[i64]) -> Result<ArrayRef> {
        let (values, own): (ArrayRef, _) = match content {
            Content::Field(field) => {
                (Events { numbers: events, gap_nanos: self.gap_nanos }.values(*field), field.ty())
            }
            Content::EventType => {
                let kinds = events.iter().map(|&event| Kind::of(event) as i64);
                (Arc::new(Int64Array::from_iter_values(kinds)), SqlType::Int8)
            }
            Content::Event(kind, fields) => return self.structs(*kind, fields, ty, events),
        };
        cast(&values, &own, ty, false, &TimeZone::utc(), &mut Failures::raising())
    }

    fn structs(
        &self,
        kind: Kind,
        fields: &[(Content, SqlType)],
        ty: &SqlType,
        events: &[i64],
    ) -> Result<ArrayRef> {
        let own = Vec::from_iter(events.iter().copied().filter(|&event| Kind::of(event) == kind));
        let parts = fields.iter().map(|field| self.values(field, &own));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let (mut structs, mut row) = (ColumnBuilder::new(ty, events.len()), 0);
        for &event in events {
            if Kind::of(event) != kind {
                structs.push(&Datum::Null)?;
                continue;
            }
            let cells = parts.iter().zip(fields);
            let cells = cells.map(|(part, (_, ty))| Datum::from_array(part, row, ty));
            structs.push(&Datum::Struct(cells.collect::<Result<_>>()?))?;
            row += 1;
        }
        Ok(structs.finish())
    }
}

impl MadeUpRows for Nexmark {
    fn count(&self) -> Option<i64> {
        self.events.map(|events| self.kind.map_or(events, |kind| kind.count_among(events)))
    }

    fn bytes(&self) -> usize {
        if self.kind == Some(Kind::Auction) { 500 } else { 200 }
    }

    fn column(&self, column: usize, numbers: &[i64]) -> Result<ArrayRef> {
        let events = self.kind.map(|kind| kind.events(numbers));
        self.values(&self.columns[column], events.as_deref().unwrap_or(numbers))
    }
}
