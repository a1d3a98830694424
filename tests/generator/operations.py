"""Operators, functions and casts, as templates under the type that they give.

In a template, `<int4>` is an expression of that type, `<'int4>` a literal of it with no cast,
`<=int4>` an expression whose equal values print alike, `<unit>` one of WORDS, and `<1>` the first
of these again. Templates are separated by ` ; ` or by lines.
"""

from collections import defaultdict
from itertools import product

from generator.values import INTEGERS, NUMBERS, TYPES

Templates = dict[str, list[str]]


def _split(text: str) -> list[str]:
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ; ")]


def _table(texts: dict[str, str]) -> Templates:
    return defaultdict(list, {name: _split(text) for name, text in texts.items()})


WORDS = _table({
    "n": "0 ; 1 ; 2 ; 3 ; 5",
    "positive": "1 ; 2 ; 3",
    "signed": "(-2) ; (-1) ; 0 ; 1 ; 2 ; 4",
    "decimal": "0.5 ; 1.0 ; 2.25 ; 1e2",
    "fraction": "0 ; 0.25 ; 0.5 ; 0.9 ; 1",
    "compare": "= ; = ; <> ; < ; <= ; > ; >=",
    "quantifier": "ANY ; ALL",
    "direction": "ASC ; DESC ; NULLS FIRST ; DESC NULLS LAST",
    "side": "BOTH ; LEADING ; TRAILING",
    "like": r"'a%' ; '%b%' ; '_' ; '%' ; '%\%%' ; 'A_%' ; '%é_' ; ''",
    "regex": r"'a' ; '^a.*c' ; '[a-c]+' ; '(a)(b)?' ; '\d+' ; '\s' ; 'o|l+' ; '(.),' ; '\w$'",
    "flags": "'g' ; 'i' ; 'gi' ; ''",
    "key": "'a' ; 'b' ; 'aa' ; 'z'",
    "keys": "'{a}' ; '{a,b}' ; '{a,b,0}' ; '{0}' ; '{-1}' ; '{aa,0,a}' ; '{}'",
    "path": """
        '$' ; '$.a' ; '$[*]' ; '$.a.b[last]' ; '$.*' ; '$[*] ? (@ > 1)' ; '$.**.a' ; '$.size()'
        '$.type()' ; '$ ? (exists (@.a))' ; '$[0 to 1]' ; '$[*] ? (@ starts with "a")'
    """,
    "zone": "'UTC' ; 'Europe/Paris' ; 'Asia/Kolkata' ; 'America/New_York'",
    "unit": "'second' ; 'minute' ; 'hour' ; 'day' ; 'month' ; 'quarter' ; 'year' ; 'century'",
    "clock": "hour ; minute ; second ; milliseconds ; microseconds ; epoch",
    "calendar": """
        day ; month ; year ; quarter ; week ; dow ; isodow ; doy ; isoyear ; decade ; century
        millennium ; epoch
    """,
    "moment_format": """
        'YYYY-MM-DD HH24:MI:SS.US' ; 'Dy, DD Mon YY' ; 'FMDay FMMonth FMDDth' ; 'IYYY-"W"IW-ID'
        'HH12:MI AM' ; 'Q DDD WW J' ; 'TZ OF'
    """,
    "number_format": "'999D99' ; 'FM9990.00' ; 'S0000' ; '9,999.9MI' ; '999PR'",
})  # fmt: skip
WORDS["not"] = ["NOT", ""]

