//! Keys: byte strings that are equal, and ordered, as the SQL values in them are.
//!
//! Values are made canonical first, so 1.0 and 1.00 give one key, and a key cannot be decoded.
//! No key is a prefix of another of the same types, so a key can be followed by anything.
//!
//! Each column is `02` for NULL, which sorts last, or `01` and then:
//!
//! | Canonical form | Bytes |
//! |---|---|
//! | boolean, integer, decimal, date, time, timestamp | big-endian, with the sign bit flipped |
//! | oid, uuid | big-endian |
//! | float | big-endian, with the sign bit flipped, and the rest too if negative |
//! | text, bytes | the bytes with each `00` as `00 ff`, then `00 00` |

use arrow::array::Array;
use arrow::datatypes::DataType;
use frazil_types::{Batch, Result, SqlType, canonical};

use crate::byte_rows::{ByteRows, ColumnwiseWriter, PRESENT};
use crate::cells::Cells;

/// How many virtual nodes the keys are spread over. Workers own whole vnodes.
pub const VNODES: usize = 256;

const NULL_FIRST: u8 = 0;
const NULL: u8 = 2;
const STRING_END: [u8; 2] = [0, 0];

/// The vnode of an encoded key: the top byte of its XXH3-64, whose output is frozen by its spec.
#[inline]
pub fn vnode(key: &[u8]) -> u8 {
    (xxhash_rust::xxh3::xxh3_64(key) >> 56) as u8
}

pub fn encode_keys(columns: &Batch, types: &[SqlType]) -> Result<ByteRows> {
    let mut lengths = vec![columns.columns().len(); columns.len()];
    let mut forms = Vec::with_capacity(types.len());
    for (column, ty) in columns.columns().iter().zip(types) {
        let column = canonical(column, ty)?;
        let cells = Cells::new(&column)?;
        cells.add_sizes(&mut lengths, STRING_END.len());
        let has_escapes = cells.may_have_zero();
        for (row, length) in lengths.iter_mut().enumerate().take_while(|_| has_escapes) {
            *length += cells.get(row).into_iter().flatten().filter(|&&byte| byte == 0).count();
        }
        forms.push((cells, Layout::of(column.data_type()), has_escapes));
    }

    let mut keys = ColumnwiseWriter::new(&lengths);
    for (cells, layout, has_escapes) in &forms {
        if let (Some(numbers), Layout::Signed) = (cells.dense(), layout) {
            keys.write_fixed(numbers.map(|it| (i64::from_le_bytes(it) ^ i64::MIN).to_be_bytes()));
        } else if let (Some(numbers), Layout::Signed) = (cells.dense(), layout) {
            keys.write_fixed(numbers.map(|it| (i32::from_le_bytes(it) ^ i32::MIN).to_be_bytes()));
        } else if let Some(strings) = cells.strings().filter(|_| !has_escapes) {
            keys.write_framed(strings.map(|string| ([], string, STRING_END)));
        } else {
            (0..columns.len()).for_each(|row| write_cell(&mut keys, row, cells, *layout));
        }
    }
    Ok(keys.finish())
}

fn write_cell(keys: &mut ColumnwiseWriter, row: usize, cells: &Cells, layout: Layout) {
    let Some(value) = cells.get(row) else { return keys.write(row, &[NULL]) };
    keys.write(row, &[PRESENT]);
    if cells.is_fixed_width() {
        let number = &mut [0; 16][..value.len()];
        number.copy_from_slice(value);
        keys.write(row, make_ordered(number, layout));
    } else {
        write_string(keys, row, value);
    }
}

/// How a column of a sort key is ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SortOrder {
    pub descending: bool,
    pub nulls_first: bool,
}

/// As [`encode_keys`], but a NULL that sorts first is `00`, and the bytes after the `01` of a
/// descending column are inverted.
pub fn encode_sort_keys(
    columns: &Batch,
    types: &[SqlType],
    orders: &[SortOrder],
) -> Result<ByteRows> {
    if orders.iter().all(|order| *order == SortOrder::default()) {
        return encode_keys(columns, types);
    }
    let parts = (0..types.len()).map(|at| encode_keys(&columns.project(&[at]), &types[at..=at]));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let (mut keys, mut key) = (ByteRows::default(), Vec::new());
    for row in 0..columns.len() {
        key.clear();
        for (part, order) in parts.iter().zip(orders) {
            match part.get(row) {
                [NULL] if order.nulls_first => key.push(NULL_FIRST),
                [PRESENT, value @ ..] if order.descending => {
                    key.push(PRESENT);
                    key.extend(value.iter().map(|byte| !byte));
                }
                ascending => key.extend_from_slice(ascending),
            }
        }
        keys.push(&[&key]);
    }
    Ok(keys)
}

