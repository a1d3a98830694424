//! `frazil demo`: the whole way of a row, with nothing else to install.
//!
//! Generated orders go into a Kafka broker inside this process (librdkafka's mock, which speaks
//! the real protocol). An ordinary server reads them into a view, and keeps an Iceberg table in its
//! own catalog equal to that view. All of it lives in a temporary directory.

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use frazil_types::{Datum, TimeZone, now_micros};
use rand::Rng;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::cli::{ClusterArgs, DEFAULT_CONNECTIONS, SecurityArgs, ServeArgs, address};
use crate::serve::{Server, stop_signal};
use crate::session::Session;

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 3;
const PRODUCTS: [(&str, u32); 5] =
    [("boots", 12900), ("gloves", 2450), ("parka", 24900), ("scarf", 1999), ("skates", 8950)];
const BURSTS_PER_SECOND: u32 = 10;
const ORDERS_PER_BURST: u32 = 50;

#[derive(Debug, clap::Args)]
pub struct DemoArgs {
    /// Where Postgres clients connect.
    #[arg(long, default_value = "127.0.0.1:4566", value_name = "HOST:PORT", value_parser = address)]
    listen: SocketAddr,
    /// Where the console and the Iceberg REST catalog are served.
    #[arg(long, default_value = "127.0.0.1:4567", value_name = "HOST:PORT", value_parser = address)]
    http: SocketAddr,
    /// Stop after this long, rather than at Ctrl-C.
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
}

pub async fn run(args: DemoArgs) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let kafka = MockCluster::new(1).context("could not start the Kafka broker")?;
    kafka.create_topic(TOPIC, PARTITIONS, 1)?;
    let brokers = kafka.bootstrap_servers();

    let directory = tempfile::Builder::new().prefix("frazil-demo-").tempdir()?;
    let server = Server::start(&ServeArgs {
        data_dir: directory.path().to_owned(),
        listen: args.listen,
        http: args.http,
        warehouse: None,
        catalog_postgres: None,
        expose_env: Vec::new(),
        memory_limit: ByteSize::gib(1),
        workers: None,
        max_connections: DEFAULT_CONNECTIONS,
        security: SecurityArgs::default(),
        cluster: ClusterArgs::default(),
    })
    .await?;

    let outcome = tokio::select! {
        biased;
        () = stop => Ok(()),
        outcome = show(&server, &brokers, args.seconds) => outcome,
    };
    let stopped = server.stop().await;
    outcome.and(stopped)
}

async fn show(server: &Server, brokers: &str, seconds: Option<u32>) -> anyhow::Result<()> {
    let mut session = server.session()?;
    let pipeline = pipeline(brokers);
    session.run_script(&pipeline).await?;
    let instructions = instructions(server.sql_address(), server.http_address());
    writeln!(stdout(), "Frazil is running this pipeline:\n\n{pipeline}\n\n{instructions}\n")?;

    let mut shop = Shop::open(brokers)?;
    let mut bursts = interval(Duration::from_secs(1) / BURSTS_PER_SECOND);
    bursts.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..seconds.unwrap_or(u32::MAX) {
        for _ in 0..BURSTS_PER_SECOND {
            bursts.tick().await;
            (0..ORDERS_PER_BURST).try_for_each(|_| shop.sell())?;
        }
        report(&mut session, shop.sold).await?;
    }
    // Long enough for the last orders to show in the last line.
    sleep(Duration::from_millis(500)).await;
    report(&mut session, shop.sold).await
}

fn pipeline(brokers: &str) -> String {
    format!(
        "\
CREATE SOURCE orders (
    order_id BIGINT, product TEXT, quantity INT, unit_price NUMERIC(10,2), created_at TIMESTAMPTZ
) WITH (connector = 'kafka', topic = '{TOPIC}', properties.bootstrap.server = '{brokers}')
FORMAT PLAIN ENCODE JSON;

CREATE MATERIALIZED VIEW sales AS
SELECT window_start AS minute, product, count(*) AS orders,
    sum(quantity * unit_price)::NUMERIC(18,2) AS revenue
FROM TUMBLE(orders, created_at, INTERVAL '1 minute')
GROUP BY window_start, product;

CREATE SINK sales_to_iceberg FROM sales WITH (
    connector = 'iceberg', type = 'upsert', table.name = 'sales', commit_checkpoint_interval = 3
);"
    )
}

fn instructions(sql: SocketAddr, http: SocketAddr) -> String {
    let catalog = format!("http://{http}/iceberg");
    let newest = "ORDER BY minute DESC, product LIMIT 10";
    format!(
        "\
Watch it in the console:

  http://{http}/

Read the live view with psql:

  psql postgresql://root@{sql}/dev -c 'SELECT * FROM sales {newest}'

Read the Iceberg table in DuckDB:

  ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{catalog}', AUTHORIZATION_TYPE 'none');
  SELECT * FROM lake.public.sales {newest};

Or in Python, after pip install 'pyiceberg[pyarrow]':

  from pyiceberg.catalog import load_catalog
  print(load_catalog('frazil', uri='{catalog}').load_table('public.sales').scan().to_arrow())

Press Ctrl-C to stop. Nothing is kept."
    )
}

async fn report(session: &mut Session, produced: u64) -> anyhow::Result<()> {
    let in_view = single_value(session, "SELECT sum(orders) FROM sales").await?;
    let sink = "SELECT coalesce('failed: ' || error, date_trunc('second', last_commit_at)::text) \
                FROM frazil.sinks WHERE name = 'sales_to_iceberg'";
    let committed = single_value(session, sink).await?;
    let in_view = in_view.as_deref().unwrap_or("0");
    let committed = committed.as_deref().unwrap_or("none yet");
    let counts = format!("produced {produced:>7}   in the view {in_view:>7}");
    Ok(writeln!(stdout(), "{counts}   last Iceberg commit {committed}")?)
}

async fn single_value(session: &mut Session, sql: &str) -> anyhow::Result<Option<String>> {
    let rows = session.run_script(sql).await?;
    Ok(rows.iter().flatten().next().and_then(|value| value.to_text(&TimeZone::utc())))
}

/// Makes up orders, and sends them to Kafka.
struct Shop {
    producer: ThreadedProducer<DefaultProducerContext>,
    sold: u64,
}

impl Shop {
    fn open(brokers: &str) -> anyhow::Result<Self> {
        Ok(Self {
            producer: ClientConfig::new().set("bootstrap.servers", brokers).create()?,
            sold: 0,
        })
    }

    fn sell(&mut self) -> anyhow::Result<()> {
        let mut rng = rand::rng();
        let (product, cents) = PRODUCTS[rng.random_range(0..PRODUCTS.len())];
        self.sold += 1;
        let order = json!({
            "order_id": self.sold,
            "product": product,
            "quantity": rng.random_range(1..=3),
            "unit_price": format!("{}.{:02}", cents / 100, cents % 100),
            "created_at": Datum::TimestampTz(now_micros()).to_text(&TimeZone::utc()),
        });
        let payload = order.to_string();
        let record = BaseRecord::to(TOPIC).key(product).payload(&payload);
        self.producer.send(record).map_err(|(error, _)| error).context("could not send an order")
    }
}
