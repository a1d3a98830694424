//! Functions that read the catalog or the session.
//!
//! Only their signatures are here. Each asks the server a [`Question`], one row at a time.

pub(crate) mod keywords;
mod locks;

use arrow::array::ArrayRef;
use frazil_types::{Batch, ColumnBuilder, Datum, Error, Failures, RegKind, Result, SqlType};

pub use self::locks::LockMode;
use self::locks::{SESSION, SESSION_SHARED, TRANSACTION, TRANSACTION_SHARED};
use crate::parameter::Arguments;
use crate::scalar::{Call, Scalar, Tables};
use crate::set::{SetTables, set_functions};
use crate::signature::Signature;
use crate::value::{AnyArray, AnyElement, ArrayOf, InternalChar, Name, Oid, RegClass, Text};
use crate::{Environment, Volatility};

/// What these functions need of the server.
pub trait Introspection: std::fmt::Debug + Send + Sync {
    /// The rows of the `pg_catalog` or `information_schema` relation with this oid.
    fn rows(&self, relation: u32) -> Result<Batch>;

    /// The arguments are those of one of the question's signatures.
    fn answer(&self, question: Question, args: &[Datum]) -> Result<Datum>;

    /// The next random bits, once the session has been given a seed.
    fn seeded_bits(&self) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The object with this name or oid.
    Resolve(RegKind),
    /// As `Resolve`, but NULL if there is none.
    TryResolve(RegKind),
    IsVisible(RegKind),
    /// The last argument is the privilege, and the one before it names the object.
    HasPrivilege(RegKind),
    HasColumnPrivilege,
    HasDatabasePrivilege,
    /// The parts of a dotted name.
    NameParts,
    FormatType,
    /// An expression is stored as its SQL, so this is the first argument.
    Expression,
    ConstraintDefinition,
    IndexDefinition,
    ViewDefinition,
    FunctionDefinition,
    FunctionArguments,
    FunctionResult,
    SerialSequence,
    Comment,
    ColumnComment,
    NextValue,
    SetValue,
    CurrentValue,
    LastValue,
    Setting,
    SetSetting,
    SetSeed,
    TryLock(LockMode),
    Unlock(LockMode),
    UnlockAll,
    /// Stops the statement that another session is running.
    Cancel,
    Terminate,
    TemporarySchema,
    IsOthersTemporarySchema,
    Database,
    Schema,
    Schemas,
    User,
    SessionUser,
    UserName,
    BackendId,
    StartTime,
    EncodingName,
    EncodingNumber,
    TablespaceLocation,
    /// True, since every such thing is built in.
    Yes,
    /// False, since Frazil has no such thing.
    No,
    /// NULL: a size that is not measured, or the definition of what cannot exist.
    Unknown,
}

impl Question {
    fn accepts_null(self, position: usize) -> bool {
        position > 0 && matches!(self, Self::FormatType | Self::SetSetting)
    }
}

const BOOL: SqlType = SqlType::Bool;
const INT2: SqlType = SqlType::Int2;
const INT4: SqlType = SqlType::Int4;
const INT8: SqlType = SqlType::Int8;
const NAME: SqlType = SqlType::Name;
const OID: SqlType = SqlType::Oid;
const TEXT: SqlType = SqlType::Text;
const CLASS: SqlType = SqlType::Reg(RegKind::Class);

/// Each line is names, one or more parameter lists, the result and the question.
macro_rules! questions {
    ($volatility:ident; $(
        $names:tt $(($($param:expr),*))|+ -> $returns:expr => $question:expr;
    )*) => {
        &[$($(Signature {
            names: &$names,
            params: &[$($param),*],
            returns: $returns,
            body: Scalar {
                variadic: false,
                volatility: Volatility::$volatility,
                can_fail: true,
                kernel: |call, failures| ask($question, call, failures),
            },
        },)+)*]
    };
}

macro_rules! reg_functions {
    ($kind:ident, $name:literal) => {
        questions! { Stable;
            [$name] (TEXT) | (OID) -> SqlType::Reg(RegKind::$kind) => Question::Resolve(RegKind::$kind);
            [concat!("to_", $name)] (TEXT) -> SqlType::Reg(RegKind::$kind) => Question::TryResolve(RegKind::$kind);
        }
    };
}

/// The user is optional, and both it and the object go by name or by oid.
macro_rules! privilege_functions {
    ($names:tt, $object:expr, $($rest:expr),+ => $question:expr) => {
        questions! { Stable;
            $names ($object, $($rest),+) | (NAME, $object, $($rest),+) | (OID, $object, $($rest),+)
                | (OID, $($rest),+) | (NAME, OID, $($rest),+) | (OID, OID, $($rest),+)
                -> BOOL => $question;
        }
    };
}