# Whatever their ordinary arguments, these fail only by overflowing.
SAFE = _table({
    "bool": """
        (<text> <not> LIKE <like>) ; (<text> ILIKE <like>) ; (<char(3)> LIKE <like>)
        (<text> ~ <regex>) ; (<varchar> !~* <regex>) ; (<text> SIMILAR TO '(a|b)%')
        (<text> LIKE ANY (ARRAY[<like>, <like>])) ; starts_with(<text>, <text>) ; <int4>::bool
        (<char(3)> <compare> <text>) ; (<varchar> <compare> <char(3)>) ; isfinite(<date>)
        (<date> <compare> <timestamptz>) ; (<timestamp> <compare> <timestamptz>)
        (<date> <compare> <timestamp>) ; ((<date>, <date>) OVERLAPS (<date>, <date>))
        (<int4> <compare> <quantifier> (<int4[]>)) ; (<text> <compare> <quantifier> (<text[]>))
        (<int4[]> @> <int4[]>) ; (<text[]> <@ <text[]>) ; (<int4[]> && <int4[]>)
        (<jsonb> @> <jsonb>) ; (<jsonb> <@ <jsonb>) ; (<jsonb> ? <key>) ; (<jsonb> ?| <text[]>)
        (<jsonb> ?& <text[]>) ; (<jsonb> @? <path>) ; (<jsonb> @@ '$.a == 1') ; (<text> IS JSON)
        ((<int4>, <text>) <compare> (<int8>, <text>)) ; (ROW(<int4>, <bool>) IS <not> NULL)
    """,
    "int2": "(<int4> % 100)::int2 ; (<int2> << <n>)",
    "int4": """
        length(<text>) ; octet_length(<text>) ; bit_length(<bytea>) ; length(<char(3)>)
        strpos(<text>, <text>) ; position(<'text> IN <text>) ; ascii(<text>) ; <bool>::int4
        (<date> - <date>) ; gcd(<int4>, <int4>) ; lcm(<int4>, <int4>) ; <int8>::int4
        (<int4> >> <n>) ; (<int4> + <signed>) ; scale(<numeric>) ; min_scale(<numeric>)
        nullif(<float8>, 'NaN')::int4 ; width_bucket(<int4>, -10, 10.0, <positive>)
        cardinality(<int4[]>) ; array_length(<text[]>, 1) ; array_upper(<int4[]>, <n>)
        (<int4[]>)[<int2>] ; array_position(<int4[]>, <int4>) ; array_ndims(<text[]>)
        num_nulls(<int4>, <text>, <date>) ; regexp_count(<text>, <regex>)
        jsonb_array_length(jsonb_path_query_array(<jsonb>, <path>))
        CASE WHEN <int4> = 0 THEN NULL ELSE <int4> / <1> END
    """,
    "int8": "<int4>::int8 ; nullif(<numeric>, 'NaN')::int8 ; (<int8> * 3000000000 / 2999999999)",
    "numeric": """
        round(<numeric>) ; round(<numeric>, <signed>) ; trunc(<numeric>, <signed>) ; ceil(<numeric>)
        floor(<numeric>) ; sign(<numeric>) ; sqrt(abs(<numeric>)) ; ln(abs(<numeric>) + 1)
        log(abs(<numeric>) + 0.5) ; exp(<numeric> % 5) ; power(<numeric>, <n>) ; <int8>::numeric
        div(<numeric>, nullif(<numeric>, 0)) ; <float8>::numeric ; <float4>::numeric
        nullif(<numeric>, 'NaN')::numeric(20, 2)
        <int4>::numeric(12, 1) ; (<int4> * <decimal>)
        extract(<calendar> FROM <date>) ; extract(<calendar> FROM <timestamptz>)
        extract(<clock> FROM <timestamp>) ; extract(<clock> FROM <time>)
        extract(<clock> FROM <interval>) ; extract(timezone FROM <timestamptz>)
    """,
    "float4": "<int4>::float4 ; <numeric>::float4 ; <float8>::float4",
    "float8": """
        round(<float8>) ; trunc(<float8>) ; ceil(<float8>) ; floor(<int4>) ; sign(<float8>)
        sqrt(abs(<float8>)) ; ln(abs(<float8>) + 1) ; exp(sin(<float8>))
        cos(<float8>) ; atan2(<float8>, <float8>) ; degrees(<float8>) ; (<float8> ^ <n>)
        <numeric>::float8 ; <float4>::float8 ; <int8>::float8 ; date_part(<unit>, <timestamp>)
        date_part(<unit>, <interval>)
    """,
    "text": """
        (<text> || <text>) ; (<text> || <int4>) ; (<char(3)> || <varchar>) ; upper(<text>)
        lower(<varchar>) ; initcap(<text>) ; reverse(<text>) ; md5(<text>) ; left(<text>, <signed>)
        right(<text>, <signed>) ; substr(<text>, <int2>) ; substring(<text> FROM <signed> FOR <n>)
        substring(<text> FROM <regex>) ; trim(<side> <'text> FROM <text>) ; btrim(<text>)
        lpad(<text>, <n>, <text>) ; rpad(<text>, <signed>) ; repeat(<text>, <signed>)
        replace(<text>, <text>, <text>) ; translate(<text>, <text>, <text>) ; to_hex(<int4>)
        split_part(<text>, <text>, <positive>) ; overlay(<text> PLACING <text> FROM <positive>)
        concat(<text>, <bool>, <numeric>) ; concat_ws(<text>, <date>, <int4[]>, <char(3)>)
        format('%s|%L|%5s', <float8>, <text>, <int4>) ; quote_ident(<text>) ; quote_literal(<text>)
        quote_nullable(<int4>) ; regexp_replace(<text>, <regex>, '[\\&]', <flags>)
        regexp_substr(<text>, <regex>) ; encode(<bytea>, 'hex') ; encode(<bytea>, 'base64')
        encode(<bytea>, 'escape') ; to_char(<timestamptz>, <moment_format>)
        to_char(<timestamp>, <moment_format>) ; to_char(<numeric>, <number_format>)
        to_char(<int4>, <number_format>) ; array_to_string(<int4[]>, <text>)
        array_to_string(<text[]>, ',', <text>) ; (<text[]>)[<n>] ; array_dims(<int4[]>)
        (<jsonb> ->> <key>) ; (<jsonb> ->> <signed>) ; (<jsonb> #>> <keys>) ; jsonb_typeof(<jsonb>)
        jsonb_pretty(<jsonb>) ; ROW(<int4>, <text>, <int4[]>)::text
        json_build_object('k', <numeric>, 'l', <text[]>)::text ; (<jsonb>::json -> <key>)::text
        row_to_json(ROW(<float8>, <timestamptz>))::text
    """,
    "varchar": "<text>::varchar ; <text>::varchar(2) ; <int4>::varchar ; <char(3)>::varchar",
    "char(3)": "<text>::char(3) ; <varchar>::char(3)",
    "bytea": """
        (<bytea> || <bytea>) ; sha256(<bytea>) ; convert_to(<text>, 'UTF8')
        substring(<bytea> FROM <signed> FOR <n>) ; decode(md5(<text>), 'hex')
    """,
    "date": """
        (<date> + <int2>) ; (<date> - <n>) ; <timestamp>::date ; <timestamptz>::date
        make_date(2024, <positive>, 28) ; to_date(to_char(<date>, 'DD/MM/YYYY'), 'DD/MM/YYYY')
    """,
    "time": """
        (<time> + <interval>) ; (<time> - <interval>) ; <timestamp>::time ; <timestamptz>::time
        make_time(<n>, <n>, <decimal> / 2)
    """,
    "timestamp": """
        (<timestamp> + <interval>) ; (<timestamp> - <interval>) ; (<date> + <interval>)
        (<date> + <time>) ; date_trunc(<unit>, <timestamp>) ; date_trunc('week', <timestamp>)
        (<timestamptz> AT TIME ZONE <zone>) ; <date>::timestamp ; <timestamptz>::timestamp
        date_bin('15 min', <timestamp>, <timestamp>)
    """,
    "timestamptz": """
        (<timestamptz> + <interval>) ; (<timestamptz> - <interval>) ; date_trunc(<unit>, <date>)
        date_trunc(<unit>, <timestamptz>) ; date_trunc(<unit>, <timestamptz>, <zone>)
        (<timestamp> AT TIME ZONE <zone>) ; <timestamp>::timestamptz ; <date>::timestamptz
        to_timestamp(<int4> * 86400.5) ; date_bin('1 day', <timestamptz>, <timestamptz>)
    """,
    "interval": """
        (<interval> + <interval>) ; (<interval> - <interval>) ; (- <interval>)
        (<interval> * <int2>) ; (<interval> * <decimal>) ; (<interval> / <positive>)
        (<timestamp> - <timestamp>) ; (<timestamptz> - <timestamptz>) ; (<time> - <time>)
        age(<timestamp>, <timestamp>) ; age(<timestamptz>, <timestamptz>) ; <time>::interval
        justify_days(<interval>) ; justify_hours(<interval>) ; date_trunc(<unit>, <interval>)
        make_interval(days => <int2>, mins => <int4>)
    """,
    "uuid": "md5(<text>)::uuid",
    "jsonb": """
        (<jsonb> -> <key>) ; (<jsonb> -> <signed>) ; (<jsonb> #> <keys>) ; (<jsonb>)[<key>]
        (<jsonb> || <jsonb>) ; to_jsonb(<text>) ; to_jsonb(<int4[]>) ; to_jsonb(<timestamptz>)
        jsonb_build_object(<key>, <int4>, <key>, <jsonb>) ; jsonb_build_array(<bool>, <text[]>)
        jsonb_strip_nulls(<jsonb>) ; (jsonb_build_object('a', <jsonb>, 'b', <date>) - <key>)
        (jsonb_build_array(<jsonb>, <text>) - <signed>) ; jsonb_path_query_first(<jsonb>, <path>)
        jsonb_set(jsonb_build_object('a', <jsonb>), '{b}', <jsonb>)
        jsonb_path_query_array(<jsonb>, <path>)
    """,
    "int4[]": """
        ARRAY[<int4>, <int2>] ; (<int4[]> || <int4[]>) ; (<int4[]> || <int4>)
        array_prepend(<int4>, <int4[]>) ; array_remove(<int4[]>, <int4>) ; (<int4[]>)[<n>:<n>]
        (<int4[]>)[:<int2>] ; array_replace(<int4[]>, <int4>, <int4>) ; array_sort(<int4[]>)
        array_positions(<text[]>, <text>) ; array_fill(<int4>, ARRAY[<n>])
    """,
    "text[]": """
        ARRAY[<text>, <'text>] ; array_cat(<text[]>, <text[]>) ; array_append(<text[]>, <text>)
        string_to_array(<text>, <text>) ; regexp_split_to_array(<text>, <regex>)
        regexp_match(<text>, <regex>) ; <int4[]>::text[] ; array_reverse(<text[]>)
    """,
})  # fmt: skip

