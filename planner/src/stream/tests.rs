//! What no query can show from outside: the stored form of a plan, its keys and its shape.

use std::sync::Arc;

use frazil_types::{Result, TimeZone};

use super::{AggregateMethod, PLAN_VERSION, StreamNode, StreamOperator, StreamPlan};
use crate::catalog::{Catalog, DEFAULT_DATABASE, DEFAULT_SCHEMA, Namespace, Object};
use crate::definition::Edit;
use crate::statement::Action;
use crate::{BindContext, bind, parse};

const SCHEMA: &str = "
    CREATE TABLE products (id int PRIMARY KEY, name varchar(20), price numeric);
    CREATE TABLE stock (shop int, product bigint, units int, PRIMARY KEY (shop, product));
    CREATE SOURCE orders (product int, amount numeric(10, 2), at timestamptz)
        WITH (connector = 'kafka') FORMAT PLAIN ENCODE JSON";

const WINDOWS: &str = "FROM TUMBLE(orders, at, INTERVAL '1 minute')
    GROUP BY product, window_start, window_end";

fn try_plan(query: &str) -> Result<StreamPlan> {
    let (mut catalog, time_zone) = (Catalog::default(), TimeZone::utc());
    let mut last: Option<Arc<Object>> = None;
    let script = parse(&format!("{SCHEMA}; CREATE MATERIALIZED VIEW v AS {query}"))?;
    let database = catalog.database(DEFAULT_DATABASE).unwrap().id;
    let namespace = Namespace { database, search_path: vec![DEFAULT_SCHEMA.into()] };
    for statement in script {
        let context = BindContext {
            catalog: &catalog,
            namespace: &namespace,
            time_zone: &time_zone,
            now: 0,
            lake: None,
            upstream: None,
            role: crate::catalog::ROOT,
            invoker: crate::catalog::ROOT,
            settings: &Default::default(),
            parameters: None,
        };
        if let Action::Define(definition) = bind(&statement, &context)?.action
            && let [Edit::Create(object)] = definition.edits.as_slice()
        {
            catalog.insert(last.insert(object.clone()).clone())?;
        }
    }
    Ok(last.unwrap().stream_plan().unwrap().clone())
}

fn root(query: &str) -> StreamNode {
    try_plan(query).unwrap().root
}

fn operators(node: &StreamNode) -> Vec<&StreamOperator> {
    let below = node.inputs().into_iter().flat_map(operators);
    [&node.operator].into_iter().chain(below).collect()
}

#[test]
fn a_plan_stored_by_version_1_loads_unchanged() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("plan_v1.json")).unwrap();
    let plan: StreamPlan = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(plan.version, PLAN_VERSION);
    assert_eq!(serde_json::to_value(&plan).unwrap(), stored);
}

#[test]
fn keys_are_derived_only_where_they_hold() {
    let join = "FROM stock JOIN products ON product = id";
    let cases: [(&str, Option<&[usize]>); 18] = [
        ("SELECT name, id FROM products WHERE price > 1 ORDER BY name", Some(&[1])),
        ("SELECT name FROM products", None),
        ("SELECT id::bigint FROM products", Some(&[0])),
        ("SELECT id + 1 FROM products", None),
        ("SELECT id::smallint FROM products", None),
        ("SELECT count(*) FROM products", Some(&[])),
        ("SELECT DISTINCT name, price FROM products", Some(&[0, 1])),
        ("SELECT count(*) FROM products GROUP BY name", None),
        ("SELECT price, count(*) FROM products GROUP BY price, price::text", None),
        ("SELECT id FROM products UNION ALL SELECT id FROM products", None),
        (&format!("SELECT shop, name, product {join}"), Some(&[0, 2])),
        (&format!("SELECT shop, name, id {join}"), Some(&[0, 2])),
        (&format!("SELECT id, units {join}"), None),
        ("SELECT a.id, b.id AS other FROM products a, products b", Some(&[0, 1])),
        (
            &format!("SELECT product, window_start AS a, window_end AS b, count(*) {WINDOWS}"),
            Some(&[0, 1, 2]),
        ),
        (&format!("SELECT count(*), window_start, product {WINDOWS}"), Some(&[1, 2])),
        (&format!("SELECT count(*), window_end, product {WINDOWS}"), Some(&[1, 2])),
        (&format!("SELECT window_start, window_end, count(*) {WINDOWS}"), None),
    ];
    for (query, key) in cases {
        assert_eq!(root(query).key.as_deref(), key, "{query}");
    }
}

#[test]
fn an_extreme_keeps_every_value_only_under_retractions() {
    let method = |query| {
        operators(&root(query)).into_iter().find_map(|operator| match operator {
            StreamOperator::Aggregate(aggregate) => Some(aggregate.calls[0].method),
            _ => None,
        })
    };
    assert_eq!(method("SELECT max(amount) FROM orders"), Some(AggregateMethod::Accumulate));
    assert_eq!(
        method("SELECT max(amount) FROM orders JOIN products ON product = id"),
        Some(AggregateMethod::Extreme { greatest: true, state: 3 })
    );
}

#[test]
fn a_repeated_expression_is_computed_once() {
    let query = format!("SELECT window_start, window_end, sum(amount), avg(amount) {WINDOWS}");
    let plan = serde_json::to_string(&root(&query)).unwrap();
    assert_eq!(plan.matches("window_start(").count(), 1, "{plan}");
    assert!(plan.matches("\"cast\"").count() <= 1, "{plan}");
}

#[test]
fn a_comma_join_gets_its_keys() {
    let node = root(
        "SELECT units FROM orders o, stock s, products WHERE o.product = id AND s.product = id",
    );
    let keys = operators(&node).into_iter().filter_map(|operator| match operator {
        StreamOperator::Join(join) => Some(join.left.key.len()),
        _ => None,
    });
    assert_eq!(keys.collect::<Vec<_>>(), [1, 1]);
}
