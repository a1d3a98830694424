//! Names that Postgres or the streaming dialect has built in, and that Frazil may lack.
//!
//! They are asked about only after a lookup has failed, to tell "not supported" (0A000) from a
//! misspelling ("does not exist"). So an entry does no harm once Frazil has the thing.

use crate::parser::keywords::{Words, words};

static TYPES: Words = words!(
    "bigserial bit box bpchar char cid cidr circle datemultirange daterange inet int2vector
    int4multirange int4range int8multirange int8range json jsonb jsonpath line lseg macaddr macaddr8
    map money name national nchar nummultirange numrange oid oidvector path pg_lsn point polygon record
    regclass regconfig regnamespace regoper regoperator regproc regprocedure regrole regtype rw_int256
    serial serial2 serial4 serial8 smallserial struct tid time timetz tsmultirange tsquery tsrange
    tstzmultirange tstzrange tsvector unknown uuid varbit void xid xid8 xml"
);

static FUNCTIONS: Words = words!(
    "abs acos acosd acosh age any_value approx_count_distinct approx_percentile ascii asin asind asinh
    atan atan2 atan2d atand atanh bit_and bit_count bit_length bit_or bit_xor bool_and bool_or btrim
    cardinality casefold cbrt ceil ceiling char_length character_length chr clock_timestamp
    col_description convert convert_from convert_to corr cos cosd cosh cot cotd covar_pop covar_samp
    crc32 crc32c cume_dist current_query current_schemas current_setting current_time currval date_add
    date_bin date_part date_subtract date_trunc decode degrees dense_rank div encode erf erfc every exp
    factorial file_scan first_value floor format format_type gamma gcd gen_random_uuid
    generate_subscripts get_bit get_byte getdatabaseencoding grouping hashtext hop host iceberg_scan
    initcap isfinite justify_days justify_hours justify_interval lag last_value lastval lcm lead left
    length lgamma ln localtime log log10 lower lpad ltrim md5 min_scale mod mode nextval normalize
    nth_value ntile num_nonnulls num_nulls obj_description octet_length overlay parse_ident
    percent_rank percentile_cont percentile_disc pi plainto_tsquery pow power proctime radians
    random_normal rank repeat replace reverse right round row_number row_to_json rpad rtrim scale
    set_bit set_byte set_config setseed setval sha224 sha256 sha384 sha512 shobj_description sign sin
    sind sinh split_part sqrt starts_with statement_timestamp stddev stddev_pop stddev_samp
    string_agg string_to_array string_to_table strpos substr system_user tan tand tanh timeofday
    translate trim_array trim_scale trunc unistr unnest upper uuidv4 uuidv7 var_pop var_samp variance
    width_bucket"
);

const FUNCTION_FAMILIES: &[&str] = &[
    "array_", "has_", "inet_", "json", "make_", "pg_", "quote_", "range_", "regexp_", "regr_",
    "rw_", "to_", "ts_", "txid_", "uuid_", "xml",
];

static OPERATORS: Words = words!(
    "-> ->> #> #>> #- @> <@ ? ?| ?& @? @@ && ^@ |/ ||/ <-> -|- &< &> <<= >>= ~<~ ~<=~ ~>=~ ~>~ !!"
);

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