# Each of these is only ever a query's one operation. They fail for some ordinary arguments, or, in
# the case of cbrt, give what depends on the platform.
FALLIBLE = _split("""
    sqrt(<numeric>) ; sqrt(<float8>) ; ln(<numeric>) ; ln(<float8>) ; log(<numeric>, <numeric>)
    exp(<float8>) ; (<float8> ^ <float8>) ; power(<numeric>, <signed>) ; acos(<float8>)
    cbrt(<float8>)
    power(<numeric>, <fraction>) ; chr(<int4>) ; substr(<text>, <int4>, <int4>)
    split_part(<text>, <text>, <int4>) ; (<text> LIKE <text>) ; get_byte(<bytea>, <int4>)
    decode(<text>, 'hex') ; convert_from(<bytea>, 'UTF8') ; make_date(<int4>, <int2>, <int2>)
    (<date> + <int4>) ; (<interval> * <float8>) ; (<interval> / <float8>) ; to_timestamp(<float8>)
    date_bin(<interval>, <timestamp>, <timestamp>) ; extract(<clock> FROM <date>)
    extract(<calendar> FROM <interval>) ; <interval>::time
    nullif(<numeric>, 'NaN')::numeric(4, 2)
    <jsonb>::int4 ; <jsonb>::numeric ; <jsonb>::bool ; <text[]>::int4[] ; (<jsonb> - <text>)
    (<jsonb> - <int4>) ; (<jsonb> #- <keys>) ; jsonb_array_length(<jsonb>) ; jsonb_object(<text[]>)
    jsonb_set(<jsonb>, <keys>, <jsonb>) ; jsonb_insert(<jsonb>, <keys>, <jsonb>, <bool>)
    ARRAY[<int4[]>, <int4[]>] ; trim_array(<int4[]>, <int2>) ; jsonb_build_object(<text>, <float8>)
""")