pub(crate) static TABLES: Tables = &[
    reg_functions!(Class, "regclass"),
    reg_functions!(Type, "regtype"),
    reg_functions!(Proc, "regproc"),
    reg_functions!(Procedure, "regprocedure"),
    reg_functions!(Namespace, "regnamespace"),
    reg_functions!(Role, "regrole"),
    privilege_functions!(["has_table_privilege", "has_any_column_privilege", "has_sequence_privilege"],
        TEXT, TEXT => Question::HasPrivilege(RegKind::Class)),
    privilege_functions!(["has_schema_privilege"], TEXT, TEXT => Question::HasPrivilege(RegKind::Namespace)),
    privilege_functions!(["has_function_privilege"], TEXT, TEXT => Question::HasPrivilege(RegKind::Procedure)),
    privilege_functions!(["has_type_privilege"], TEXT, TEXT => Question::HasPrivilege(RegKind::Type)),
    privilege_functions!(["pg_has_role"], NAME, TEXT => Question::HasPrivilege(RegKind::Role)),
    privilege_functions!(["has_database_privilege"], TEXT, TEXT => Question::HasDatabasePrivilege),
    privilege_functions!(["has_column_privilege"], TEXT, TEXT, TEXT => Question::HasColumnPrivilege),
    privilege_functions!(["has_column_privilege"], TEXT, INT2, TEXT => Question::HasColumnPrivilege),
    questions! { Volatile;
        ["nextval"] (CLASS) -> INT8 => Question::NextValue;
        ["setval"] (CLASS, INT8) | (CLASS, INT8, BOOL) -> INT8 => Question::SetValue;
        ["currval"] (CLASS) -> INT8 => Question::CurrentValue;
        ["lastval"] () -> INT8 => Question::LastValue;
        ["set_config"] (TEXT, TEXT, BOOL) -> TEXT => Question::SetSetting;
        ["setseed"] (SqlType::Float8) -> SqlType::Void => Question::SetSeed;
        ["pg_cancel_backend"] (INT4) -> BOOL => Question::Cancel;
        ["pg_terminate_backend"] (INT4) -> BOOL => Question::Terminate;
        ["pg_try_advisory_lock"] (INT8) | (INT4, INT4) -> BOOL => Question::TryLock(SESSION);
        ["pg_try_advisory_lock_shared"] (INT8) | (INT4, INT4) -> BOOL => Question::TryLock(SESSION_SHARED);
        ["pg_try_advisory_xact_lock"] (INT8) | (INT4, INT4) -> BOOL => Question::TryLock(TRANSACTION);
        ["pg_try_advisory_xact_lock_shared"] (INT8) | (INT4, INT4) -> BOOL => Question::TryLock(TRANSACTION_SHARED);
        ["pg_advisory_unlock"] (INT8) | (INT4, INT4) -> BOOL => Question::Unlock(SESSION);
        ["pg_advisory_unlock_shared"] (INT8) | (INT4, INT4) -> BOOL => Question::Unlock(SESSION_SHARED);
        ["pg_advisory_unlock_all"] () -> SqlType::Void => Question::UnlockAll;
    },
    questions! { Stable;
        ["current_setting"] (TEXT) | (TEXT, BOOL) -> TEXT => Question::Setting;
        ["current_database"] () -> NAME => Question::Database;
        ["current_schema"] () -> NAME => Question::Schema;
        ["current_schemas"] (BOOL) -> SqlType::NAME_ARRAY => Question::Schemas;
        ["current_user"] () -> NAME => Question::User;
        ["session_user"] () -> NAME => Question::SessionUser;
        ["pg_get_userbyid"] (OID) -> NAME => Question::UserName;
        ["pg_backend_pid"] () -> INT4 => Question::BackendId;
        ["pg_postmaster_start_time", "pg_conf_load_time"] () -> SqlType::TimestampTz => Question::StartTime;
        ["pg_encoding_to_char"] (INT4) -> NAME => Question::EncodingName;
        ["getdatabaseencoding", "pg_client_encoding"] () -> NAME => Question::EncodingName;
        ["pg_char_to_encoding"] (NAME) -> INT4 => Question::EncodingNumber;
        ["pg_tablespace_location"] (OID) -> TEXT => Question::TablespaceLocation;

        ["pg_table_is_visible"] (OID) -> BOOL => Question::IsVisible(RegKind::Class);
        ["pg_type_is_visible"] (OID) -> BOOL => Question::IsVisible(RegKind::Type);
        ["pg_function_is_visible"] (OID) -> BOOL => Question::IsVisible(RegKind::Procedure);
        ["pg_collation_is_visible", "pg_operator_is_visible", "pg_opclass_is_visible",
            "pg_opfamily_is_visible", "pg_conversion_is_visible", "pg_statistics_obj_is_visible", "pg_ts_config_is_visible"] (OID) -> BOOL => Question::Yes;
        ["parse_ident"] (TEXT) -> SqlType::TEXT_ARRAY => Question::NameParts;
        ["format_type"] (OID, INT4) -> TEXT => Question::FormatType;
        ["pg_get_expr"] (TEXT, OID) | (TEXT, OID, BOOL) -> TEXT => Question::Expression;
        ["pg_get_constraintdef"] (OID) | (OID, BOOL) -> TEXT => Question::ConstraintDefinition;
        ["pg_get_indexdef"] (OID) | (OID, INT4, BOOL) -> TEXT => Question::IndexDefinition;
        ["pg_get_viewdef"] (OID) | (OID, BOOL) | (OID, INT4) | (TEXT) | (TEXT, BOOL) -> TEXT => Question::ViewDefinition;
        ["pg_get_functiondef"] (OID) -> TEXT => Question::FunctionDefinition;
        ["pg_get_function_arguments", "pg_get_function_identity_arguments"] (OID) -> TEXT => Question::FunctionArguments;
        ["pg_get_function_result"] (OID) -> TEXT => Question::FunctionResult;
        ["pg_get_serial_sequence"] (TEXT, TEXT) -> TEXT => Question::SerialSequence;
        ["obj_description"] (OID) | (OID, NAME) -> TEXT => Question::Comment;
        ["shobj_description"] (OID, NAME) -> TEXT => Question::Comment;
        ["col_description"] (OID, INT4) -> TEXT => Question::ColumnComment;

        ["pg_is_in_recovery", "pg_jit_available"] () -> BOOL => Question::No;
        ["pg_is_other_temp_schema"] (OID) -> BOOL => Question::IsOthersTemporarySchema;
        ["pg_relation_is_publishable", "row_security_active"] (CLASS) -> BOOL => Question::No;
        ["pg_my_temp_schema"] () -> OID => Question::TemporarySchema;
        ["pg_relation_size"] (CLASS) | (CLASS, TEXT) -> INT8 => Question::Unknown;
        ["pg_table_size", "pg_indexes_size", "pg_total_relation_size"] (CLASS) -> INT8 => Question::Unknown;
        ["pg_database_size", "pg_tablespace_size"] (OID) | (NAME) -> INT8 => Question::Unknown;
        ["pg_stat_get_numscans", "pg_stat_get_live_tuples"] (OID) -> INT8 => Question::Unknown;
        ["pg_get_partkeydef", "pg_get_statisticsobjdef", "pg_get_statisticsobjdef_columns", "pg_get_function_sqlbody"]
            (OID) -> TEXT => Question::Unknown;
        ["pg_get_triggerdef", "pg_get_ruledef"] (OID) | (OID, BOOL) -> TEXT => Question::Unknown;
    },
];

