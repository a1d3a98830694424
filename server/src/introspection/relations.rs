//! The relations of `pg_catalog` that describe schemas, relations, columns and constraints.

use std::collections::BTreeSet;

use frazil_planner::catalog::{Catalog, KeyKind, Object, ObjectId, ObjectKind};
use frazil_types::Datum;

use super::class::{Class, IndexShape, Rule, column_oid, qualified, view_definition};
use super::row::{Row, row};
use super::types::{self, Layout};
use super::{SessionInfo, deparse};

pub(super) const HEAP: u32 = 2;
pub(super) const BTREE: u32 = 403;
pub(super) const PG_DATABASE: u32 = 1262;
const PG_CLASS: u32 = 1259;
const PG_PROC: u32 = 1255;
const PG_ATTRDEF: u32 = 2604;
const PG_CONSTRAINT: u32 = 2606;
const PG_NAMESPACE: u32 = 2615;
const FIRST_FOREIGN_SERVER: usize = 16_101;

/// The oid of the catalog table that lists this object.
pub(super) fn listed_in(object: &Object) -> u32 {
    match object.kind {
        ObjectKind::Database => PG_DATABASE,
        ObjectKind::Schema => PG_NAMESPACE,
        ObjectKind::Function(_) => PG_PROC,
        _ => PG_CLASS,
    }
}

fn numbers(columns: &[usize]) -> Vec<usize> {
    columns.iter().map(|at| at + 1).collect()
}

