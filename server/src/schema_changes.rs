//! `auto.schema.change` on a capture: its tables gain and lose the columns that upstream's do.
//!
//! It runs the `ALTER` that a user would, so views and sinks are treated alike in either case. One
//! that fails is tried again, and if a view needs a dropped column, the table stays stopped.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use frazil_functions::quote_identifier;
use frazil_planner::catalog::{Catalog, Mirror, Object, ROOT};
use frazil_types::{Column, Result};

use crate::engine::Engine;
use crate::query::QueryRunner;
use crate::session::Session;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

pub async fn follow(engine: Engine, queries: QueryRunner) {
    let mut failures = HashMap::new();
    loop {
        let (catalog, started) = (engine.catalog(), Instant::now());
        for table in catalog.objects() {
            let failure = adapt(table, &catalog, &engine, &queries).await.err();
            match failure.clone().map(|error| (failures.insert(table.id, error.clone()), error)) {
                Some((last, error)) if last != failure => {
                    tracing::warn!("{table} could not follow its upstream columns: {error}");
                }
                Some(_) => {}
                None => _ = failures.remove(&table.id),
            }
        }
        // Upstream is being asked for at most a tenth of the time.
        tokio::time::sleep((started.elapsed() * 10).clamp(SHORTEST_PAUSE, 30 * SHORTEST_PAUSE))
            .await;
    }
}

async fn adapt(
    table: &Object,
    catalog: &Catalog,
    engine: &Engine,
    queries: &QueryRunner,
) -> Result<()> {
    let Some(mirror) = table.mirror() else { return Ok(()) };
    let Some(capture) = catalog.get(mirror.capture).filter(|it| is_wanted(it)) else {
        return Ok(());
    };
    let changes = changes(table, mirror, &engine.describe(capture, &mirror.table).await?.0);
    let database = catalog.get(table.parent).and_then(|schema| catalog.get(schema.parent));
    let Some(database) = database.filter(|_| !changes.is_empty()) else { return Ok(()) };
    let (kind, [schema, name]) =
        (table.kind.noun(), [&table.schema, &table.name].map(|it| quote_identifier(it)));
    let mut session = Session::new(engine.clone(), queries.clone(), ROOT, &database.name)?;
    session.configure("background_ddl", "true")?;
    session
        .run_script(&format!("ALTER {kind} {schema}.{name} {}", changes.join(", ")))
        .await
        .map(drop)
}

fn is_wanted(capture: &Object) -> bool {
    let option = capture.connector().and_then(|(options, _)| options.get("auto.schema.change"));
    option.is_some_and(|on| on.trim().eq_ignore_ascii_case("true")) && !capture.controls.is_paused
}

fn changes(table: &Object, mirror: &Mirror, upstream: &[Column]) -> Vec<String> {
    let own = Vec::from_iter(table.given_columns().into_iter().map(|at| table.columns[at].clone()));
    let lacks = |columns: &[Column], name: &str| {
        !columns.iter().any(|it| it.name.eq_ignore_ascii_case(name))
    };
    let gone = own.iter().filter(|column| lacks(upstream, &column.name));
    let new =
        upstream.iter().filter(|it| !mirror.known.contains(&it.name) && lacks(&own, &it.name));
    let adds = new.map(|Column { name, ty }| format!("ADD COLUMN {} {ty}", quote_identifier(name)));
    adds.chain(gone.map(|column| format!("DROP COLUMN {}", quote_identifier(&column.name))))
        .collect()
}
