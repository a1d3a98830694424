//! The `reg*` types: from a name to an oid, and from an oid to the shortest name that finds it.

use frazil_functions::quote_identifier;
use frazil_planner::catalog::{BUILTIN_SCHEMA, ObjectId, ObjectKind};
use frazil_planner::statement::Action;
use frazil_planner::{BindContext, bind, parse};
use frazil_types::{Datum, Error, RegKind, Result, SqlState, SqlType, TimeZone};

use super::SessionInfo;
use super::class::{Class, qualified};
use super::routines::Routine;
use super::types::{self, format_type};

impl SessionInfo {
    /// A value of a `reg*` type. An oid that names nothing prints as itself.
    pub(super) fn reg(&self, kind: RegKind, oid: u32) -> Datum {
        let number = || if oid == 0 { "-".into() } else { oid.to_string() };
        Datum::Reg(oid, self.name_of(kind, oid).unwrap_or_else(number))
    }

    pub(super) fn name_of(&self, kind: RegKind, oid: u32) -> Option<String> {
        match kind {
            RegKind::Class => self.class(oid).map(|class| self.class_name(class)),
            RegKind::Type => types::with_oid(oid).map(|ty| format_type(&ty, None)),
            RegKind::Namespace => {
                let schema = self.object(oid).filter(|object| object.kind == ObjectKind::Schema)?;
                Some(quote_identifier(&schema.name))
            }
            RegKind::Role => {
                self.catalog.role(ObjectId(oid)).map(|(it, _)| quote_identifier(&it.name))
            }
            RegKind::Proc => {
                let routine = self.routine(oid)?;
                let is_unique = matches!(&self.routines_named(None, &routine.name)[..], [only] if only.oid == oid);
                Some(shortest(&routine.schema, &routine.name, is_unique))
            }
            RegKind::Procedure => {
                let routine = self.routine(oid)?;
                let types =
                    routine.function.parameters.iter().map(|column| format_type(&column.ty, None));
                let name =
                    shortest(&routine.schema, &routine.name, self.is_routine_visible(&routine));
                Some(format!("{name}({})", Vec::from_iter(types).join(",")))
            }
            _ => None,
        }
    }

    pub(super) fn class_name(&self, class: Class) -> String {
        shortest(&class.object.schema, class.name(), self.is_class_visible(class))
    }

    pub(super) fn is_class_visible(&self, class: Class) -> bool {
        self.find_class(None, class.name()).is_some_and(|found| found.id() == class.id())
    }

    pub(super) fn is_routine_visible(&self, routine: &Routine) -> bool {
        self.routines_named(None, &routine.name).iter().any(|found| found.oid == routine.oid)
    }