# These only compare and choose, so they are safe for extreme values too.
CHOICES = _table({"bool": "(NOT <bool>) ; (<bool> IS <not> TRUE) ; (<bool> IS <not> UNKNOWN)"})
CHOICES["bool"] += ["(<bool> AND <bool>)", "(<bool> OR <bool>)", "(NOT <bool>)"] * 20

# The order of a group's rows changes none of these. Floats are summed only where that is exact.
AGGREGATES = _table({
    "bool": "bool_and(<bool>) ; bool_or(<bool>) ; every(<bool>)",
    "int2": "bit_or(<int2>)",
    "int4": "bit_and(<int4>) ; bit_xor(<int4>)",
    "int8": "count(*) ; sum(<int2>) ; sum(<int4>) ; regr_count(<float8>, <int4>)\n" * 6,
    "numeric": """
        sum(<int8>) ; sum(<numeric>) ; avg(<int4>) ; avg(<int8>) ; avg(<numeric>) ; var_pop(<int4>)
        variance(<numeric>) ; stddev(<int2>) ; stddev_pop(<numeric>)
    """,
    "float8": "sum(<int2>::float8) ; avg(<int2>::float4) ; regr_avgx(<int2>, <int2>)",
    "interval": "sum(<interval>) ; avg(<interval>)",
})  # fmt: skip

