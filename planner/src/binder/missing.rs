//! Names that Postgres or the streaming dialect has built in, and that Frazil may lack.
//!
//! They are asked about only after a lookup has failed, to tell "not supported" (0A000) from a
//! misspelling ("does not exist"). So an entry does no harm once Frazil has the thing.

use crate::parser::keywords::{Words, words};

static TYPES: Words = words!(
    "bigserial bit box cid cidr circle datemultirange daterange inet int4multirange int4range
    int8multirange int8range line lseg macaddr macaddr8 map money national nchar nummultirange
    numrange path pg_lsn point polygon record rw_int256 serial serial2 serial4 serial8 smallserial
    struct tid timetz tsmultirange tsquery tsrange tstzmultirange tstzrange tsvector unknown
    varbit xid xid8 xml"
);

static FUNCTIONS: Words = words!(
    "acosd approx_count_distinct approx_percentile area asind atan2d atand broadcast convert cosd
    cotd current_query current_time erf erfc factorial family file_scan gamma hashtext
    hashtextextended hop host iceberg_scan is_normalized isempty lgamma lower_inc masklen netmask
    network normalize phraseto_tsquery plainto_tsquery proctime random_normal set_bit setseed
    setweight sind system_user tand timeofday unicode_assigned unicode_version unistr upper_inc
    websearch_to_tsquery"
);

const FUNCTION_FAMILIES: &[&str] = &[
    "array_", "has_", "inet_", "json", "pg_", "range_", "rw_", "to_", "ts_", "txid_", "uuid_",
    "xml",
];

static OPERATORS: Words = words!("<-> -|- &< &> <<= >>= ~<~ ~<=~ ~>=~ ~>~ !!");

pub(super) fn is_type(name: &str) -> bool {
    TYPES.contains(name)
}

pub(super) fn is_function(name: &str) -> bool {
    FUNCTIONS.contains(name)
        || is_type(name)
        || FUNCTION_FAMILIES.iter().any(|prefix| name.starts_with(prefix))
}

pub(super) fn is_operator(symbol: &str) -> bool {
    OPERATORS.contains(symbol)
}