impl SessionInfo {
    pub(super) fn relation_rows(&self, name: &str) -> Option<Vec<Row>> {
        let is_listed =
            |class: &Class| !name.contains("_user_") || class.id() >= Catalog::FIRST_USER_ID;
        Some(match name {
            "pg_namespace" => self.schemas().map(|schema| row! {
                oid: schema.id, nspname: &schema.name, nspowner: schema.access.owner, nspacl: self.access_list(schema),
            }).collect(),
            "pg_class" => self.classes().map(|class| class_row(class, self.has_index(class)).and(row! {
                relowner: self.catalog.owner_of(class.object),
                relacl: self.access_list(class.object).filter(|_| class.index.is_none()),
            })).collect(),
            "pg_attribute" => self.classes().flat_map(|class| self.attributes(class)).collect(),
            "pg_attrdef" => self.defaults().map(|(class, at, sql)| row! {
                oid: column_oid(class.object, at), adrelid: class.id(), adnum: at + 1, adbin: sql,
            }).collect(),
            "pg_index" => self.indexes().map(index_row).collect(),
            "pg_constraint" => self.constraint_rows(),
            "pg_depend" => self.dependencies(),
            "pg_description" => self.objects().flat_map(descriptions).collect(),
            "pg_sequence" => self.all_sequences().map(|(object, sequence)| row! {
                seqrelid: object.id, seqtypid: sequence.ty.oid(), seqstart: sequence.start,
                seqincrement: sequence.increment, seqmax: sequence.max, seqmin: sequence.min,
                seqcycle: sequence.cycles,
            }).collect(),
            "pg_sequences" => self.all_sequences().map(|(object, sequence)| row! {
                schemaname: &object.schema, sequencename: &object.name, sequenceowner: self.owner_name(object),
                data_type: Datum::Reg(sequence.ty.oid(), sequence.ty.to_string()),
                start_value: sequence.start, min_value: sequence.min, max_value: sequence.max,
                increment_by: sequence.increment, cycle: sequence.cycles,
                last_value: self.sequences.last_value(object).filter(|_| self.has_some_privilege(object)),
            }).collect(),
            "pg_tables" => self.classes_of_kind('r').map(|table| row! {
                schemaname: &table.object.schema, tablename: table.name(), hasindexes: self.has_index(table),
                tableowner: self.owner_name(table.object),
            }).collect(),
            "pg_views" => self.classes_of_kind('v').map(|Class { object, .. }| row! {
                schemaname: &object.schema, viewname: &object.name, definition: view_definition(object),
                viewowner: self.owner_name(object),
            }).collect(),
            "pg_matviews" => self.classes_of_kind('m').map(|view @ Class { object, .. }| row! {
                hasindexes: self.has_index(view), matviewowner: self.owner_name(object),
                schemaname: &object.schema, matviewname: &object.name, definition: view_definition(object),
            }).collect(),
            "pg_indexes" => self.indexes().map(|shape @ IndexShape { index, relation, .. }| row! {
                schemaname: &relation.schema, tablename: &relation.name, indexname: index.name(),
                indexdef: shape.definition(&qualified(&relation.schema, &relation.name)),
            }).collect(),
            "pg_stat_all_tables" | "pg_stat_user_tables" | "pg_statio_all_tables" | "pg_statio_user_tables" => {
                let stored = self.classes().filter(|class| matches!(class.kind, 'r' | 'm'));
                stored.filter(is_listed).map(|class| statistics_row(class.object)).collect()
            }
            "pg_stat_all_indexes" | "pg_stat_user_indexes" | "pg_statio_user_indexes" => self.indexes().map(|IndexShape { index, relation, .. }| {
                statistics_row(relation).and(row! { indexrelid: index.id(), indexrelname: index.name() })
            }).collect(),
            "pg_foreign_data_wrapper" => vec![row! {}],
            "pg_foreign_server" => self.foreign_servers().map(|(oid, name)| row! { oid: oid, srvname: name }).collect(),
            // Options are left out, since they may hold secrets.
            "pg_foreign_table" => self.foreign_servers().flat_map(|(oid, name)| {
                let served = self.classes().filter(move |class| class.connector().as_ref() == Some(&name));
                served.map(move |class| row! { ftrelid: class.id(), ftserver: oid })
            }).collect(),
            _ => return None,
        })
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = &Object> {
        self.objects().filter(|object| object.kind == ObjectKind::Schema)
    }

    fn foreign_servers(&self) -> impl Iterator<Item = (usize, String)> {
        (FIRST_FOREIGN_SERVER..)
            .zip(BTreeSet::from_iter(self.classes().filter_map(Class::connector)))
    }

    fn attributes(&self, class: Class) -> Vec<Row> {
        let rows = class.columns().into_iter().enumerate().map(|(at, column)| {
            if column.name.is_empty() {
                let name = format!("........pg.dropped.{}........", at + 1);
                return row! { attrelid: class.id(), attname: name, attnum: at + 1, attisdropped: true };
            }
            let (ty, layout) = (&column.ty, Layout::of(&column.ty));
            row! {
                attrelid: class.id(), attname: &column.name, attnum: at + 1,
                atttypid: ty.oid(), atttypmod: ty.modifier(), attlen: ty.size(),
                attndims: i32::from(matches!(ty, frazil_types::SqlType::Array(_))),
                attbyval: layout.by_value, attalign: layout.alignment, attstorage: layout.storage,
                attcollation: types::collation(ty),
                attnotnull: class.is_not_null(at),
                atthasdef: self.column_default(class, at).is_some(),
                attgenerated: if class.is_generated(at) { "s" } else { "" },
                attidentity: self.identity(class, at).map_or("", |(_, is_always)| if is_always { "a" } else { "d" }),
            }
        });
        rows.collect()
    }

    fn defaults(&self) -> impl Iterator<Item = (Class<'_>, usize, String)> {
        self.classes().flat_map(move |class| {
            (0..class.object.columns.len())
                .filter_map(move |at| Some((class, at, self.column_default(class, at)?)))
        })
    }

    fn constraint_rows(&self) -> Vec<Row> {
        let rows = self.constraints().map(|constraint| {
            let columns = Some(numbers(&constraint.columns)).filter(|columns| !columns.is_empty());
            let common = row! {
                oid: constraint.id, conname: constraint.name, connamespace: constraint.table.parent,
                conrelid: constraint.table.id, conkey: columns,
            };
            common.and(match constraint.rule {
                Rule::Key(key) => {
                    let kind = if key.kind == KeyKind::Primary { 'p' } else { 'u' };
                    row! { contype: kind, conindid: constraint.id, connoinherit: true }
                }
                Rule::NotNull => row! { contype: 'n' },
                Rule::Check(check) => {
                    row! { contype: 'c', conbin: deparse::check(check, constraint.table, false) }
                }
            })
        });
        rows.collect()
    }

    /// Postgres hangs a view's dependencies on its rewrite rule. Here they are the view's own.
    fn dependencies(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut add = |(class, id): (u32, ObjectId),
                       (ref_class, ref_id): (u32, ObjectId),
                       column: usize,
                       kind: char| {
            rows.push(row! {
                classid: class, objid: id, refclassid: ref_class, refobjid: ref_id, refobjsubid: column, deptype: kind,
            });
        };
        let address = |object: &Object| (listed_in(object), object.id);
        let stored = self.objects().filter(|object| object.id >= Catalog::FIRST_USER_ID);
        for object in stored.filter(|object| object.kind != ObjectKind::Schema) {
            add(address(object), (PG_NAMESPACE, object.parent), 0, 'n');
            for used in object.uses.iter().filter_map(|id| self.catalog.get(*id)) {
                match &used.kind {
                    ObjectKind::Sequence(sequence)
                        if let Some(owner) = &sequence.owner
                            && owner.table == object.id =>
                    {
                        add(
                            address(used),
                            address(object),
                            owner.column + 1,
                            if owner.is_identity { 'i' } else { 'a' },
                        );
                    }
                    _ => add(address(object), address(used), 0, 'n'),
                }
            }
        }
        for (class, at, _) in self.defaults() {
            let default = (PG_ATTRDEF, column_oid(class.object, at));
            add(default, address(class.object), at + 1, 'a');
            if let Some((sequence, ..)) = self.column_sequence(class, at) {
                add(default, address(sequence), 0, 'n');
            }
        }
        for constraint in self.constraints() {
            for column in numbers(&constraint.columns) {
                add((PG_CONSTRAINT, constraint.id), address(constraint.table), column, 'a');
            }
            if matches!(constraint.rule, Rule::Key(_)) {
                add((PG_CLASS, constraint.id), (PG_CONSTRAINT, constraint.id), 0, 'i');
            }
        }
        rows
    }
}

fn class_row(class: Class, has_index: bool) -> Row {
    let is_heap = matches!(class.kind, 'r' | 'm');
    row! {
        oid: class.id(), relname: class.name(), relnamespace: class.object.parent, relkind: class.kind,
        relam: if class.kind == 'i' { BTREE } else if is_heap { HEAP } else { 0 },
        relfilenode: if matches!(class.kind, 'v' | 'f') { 0 } else { class.id().0 },
        relhasindex: has_index, relpersistence: if class.object.is_temporary() { 't' } else { 'p' },
        relnatts: class.columns().len(),
        relchecks: class.table().map_or(0, |table| table.checks.len()),
        relreplident: if is_heap { 'd' } else { 'n' },
    }
}

fn index_row(shape: IndexShape) -> Row {
    let key =
        shape.columns.iter().take(shape.order.len()).map(|&at| &shape.relation.columns[at].ty);
    let options = shape
        .order
        .iter()
        .map(|order| i16::from(order.descending) + 2 * i16::from(order.nulls_first));
    row! {
        indexrelid: shape.index.id(), indrelid: shape.relation.id,
        indnatts: shape.columns.len(), indnkeyatts: shape.order.len(), indkey: numbers(&shape.columns),
        indisunique: shape.key().is_some(),
        indisprimary: shape.key().is_some_and(|key| key.kind == KeyKind::Primary),
        indnullsnotdistinct: shape.key().is_some_and(|key| key.nulls_are_equal),
        indcollation: Vec::from_iter(key.clone().map(types::collation)),
        indclass: Vec::from_iter(key.map(types::operator_class)),
        indoption: Vec::from_iter(options),
    }
}

/// Nothing is counted, so the counters are NULL.
fn statistics_row(object: &Object) -> Row {
    row! { relid: object.id, schemaname: &object.schema, relname: &object.name }
}

fn descriptions(object: &Object) -> impl Iterator<Item = Row> {
    let columns = object.columns.iter().map(|column| object.column_comments.get(&column.name));
    let comments = [object.comment.as_ref()].into_iter().chain(columns).enumerate();
    comments.filter_map(|(number, comment)| {
        Some(row! { objoid: object.id, classoid: listed_in(object), objsubid: number, description: comment? })
    })
}
