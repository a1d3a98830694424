//! The values of the functions that read the catalog or the session.

use std::sync::atomic::Ordering;

use frazil_functions::{Question, Seeded, quote_identifier};
use frazil_planner::catalog::{Object, ObjectId, ObjectKind, Privilege};
use frazil_types::{Datum, Error, RegKind, Result, SqlState};

use super::backend::server_start;
use super::class::{Class, qualified, view_definition};
use super::names::split_name;
use super::relations::listed_in;
use super::row::Cell;
use super::types::{self, format_type};
use super::{SessionInfo, locks};
use crate::session::{Signal, signal};

const UTF8: i32 = 6;

impl SessionInfo {
    pub(super) fn answer_question(&self, question: Question, args: &[Datum]) -> Result<Datum> {
        use Datum::{Bool, Int4, Int8, Null, Oid, Reg, Text};
        use Question::*;
        let is_true = |flag: &[Datum]| matches!(flag, [Bool(true)]);
        Ok(match (question, args) {
            (Resolve(kind), [Oid(oid)]) => self.reg(kind, *oid),
            (Resolve(kind), [Text(name)]) => self.reg(kind, self.resolve(kind, name)?),
            (TryResolve(kind), [Text(name)]) => match self.resolve(kind, name) {
                Ok(oid) => self.reg(kind, oid),
                Err(error) if error.state == SqlState::SyntaxError => return Err(error),
                Err(_) => Null,
            },
            (IsVisible(RegKind::Class), [Oid(oid)]) => {
                self.class(*oid).map(|class| self.is_class_visible(class)).datum()
            }
            (IsVisible(RegKind::Procedure), [Oid(oid)]) => {
                self.routine(*oid).map(|routine| self.is_routine_visible(&routine)).datum()
            }
            (IsVisible(kind), [Oid(oid)]) => self.name_of(kind, *oid).map(|_| true).datum(),

            (HasPrivilege(kind), [user @ .., object, Text(privileges)]) => {
                self.has_privilege(user, kind, object, privileges)?.datum()
            }
            (HasColumnPrivilege, [user @ .., table, column, Text(privileges)]) => {
                let class =
                    self.privileged_object(RegKind::Class, table)?.and_then(|oid| self.class(oid));
                let Some(class) = class else { return Ok(Null) };
                let exists = match column {
                    Text(name) => column_position(class, name).map(|_| true)?,
                    Datum::Int2(number) => {
                        (1..=class.columns().len()).contains(&(*number as usize))
                    }
                    _ => false,
                };
                self.has_privilege(user, RegKind::Class, table, privileges)?
                    .filter(|_| exists)
                    .datum()
            }
            (HasDatabasePrivilege, [user @ .., database, Text(privileges)]) => {
                self.has_database_privilege(user, database, privileges)?.datum()
            }

            (NameParts, [Text(name)]) => split_name(name)
                .map_err(|_| {
                    let message = format!("string is not a valid identifier: \"{name}\"");
                    Error::new(SqlState::InvalidParameterValue, message)
                })?
                .datum(),
            (FormatType, [Oid(0), _]) => "-".datum(),
            (FormatType, [Oid(oid), modifier]) => {
                let modifier = if let Int4(modifier) = modifier { Some(*modifier) } else { None };
                types::with_oid(*oid).map_or("???".into(), |ty| format_type(&ty, modifier)).datum()
            }
            (Expression, [sql, ..]) => sql.clone(),
            (ConstraintDefinition, [Oid(oid), pretty @ ..]) => {
                let constraint = self.constraints().find(|constraint| constraint.id.0 == *oid);
                constraint.map(|constraint| constraint.definition(is_true(pretty))).datum()
            }
            (IndexDefinition, [Oid(oid), rest @ ..]) => {
                let Some(index) = self.class(*oid).and_then(|class| self.index_shape(class)) else {
                    return Ok(Null);
                };
                match (rest, Class::of(index.relation)) {
                    ([Int4(0), Bool(true)], Some(table)) => {
                        index.definition(&self.class_name(table))
                    }
                    ([] | [Int4(0), _], Some(table)) => index.definition(&table.qualified_name()),
                    ([Int4(number @ 1..), _], _)
                        if let Some(column) = index.index.columns().get(*number as usize - 1) =>
                    {
                        quote_identifier(&column.name)
                    }
                    _ => String::new(),
                }
                .datum()
            }
            (ViewDefinition, [Oid(oid), ..]) => self.object(*oid).and_then(view_definition).datum(),
            (ViewDefinition, [Text(name), ..]) => {
                view_definition(self.class_named(name)?.object).datum()
            }
            (FunctionDefinition, [Oid(oid)]) => {
                self.routine(*oid).map(|routine| routine.definition()).datum()
            }
            (FunctionArguments, [Oid(oid)]) => {
                self.routine(*oid).map(|routine| routine.arguments()).datum()
            }
            (FunctionResult, [Oid(oid)]) => {
                self.routine(*oid).map(|routine| routine.result()).datum()
            }
            (SerialSequence, [Text(table), Text(column)]) => {
                let class = self.class_named(table)?;
                let sequence = self.column_sequence(class, column_position(class, column)?);
                sequence.map(|(sequence, ..)| qualified(&sequence.schema, &sequence.name)).datum()
            }
            (Comment, [Oid(oid), catalog @ ..]) => {
                let is_listed = |object: &Object| match catalog {
                    [Text(name)] => {
                        self.object(listed_in(object)).is_some_and(|table| table.name == *name)
                    }
                    _ => true,
                };
                let object = self.catalog.get(ObjectId(*oid)).filter(|object| is_listed(object));
                object.and_then(|object| object.comment.as_ref()).datum()
            }
            (ColumnComment, [Oid(oid), Int4(number)]) => self
                .object(*oid)
                .and_then(|object| match number {
                    0 => object.comment.as_ref(),
                    _ => object
                        .column_comments
                        .get(&object.columns.get(usize::try_from(*number).ok()? - 1)?.name),
                })
                .datum(),

            (NextValue, [Reg(oid, _)]) => {
                let sequence = self.sequence_to_change(*oid, "nextval")?;
                self.require_on_sequence(sequence, &[Privilege::Usage, Privilege::Update])?;
                let value = self.sequences.next(sequence)?;
                let mut drawn = self.backend.drawn.lock();
                drawn.values.insert(sequence.id, value);
                drawn.last_sequence = Some(sequence.id);
                Int8(value)
            }
            (SetValue, [Reg(oid, _), Int8(value), is_used @ ..]) => {
                let sequence = self.sequence_to_change(*oid, "setval")?;
                self.rights().require(Privilege::Update, sequence)?;
                let is_used = is_used.is_empty() || is_true(is_used);
                self.sequences.set(sequence, *value, is_used)?;
                self.backend.drawn.lock().values.extend(is_used.then_some((sequence.id, *value)));
                Int8(*value)
            }
            (CurrentValue, [Reg(oid, _)]) => {
                let sequence = self.sequence(*oid)?;
                let value = self.backend.drawn.lock().values.get(&sequence.id).copied();
                Int8(value.ok_or_else(|| {
                    not_drawn(&format!("currval of sequence \"{}\"", sequence.name))
                })?)
            }
            (LastValue, []) => {
                let drawn = self.backend.drawn.lock();
                let sequence = drawn.last_sequence.filter(|id| self.catalog.get(*id).is_some());
                Int8(
                    *sequence
                        .and_then(|id| drawn.values.get(&id))
                        .ok_or_else(|| not_drawn("lastval"))?,
                )
            }

            (Setting, [Text(name), missing_ok @ ..]) => match self.settings.get(name) {
                Err(_) if is_true(missing_ok) => Null,
                value => Text(value?),
            },
            (SetSetting, [Text(name), value, local @ ..]) => {
                let value = if let Text(value) = value { Some(value.as_str()) } else { None };
                if name.eq_ignore_ascii_case("role") {
                    self.catalog
                        .acting_role(self.backend.user, value.filter(|it| *it != "none"))?;
                }
                self.settings.set(name, value, is_true(local))?;
                Text(self.settings.get(name)?)
            }
            (SetSeed, [Datum::Float8(seed)]) => {
                *self.backend.seeded.lock() = Some(Seeded::new(*seed)?);
                "".datum()
            }
            (TryLock(mode), key) => {
                Bool(self.backend.try_lock(locks::key(self.namespace.database, key)?, mode)?)
            }
            (Unlock(mode), key) => {
                Bool(self.backend.unlock(locks::key(self.namespace.database, key)?, mode))
            }
            (UnlockAll, _) => {
                self.backend.release_locks(false);
                "".datum()
            }
            (Cancel, [Int4(id)]) => Bool(signal(*id, Signal::Cancel, &self.rights())?),
            (Terminate, [Int4(id)]) => Bool(signal(*id, Signal::Terminate, &self.rights())?),
            (TemporarySchema, _) => Oid(self.temporary_schema().map_or(0, |schema| schema.0)),
            (IsOthersTemporarySchema, [Oid(oid)]) => Bool(self.is_others_temporary(*oid)),
            (Database, _) => self.database_name().datum(),
            (Schema, _) => {
                self.catalog.current_schema(&self.namespace).map(|schema| &schema.name).datum()
            }
            (Schemas, with_implicit) => {
                let mut names = Vec::new();
                for schema in self.catalog.searched(&self.namespace, None) {
                    let is_wanted = is_true(with_implicit)
                        || !schema.is_temporary()
                            && self.namespace.search_path.contains(&schema.name);
                    if is_wanted && !names.contains(&&schema.name) {
                        names.push(&schema.name);
                    }
                }
                names.datum()
            }
            (User, _) => Text(self.catalog.role_name(self.role)),
            (SessionUser, _) => Text(self.catalog.role_name(self.backend.user)),
            (UserName, [Oid(oid)]) => Text(self.catalog.role_name(ObjectId(*oid))),
            (BackendId, _) => Int4(self.backend.id),
            (StartTime, _) => Datum::TimestampTz(server_start()),
            (EncodingName, [] | [Int4(UTF8)]) => "UTF8".datum(),
            (EncodingName, [Int4(0)]) => "SQL_ASCII".datum(),
            (EncodingName | TablespaceLocation, _) => "".datum(),
            (EncodingNumber, [Text(name)]) => Int4(match name.to_ascii_lowercase().as_str() {
                "utf8" | "utf-8" => UTF8,
                "sql_ascii" => 0,
                _ => -1,
            }),
            (Yes, _) => Bool(true),
            (No, _) => Bool(false),
            (Unknown, _) => Null,
            _ => return Err(Error::internal(format_args!("wrong arguments for {question:?}"))),
        })
    }