# Forms that an aggregate cannot have over a window.
GROUP_AGGREGATES = _table({
    "int8": "sum(DISTINCT <int4>)",
    "numeric": "avg(DISTINCT <=numeric>)",
    "float8": "percentile_cont(<fraction>) WITHIN GROUP (ORDER BY <int4> <direction>)",
    "text": """
        string_agg(<text>, ',' ORDER BY <int4> <direction>, <1>)
        string_agg(DISTINCT <text>, '' ORDER BY <1> <direction>)
    """,
    "jsonb": """
        jsonb_agg(<jsonb> ORDER BY <1> <direction>)
        jsonb_object_agg(coalesce(<text>, ''), <int4> ORDER BY <2>)
    """,
    "int4[]": """
        array_agg(<int4> ORDER BY <numeric> <direction>, <1>)
        array_agg(DISTINCT <int4> ORDER BY <1> <direction>)
        percentile_disc(ARRAY[<fraction>, 0.5]) WITHIN GROUP (ORDER BY <int4>)
    """,
    "text[]": "array_agg(<text> ORDER BY <1> <direction>)",
})  # fmt: skip

# Window functions that give the same to all peers, and those that need a total order.
RANKS = _table({"int8": "rank() ; dense_rank()", "float8": "percent_rank() ; cume_dist()"})
POSITIONAL = _table({
    "int4": "ntile(<positive>)",
    "int8": "row_number()",
    "text": "string_agg(<text>, '/')",
    "int4[]": "array_agg(<int4>)",
    "jsonb": "jsonb_agg(<int4>)",
})  # fmt: skip