fn ask(question: Question, call: &Call<'_>, failures: &mut Failures) -> Result<ArrayRef> {
    let Arguments { operands, types, environment } = call.args;
    let session = session(environment)?;
    let mut column = ColumnBuilder::new(call.returns, call.rows);
    for row in 0..call.rows {
        let args = operands
            .iter()
            .zip(types)
            .map(|(arg, ty)| Datum::from_array(&arg.array, arg.index(row), ty));
        let args = args.collect::<Result<Vec<_>>>()?;
        let is_null =
            args.iter().enumerate().any(|(at, arg)| arg.is_null() && !question.accepts_null(at));
        let answer = if is_null { Ok(Datum::Null) } else { session.answer(question, &args) };
        column.push(&answer.or_else(|error| failures.fail(row, error).map(|()| Datum::Null))?)?;
    }
    Ok(column.finish())
}

fn session(env: &Environment) -> Result<&dyn Introspection> {
    env.session.as_deref().ok_or_else(|| Error::unsupported("reading the catalog from a stream"))
}

pub(crate) static SET_TABLES: SetTables = &[
    locks::TABLE,
    set_functions! {
        "pg_get_keywords"()
            -> {word: Text, catcode: InternalChar, barelabel: bool, catdesc: Text, baredesc: Text} =
            Ok(keywords::rows());
        "pg_available_extensions"() -> {name: Name, default_version: Text, comment: Text} = Ok(None::<[Datum; 3]>);
        "pg_partition_ancestors"(_relation: RegClass) -> {relid: RegClass} = Ok(None::<Datum>);
        "aclexplode"(_privileges: ArrayOf<Text>)
            -> {grantor: Oid, grantee: Oid, privilege_type: Text, is_grantable: bool} = Ok(None::<[Datum; 4]>);
        "pg_options_to_table"(options: ArrayOf<Text>) -> {option_name: Text, option_value: Text} =
            Ok(options.elements.into_iter().map(split_option));
        "_pg_expandarray"(array: AnyArray) -> {x: AnyElement, n: i32} =
            Ok(array.elements.into_iter().zip(1..).map(|(element, n)| [element, Datum::Int4(n)]));
    },
];

fn split_option(option: Datum) -> [Datum; 2] {
    match &option {
        Datum::Text(text) if let Some((name, value)) = text.split_once('=') => {
            [name, value].map(|part| Datum::Text(part.to_owned()))
        }
        _ => [option, Datum::Null],
    }
}
