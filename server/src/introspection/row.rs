//! A row of a catalog relation, as the cells that differ from their columns' defaults.

use frazil_planner::catalog::ObjectId;
use frazil_planner::catalog::system::SystemRelation;
use frazil_types::{ArrayValue, Batch, Datum, Error, Result, SqlType, TimeZone};

pub(super) struct Row(pub Vec<(&'static str, Datum)>);

impl Row {
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        $crate::introspection::row::Row(vec![
            $((stringify!($column), $crate::introspection::row::Cell::datum($value))),*
        ])
    };
}
pub(super) use row;

/// A value for a column of any type that can hold it. Integers narrow to that type.
pub(super) trait Cell {
    fn datum(self) -> Datum;
}

macro_rules! cells {
    ($($ty:ty: $value:ident => $datum:expr;)*) => {
        $(impl Cell for $ty {
            fn datum(self) -> Datum {
                let $value = self;
                $datum
            }
        })*
    };
}

cells! {
    Datum: value => value;
    bool: value => Datum::Bool(value);
    i16: value => Datum::Int8(value.into());
    i32: value => Datum::Int8(value.into());
    i64: value => Datum::Int8(value);
    u32: value => Datum::Int8(value.into());
    usize: value => Datum::Int8(value as i64);
    ObjectId: id => id.0.datum();
    char: value => Datum::Text(value.into());
    &str: value => Datum::Text(value.into());
    &String: value => Datum::Text(value.clone());
    String: value => Datum::Text(value);
}

impl<T: Cell> Cell for Option<T> {
    fn datum(self) -> Datum {
        self.map_or(Datum::Null, T::datum)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn datum(self) -> Datum {
        Datum::Array(Box::new(ArrayValue::list(self.into_iter().map(T::datum).collect())))
    }
}

pub(super) fn batch(
    relation: &SystemRelation,
    rows: Vec<Row>,
    user: &str,
    database: &str,
) -> Result<Batch> {
    let defaults = relation.columns.iter().map(|(column, default)| match default {
        None => Ok(Datum::Null),
        Some("$user") => Ok(user.datum()),
        Some("$database") => Ok(database.datum()),
        Some("$space") => Ok(' '.datum()),
        Some(_) if matches!(column.ty, SqlType::Reg(_)) => Ok(Datum::Reg(0, "-".into())),
        Some(text) => Datum::parse(text, &column.ty, &TimeZone::utc()),
    });
    let defaults = defaults.collect::<Result<Vec<_>>>()?;
    let rows = rows.into_iter().map(|row| {
        let mut cells = defaults.clone();
        for (name, value) in row.0 {
            let at = relation.columns.iter().position(|(column, _)| column.name == name);
            let at = at.ok_or_else(|| {
                Error::internal(format_args!("{} has no column {name}", relation.name))
            })?;
            cells[at] = fit(value, &relation.columns[at].0.ty);
        }
        Ok(cells)
    });
    let types: Vec<_> = relation.columns.iter().map(|(column, _)| column.ty.clone()).collect();
    Batch::from_rows(&types, rows.collect::<Result<Vec<_>>>()?)
}

fn fit(value: Datum, ty: &SqlType) -> Datum {
    match (value, ty) {
        (Datum::Int8(value), SqlType::Int2) => Datum::Int2(value as i16),
        (Datum::Int8(value), SqlType::Int4) => Datum::Int4(value as i32),
        (Datum::Int8(value), SqlType::Oid) => Datum::Oid(value as u32),
        (Datum::Int8(value), SqlType::Float4) => Datum::Float4(value as f32),
        // The SQL standard's views spell these out.
        (Datum::Int8(value), SqlType::Varchar(_) | SqlType::Name) => value.to_string().datum(),
        (Datum::Bool(value), SqlType::Varchar(_)) => if value { "YES" } else { "NO" }.datum(),
        (Datum::Array(mut array), _) if let Some(element) = ty.element() => {
            array.elements = array.elements.drain(..).map(|value| fit(value, element)).collect();
            if matches!(ty, SqlType::Int2Vector | SqlType::OidVector) {
                array.dimensions.iter_mut().for_each(|dimension| dimension.lower = 0);
            }
            Datum::Array(array)
        }
        (value, _) => value,
    }
}