SET_FUNCTIONS = _table({
    "int4": "generate_series(<signed>, <int2> % 4) ; unnest(<int4[]>)",
    "text": """
        unnest(<text[]>) ; regexp_split_to_table(left(<text>, 4), <regex>)
        string_to_table(<text>, ',')
        jsonb_array_elements_text(jsonb_path_query_array(<jsonb>, <path>))
    """,
    "jsonb": "jsonb_path_query(<jsonb>, <path>) ; jsonb_array_elements(to_jsonb(<int4[]>))",
    "timestamptz": "generate_series(<timestamptz>, <1> + '2 days', '1 day')",
})  # fmt: skip


def _add_for_every_type(ty: str) -> None:
    def add(table: Templates, result: str, text: str) -> None:
        table[result] += _split(text.replace("T>", f"{ty}>"))

    add(CHOICES, ty, "CASE WHEN <bool> THEN <T> ELSE <T> END ; coalesce(<T>, <T>)")
    add(CHOICES, ty, "CASE <int4> WHEN <n> THEN <T> WHEN <int2> THEN <T> END")
    add(CHOICES, ty, "nullif(<T>, <T>) ; greatest(<T>, <T>) ; least(<T>, <T>, <T>)")
    add(CHOICES, "bool", "(<T> <compare> <T>) ; (<T> <compare> <'T>) ; (<T> IS <not> NULL)")
    add(CHOICES, "bool", "(<T> IS <not> DISTINCT FROM <T>) ; (<T> <not> BETWEEN <T> AND <T>)")
    add(CHOICES, "bool", "(<T> <not> IN (<T>, <'T>, <'T>))")
    add(SAFE, "text", "<T>::text")
    add(AGGREGATES, "int8", "count(<T>)")
    add(GROUP_AGGREGATES, "int8", "count(DISTINCT <T>)")
    add(GROUP_AGGREGATES, ty, "mode() WITHIN GROUP (ORDER BY <=T>)")
    add(GROUP_AGGREGATES, ty, "percentile_disc(<fraction>) WITHIN GROUP (ORDER BY <=T> DESC)")
    add(POSITIONAL, ty, "lag(<T>) ; lead(<T>, <signed>, <T>) ; first_value(<T>) ; last_value(<T>)")
    add(POSITIONAL, ty, "nth_value(<T>, <positive>)")
    if ty not in ("bool", "uuid", "jsonb"):
        add(AGGREGATES, ty, "min(<=T>) ; max(<=T>)")
    FALLIBLE.extend([f"<text>::{ty}", f"<{ty}>::text::{ty}", f"to_jsonb(<{ty}>)"])


def _add_arithmetic(left: str, right: str) -> None:
    wider = max(left, right, key=NUMBERS.index)
    result = "float8" if wider == "float4" and left != right else wider
    a, b = f"<{left}>", f"<{right}>"
    SAFE[result] += [f"({a} {operator} {b})" for operator in "+-*"] + [f"({a} / nullif({b}, 0))"]
    SAFE[wider].append(f"coalesce({a}, {b})")
    SAFE["bool"].append(f"({a} <compare> {b})")
    FALLIBLE.extend([f"({a} / {b})", f"{a}::{right}"])
    if not wider.startswith("float"):
        SAFE[result].append(f"({a} % nullif({b}, 0))")
        FALLIBLE.append(f"mod({a}, {b})")
    if left == right:
        SAFE[left] += [f"abs({a})", f"(- {a})"]
    if left == right and left in INTEGERS:
        SAFE[left] += [f"({a} & {a})", f"({a} | {a})", f"({a} # {a})", f"(~ {a})"]


for _ty in TYPES:
    _add_for_every_type(_ty)
for _left, _right in product(NUMBERS, NUMBERS):
    _add_arithmetic(_left, _right)

EVERY_OPERATION = [t for table in (SAFE, CHOICES) for ts in table.values() for t in ts] + FALLIBLE
