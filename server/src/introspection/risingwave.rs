//! The relations of `rw_catalog`, which tools made for RisingWave read.

use frazil_planner::catalog::{Catalog, Object, ObjectKind, Options};

use super::SessionInfo;
use super::row::{Row, row};

impl SessionInfo {
    pub(super) fn risingwave_rows(&self, name: &str) -> Option<Vec<Row>> {
        let stored = self.objects().filter(|object| object.id >= Catalog::FIRST_USER_ID);
        let rights = self.rights();
        // dbt puts the grantee in a `REVOKE`, so `PUBLIC` needs a name.
        let spelled =
            |item: String| if item.starts_with('=') { format!("public{item}") } else { item };
        let named = |object: &Object| {
            row! {
                id: object.id, name: &object.name, owner: self.catalog.owner_of(object),
                acl: Vec::from_iter(self.access_list(object).into_iter().flatten().map(spelled)),
            }
        };
        let listed = |object: &Object| {
            named(object).and(row! {
            schema_id: object.parent, definition: rights.may_see_definition(object).then_some(&object.definition),
        })
        };
        let of_kind = |noun| {
            self.objects().filter(move |object| {
                object.id >= Catalog::FIRST_USER_ID && object.kind.noun() == noun
            })
        };
        Some(match name {
            "rw_databases" => self.catalog.objects().filter(|object| object.kind == ObjectKind::Database).map(|object| named(object)).collect(),
            "rw_schemas" => self.schemas().map(named).collect(),
            "rw_relations" => stored.filter(|object| is_relation(object)).map(|object| {
                listed(object).and(row! { relation_type: object.kind.noun() })
            }).collect(),
            // A table's own sequences are no objects to those tools.
            "rw_depend" => stored.flat_map(|object| {
                let used = object.uses.iter().filter_map(|id| self.catalog.get(*id));
                let used = used.filter(|used| !matches!(used.kind, ObjectKind::Sequence(_)));
                used.map(|used| row! { objid: object.id, refobjid: used.id })
            }).collect(),
            "rw_columns" => stored.filter(|object| is_relation(object)).flat_map(columns).collect(),
            "rw_tables" => of_kind("table").map(listed).collect(),
            "rw_views" => of_kind("view").map(listed).collect(),
            "rw_materialized_views" => of_kind("materialized view").map(listed).collect(),
            "rw_subscriptions" => of_kind("subscription").map(listed).collect(),
            "rw_functions" => of_kind("function").map(listed).collect(),
            "rw_secrets" => of_kind("secret").map(listed).collect(),
            "rw_sources" => stored.filter_map(|object| {
                let table = object.as_table().map(|_| object.id);
                Some(listed(object).and(row! { connector: connector(object.connector()?.0), associated_table_id: table }))
            }).collect(),
            "rw_sinks" | "rw_indexes" | "rw_connections" => stored.filter_map(|object| {
                let own = match (name, &object.kind) {
                    ("rw_sinks", ObjectKind::Sink(sink)) => row! { connector: connector(&sink.options) },
                    ("rw_indexes", ObjectKind::Index(index)) => row! { primary_table_id: index.on },
                    ("rw_connections", ObjectKind::Connection(connection)) => row! { type_: connection.system.to_uppercase() },
                    _ => return None,
                };
                Some(listed(object).and(own))
            }).collect(),
            _ => return None,
        })
    }
}

fn is_relation(object: &Object) -> bool {
    object.stream_plan().is_some()
        || matches!(object.kind, ObjectKind::Table(_) | ObjectKind::View(_) | ObjectKind::Source(_))
}

fn connector(options: &Options) -> Option<String> {
    options.get("connector").map(|name| name.to_uppercase())
}

fn columns(relation: &Object) -> Vec<Row> {
    let key = relation.key().unwrap_or_default();
    let rows = relation.live_columns().map(|(at, column)| row! {
        relation_id: relation.id, name: &column.name, position: at + 1, data_type: column.ty.to_string(),
        is_primary_key: key.contains(&at), is_generated: relation.generated().contains_key(&at),
    });
    rows.collect()
}
