//! What the fuzz targets share: a catalog with a column of every type. `run.sh` runs them.

#![expect(clippy::expect_used, reason = "a panic is how a target reports a fault")]

use std::sync::LazyLock;

use frazil_planner::catalog::{Catalog, DEFAULT_DATABASE, DEFAULT_SCHEMA, Namespace, ROOT};
use frazil_planner::definition::Edit;
use frazil_planner::statement::Action;
use frazil_planner::{BindContext, Statement, bind, parse};
use frazil_types::{Column, Result, TimeZone};

const TABLE: &str = "CREATE TABLE t (
    id int PRIMARY KEY, a smallint, b bigint, c real, d float8, e numeric, f numeric(10, 2), g text,
    h varchar(5), i bytea, j date, k time, l timestamp, m timestamptz, n interval, o json, p jsonb,
    q jsonpath, r uuid, s bool, u int[], v text[], w STRUCT<x int, y text[]>, z MAP(text, int))";

pub static SCHEMA: LazyLock<(Catalog, Vec<Column>)> = LazyLock::new(|| {
    let (mut catalog, mut columns) = (Catalog::default(), Vec::new());
    if let Ok(Action::Define(definition)) = plan(&parse(TABLE).expect("it parses")[0], &catalog)
        && let [Edit::Create(table)] = definition.edits.as_slice()
    {
        columns.clone_from(&table.columns);
        catalog.insert(table.clone()).expect("its name is free");
    }
    assert!(!columns.is_empty());
    (catalog, columns)
});

pub fn plan(statement: &Statement, catalog: &Catalog) -> Result<Action> {
    let database = catalog.database(DEFAULT_DATABASE).expect("a new catalog has it").id;
    let context = BindContext {
        catalog,
        namespace: &Namespace { database, search_path: vec![DEFAULT_SCHEMA.into()] },
        time_zone: &TimeZone::utc(),
        now: 0,
        role: ROOT,
        invoker: ROOT,
        settings: &Default::default(),
        lake: None,
        upstream: None,
        parameters: None,
    };
    Ok(bind(statement, &context)?.action)
}