    fn sequence(&self, oid: u32) -> Result<&Object> {
        let class = self.class(oid).ok_or_else(|| {
            Error::new(SqlState::UndefinedTable, format!("could not open relation with OID {oid}"))
        })?;
        match class.object.kind {
            ObjectKind::Sequence(_) => Ok(class.object),
            _ => Err(Error::new(
                SqlState::WrongObjectType,
                format!("cannot open relation \"{}\"", class.name()),
            )
            .with_detail("It is not a sequence.")),
        }
    }

    fn sequence_to_change(&self, oid: u32, function: &str) -> Result<&Object> {
        if self.settings.get("transaction_read_only")? == "on" {
            let message = format!("cannot execute {function}() in a read-only transaction");
            return Err(Error::new(SqlState::ReadOnlySqlTransaction, message));
        }
        self.backend.moved_sequence.store(true, Ordering::Relaxed);
        self.sequence(oid)
    }
}

fn not_drawn(what: &str) -> Error {
    Error::new(
        SqlState::ObjectNotInPrerequisiteState,
        format!("{what} is not yet defined in this session"),
    )
}

fn column_position(class: Class, name: &str) -> Result<usize> {
    class.columns().iter().position(|column| column.name == name).ok_or_else(|| {
        let message = format!("column \"{name}\" of relation \"{}\" does not exist", class.name());
        Error::new(SqlState::UndefinedColumn, message)
    })
}
