//! The relations of `pg_catalog` that describe the server and the session.

use std::sync::atomic::Ordering;

use frazil_planner::catalog::{Object, ObjectKind};
use frazil_types::{Datum, Interval, MICROS_PER_SECOND, SqlType, TimeZone, now_micros};

use super::SessionInfo;
use super::relations::{BTREE, HEAP, PG_DATABASE};
use super::routines::{INTERNAL_LANGUAGE, SQL_LANGUAGE};
use super::row::{Row, row};
use crate::session::{Activity, activities};

pub(super) const DEFAULT_TABLESPACE: u32 = 1663;

impl SessionInfo {
    pub(super) fn server_rows(&self, name: &str) -> Option<Vec<Row>> {
        let databases = self.catalog.objects().filter(|object| object.kind == ObjectKind::Database);
        let databases = databases.map(|database| -> &Object { database });
        Some(match name {
            "pg_database" => databases.map(|database| row! {
                oid: database.id, datname: &database.name, datdba: database.access.owner, datacl: self.access_list(database),
            }).collect(),
            "pg_stat_database" => databases.map(|database| row! { datid: database.id, datname: &database.name }).collect(),
            "pg_shdescription" => databases.filter_map(|database| {
                Some(row! { objoid: database.id, classoid: PG_DATABASE, description: database.comment.as_ref()? })
            }).collect(),
            "pg_am" => vec![
                row! { oid: HEAP, amname: "heap", amtype: 't' },
                row! { oid: BTREE, amname: "btree", amtype: 'i' },
            ],
            "pg_language" => vec![
                row! { oid: INTERNAL_LANGUAGE, lanname: "internal" },
                row! { oid: SQL_LANGUAGE, lanname: "sql", lanpltrusted: true },
            ],
            "pg_tablespace" => vec![row! { oid: DEFAULT_TABLESPACE, spcname: "pg_default" }],
            "pg_settings" => self.settings.list().into_iter().map(|setting| row! {
                name: setting.name, short_desc: setting.description,
                vartype: match setting.value.as_str() {
                    "on" | "off" => "bool",
                    value if value.parse::<i64>().is_ok() => "integer",
                    _ => "string",
                },
                source: if setting.value == setting.reset_value { "default" } else { "session" },
                setting: setting.value, boot_val: &setting.reset_value, reset_val: &setting.reset_value,
            }).collect(),
            "pg_stat_activity" => activities(&self.rights()).into_iter().map(|Activity { backend, database, running }| row! {
                datid: database, datname: self.catalog.get(database).map(|it| &it.name), pid: backend.id,
                usesysid: backend.user, usename: self.catalog.role_name(backend.user),
                application_name: self.settings.get("application_name").ok().filter(|_| backend.id == self.backend.id),
                backend_start: Datum::TimestampTz(backend.started_at), backend_type: "client backend",
                state: if running.is_some() { "active" } else { "idle" },
                query_start: running.as_ref().map(|(_, since)| Datum::TimestampTz(*since)),
                query: running.map(|(text, _)| text),
            }).collect(),
            "pg_cursors" => self.backend.cursors.lock().iter().map(|cursor| row! {
                name: &cursor.name, is_holdable: cursor.is_held, is_binary: cursor.is_binary,
                is_scrollable: cursor.scrolls,
            }).collect(),
            "pg_prepared_statements" => self.backend.statements.lock().iter().map(|statement| row! {
                name: &statement.name, statement: &statement.text,
                parameter_types: type_list(&statement.parameters),
                result_types: statement.results.as_deref().map(type_list),
            }).collect(),
            "pg_stat_ssl" => vec![row! { pid: self.backend.id, ssl: self.backend.is_encrypted.load(Ordering::Relaxed) }],
            "pg_timezone_names" => time_zones(now_micros()),
            _ => return None,
        })
    }
}

fn type_list(types: &[SqlType]) -> Vec<Datum> {
    types.iter().map(|ty| Datum::Reg(ty.oid(), ty.base().to_string())).collect()
}

fn time_zones(now: i64) -> Vec<Row> {
    let rows = TimeZone::all().map(|zone| {
        let micros = i64::from(zone.offset_at(now)) * MICROS_PER_SECOND;
        row! {
            name: zone.name(), abbrev: zone.abbreviation(now), is_dst: zone.is_daylight_saving(now),
            utc_offset: Datum::Interval(Interval { months: 0, days: 0, micros }),
        }
    });
    rows.collect()
}