/// How Arrow holds a value of fixed width. All but the last are little-endian.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Signed,
    Unsigned,
    Float,
    Bytes,
}

impl Layout {
    fn of(ty: &DataType) -> Self {
        match ty {
            DataType::UInt32 => Self::Unsigned,
            DataType::Float32 | DataType::Float64 => Self::Float,
            DataType::FixedSizeBinary(_) => Self::Bytes,
            _ => Self::Signed,
        }
    }
}

fn make_ordered(number: &mut [u8], layout: Layout) -> &[u8] {
    if layout != Layout::Bytes {
        number.reverse();
    }
    match layout {
        Layout::Float if number[0] >= 0x80 => number.iter_mut().for_each(|byte| *byte = !*byte),
        Layout::Float | Layout::Signed => number[0] ^= 0x80,
        Layout::Unsigned | Layout::Bytes => {}
    }
    number
}

fn write_string(keys: &mut ColumnwiseWriter, row: usize, string: &[u8]) {
    for piece in string.split_inclusive(|&byte| byte == 0) {
        keys.write(row, piece);
        if piece.ends_with(&[0]) {
            keys.write(row, &[0xff]);
        }
    }
    keys.write(row, &STRING_END);
}

#[cfg(test)]
mod tests {
    use frazil_types::{Datum, TimeZone};

    use super::*;

    fn keys(ty: SqlType, values: &[&str]) -> Vec<Vec<u8>> {
        let parse = |text: &&str| match *text {
            "NULL" => vec![Datum::Null],
            text => vec![Datum::parse(text, &ty, &TimeZone::utc()).unwrap()],
        };
        let types = [ty.clone()];
        let batch = Batch::from_rows(&types, values.iter().map(parse)).unwrap();
        encode_keys(&batch, &types).unwrap().iter().map(<[u8]>::to_vec).collect()
    }

    #[test]
    fn keys_sort_as_values_and_none_is_a_prefix() {
        let ascending: [(SqlType, &[&str]); 13] = [
            (SqlType::Bool, &["f", "t", "NULL"]),
            (SqlType::Int2, &["-32768", "-1", "0", "1", "256", "32767", "NULL"]),
            (SqlType::Int8, &["-9223372036854775808", "-256", "0", "255", "256"]),
            (SqlType::Float4, &["-inf", "-2", "-1e-40", "0", "1.5", "inf", "NaN"]),
            (SqlType::Float8, &["-inf", "-2", "-1e-310", "0", "1.5", "inf", "NaN", "NULL"]),
            (SqlType::NUMERIC, &["-inf", "-10", "-9.99", "0", "0.001", "1e50", "inf", "NaN"]),
            (SqlType::Bytea, &["\\x", "\\x00", "\\x0000", "\\x0001", "\\x00ff", "\\x01", "NULL"]),
            (SqlType::Time, &["00:00", "00:00:00.000256", "24:00"]),
            (SqlType::Oid, &["0", "256", "2147483647", "2147483648"]),
            (SqlType::Uuid, &[&format!("{:032x}", 255), &format!("{:032x}", 256), &"f".repeat(32)]),
            (SqlType::Char(None), &["", "a ", "a\t", "ab"]),
            (SqlType::INT4_ARRAY, &["{}", "{-1}", "{0}", "{0,0}", "{NULL}"]),
            (SqlType::Interval, &["-1 day", "23 hours", "1 day", "1 mon", "31 days"]),
        ];
        for (ty, values) in ascending {
            for pair in keys(ty.clone(), values).windows(2) {
                assert!(pair[0] < pair[1] && !pair[1].starts_with(&pair[0]), "{ty}: {pair:?}");
            }
        }
    }

    #[test]
    fn equal_values_share_a_key() {
        for (ty, values) in [
            (SqlType::NUMERIC, ["1.0", "1.00"]),
            (SqlType::Float8, ["0", "-0"]),
            (SqlType::Interval, ["1 day", "24 hours"]),
        ] {
            let keys = keys(ty, &values);
            assert_eq!(keys[0], keys[1]);
        }
    }

    #[test]
    fn the_stored_format_holds() {
        assert_eq!(keys(SqlType::Int4, &["258", "NULL"]), [vec![1, 0x80, 0, 1, 2], vec![2]]);
        assert_eq!(keys(SqlType::Float4, &["-1"]), [[1, 0x40, 0x7f, 0xff, 0xff]]);
        assert_eq!(keys(SqlType::Bytea, &["\\x6100"]), [[1, 0x61, 0, 0xff, 0, 0]]);
        // XXH3-64 of no bytes is 2d06800538d394c2.
        assert_eq!(vnode(&[]), 0x2d);
    }
}