    fn find_class(&self, schema: Option<&str>, name: &str) -> Option<Class<'_>> {
        let schemas =
            Vec::from_iter(self.catalog.searched(&self.namespace, schema).map(|schema| schema.id));
        let relation = schemas.iter().find_map(|&schema| self.catalog.relation_in(schema, name));
        match relation {
            Some(object) => Class::of(object),
            None => schemas.iter().find_map(|&schema| {
                self.classes_of_kind('i')
                    .find(|index| index.object.parent == schema && index.name() == name)
            }),
        }
    }

    /// As the input function of a `reg*` type, which also takes a number, or `-` for 0.
    pub(super) fn resolve(&self, kind: RegKind, text: &str) -> Result<u32> {
        if text == "-" {
            return Ok(0);
        }
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            let message = || format!("value \"{text}\" is out of range for type oid");
            return text
                .parse()
                .map_err(|_| Error::new(SqlState::NumericValueOutOfRange, message()));
        }
        match kind {
            RegKind::Class => self.class_named(text).map(|class| class.id().0),
            RegKind::Type => self.type_named(text),
            RegKind::Namespace => self.schema_named(&single_name(text)?),
            RegKind::Role => self.role_named(&single_name(text)?),
            RegKind::Proc => {
                let (schema, name) = self.qualified_name(text)?;
                match self.routines_named(schema.as_deref(), &name).as_slice() {
                    [] => Err(missing(SqlState::UndefinedFunction, "function", text)),
                    [only] => Ok(only.oid),
                    _ => Err(Error::new(
                        SqlState::AmbiguousFunction,
                        format!("more than one function named \"{text}\""),
                    )),
                }
            }
            RegKind::Procedure => self.procedure_named(text),
            _ => Err(Error::unsupported(format_args!("a name of type {}", SqlType::Reg(kind)))),
        }
    }

    pub(super) fn class_named(&self, text: &str) -> Result<Class<'_>> {
        let (schema, name) = self.qualified_name(text)?;
        self.find_class(schema.as_deref(), &name).ok_or_else(|| {
            let name = schema.map_or(name.clone(), |schema| format!("{schema}.{name}"));
            missing(SqlState::UndefinedTable, "relation", &name)
        })
    }

    pub(super) fn schema_named(&self, name: &str) -> Result<u32> {
        let schema = self.catalog.schema(self.namespace.database, name);
        schema
            .map(|schema| schema.id.0)
            .ok_or_else(|| missing(SqlState::InvalidSchemaName, "schema", name))
    }

    pub(super) fn role_named(&self, name: &str) -> Result<u32> {
        Ok(self.catalog.role_named(name)?.0.id.0)
    }

    fn type_named(&self, text: &str) -> Result<u32> {
        let bare = text
            .strip_prefix(BUILTIN_SCHEMA)
            .and_then(|rest| rest.strip_prefix('.'))
            .unwrap_or(text);
        // Unquoted, `char` is the SQL standard's type and not Postgres's one byte.
        if let Some(ty) =
            SqlType::built_in().find(|ty| ty.internal_name() == bare && bare != "char")
        {
            return Ok(ty.oid());
        }
        let context = BindContext {
            catalog: &self.catalog,
            namespace: &self.namespace,
            time_zone: &TimeZone::utc(),
            now: 0,
            lake: None,
            upstream: None,
            role: self.role,
            invoker: self.role,
            settings: &Default::default(),
            parameters: None,
        };
        let invalid = || Error::new(SqlState::SyntaxError, format!("invalid type name \"{text}\""));
        // Only a type's name fits between these parentheses, unless it closes them.
        if depths(text).any(|depth| depth < 0) {
            return Err(invalid());
        }
        let unplaced = |error: Error| Error::new(error.state, &error.message);
        let statements = parse(&format!("SELECT CAST(NULL AS {text}\n)")).map_err(|_| invalid())?;
        match bind(statements.first().ok_or_else(invalid)?, &context).map_err(unplaced)?.action {
            Action::Query(ref query) if let [column] = query.columns.as_slice() => {
                Ok(column.ty.oid())
            }
            _ => Err(invalid()),
        }
    }

    fn procedure_named(&self, text: &str) -> Result<u32> {
        let expected = |what| {
            Error::new(
                SqlState::InvalidTextRepresentation,
                format!("expected a {what} parenthesis"),
            )
        };
        let (name, rest) = text.split_once('(').ok_or_else(|| expected("left"))?;
        let list = rest.trim_end().strip_suffix(')').ok_or_else(|| expected("right"))?;
        let mut depths = depths(list);
        let types = list.split(|letter| depths.next() == Some(0) && letter == ',');
        let types =
            types.map(str::trim).filter(|name| !name.is_empty()).map(|name| self.type_named(name));
        let types = types.collect::<Result<Vec<_>>>()?;
        let (schema, name) = self.qualified_name(name)?;
        let found = self.routines_named(schema.as_deref(), &name);
        let found = found.iter().find(|routine| routine.parameter_oids() == types);
        found
            .map(|routine| routine.oid)
            .ok_or_else(|| missing(SqlState::UndefinedFunction, "function", text))
    }

    fn qualified_name(&self, text: &str) -> Result<(Option<String>, String)> {
        let mut parts = split_name(text)?;
        let dotted = parts.join(".");
        let (name, schema) = (parts.pop().unwrap_or_default(), parts.pop());
        match parts.as_slice() {
            [] => Ok((schema, name)),
            [database] if database == self.database_name() => Ok((schema, name)),
            [_] => Err(Error::new(
                SqlState::FeatureNotSupported,
                format!("cross-database references are not implemented: \"{dotted}\""),
            )),
            _ => Err(Error::new(
                SqlState::SyntaxError,
                format!("improper relation name (too many dotted names): {dotted}"),
            )),
        }
    }
}

pub(super) fn missing(state: SqlState, noun: &str, name: &str) -> Error {
    Error::new(state, format!("{noun} \"{name}\" does not exist"))
}

fn shortest(schema: &str, name: &str, is_visible: bool) -> String {
    if is_visible { quote_identifier(name) } else { qualified(schema, name) }
}

/// How many parentheses are open after each character.
fn depths(text: &str) -> impl Iterator<Item = i32> {
    text.chars().scan(0, |depth, letter| {
        *depth += i32::from(letter == '(') - i32::from(letter == ')');
        Some(*depth)
    })
}

fn invalid_name() -> Error {
    Error::new(SqlState::InvalidName, "invalid name syntax")
}

fn single_name(text: &str) -> Result<String> {
    <[String; 1]>::try_from(split_name(text)?).map(|[name]| name).map_err(|_| invalid_name())
}

/// The parts of a dotted name, each in lower case unless it is quoted.
pub(super) fn split_name(text: &str) -> Result<Vec<String>> {
    let (mut parts, mut rest) = (Vec::new(), text.trim_start());
    loop {
        let mut part = String::new();
        if rest.starts_with('"') {
            while let Some(inside) = rest.strip_prefix('"') {
                let (piece, after) = inside.split_once('"').ok_or_else(invalid_name)?;
                part += piece;
                part.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|letter: char| letter == '.' || letter.is_whitespace());
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            (part, rest) = (word.to_ascii_lowercase(), after);
        }
        if part.is_empty() {
            return Err(invalid_name());
        }
        parts.push(part);
        match rest.trim_start() {
            "" => return Ok(parts),
            more => rest = more.strip_prefix('.').ok_or_else(invalid_name)?.trim_start(),
        }
    }
}
