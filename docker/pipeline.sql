-- The pipeline of `frazil demo`. Frazil itself writes the orders to Kafka.

CREATE SOURCE IF NOT EXISTS shoppers (choice int, quantity int, created_at timestamptz) WITH (
    connector = 'datagen', datagen.rows.per.second = 100,
    fields.choice.min = 1, fields.choice.max = 3, fields.quantity.min = 1, fields.quantity.max = 4,
    fields.created_at.max_past = '1s', fields.created_at.max_past_mode = 'relative');

CREATE SINK IF NOT EXISTS orders_to_kafka AS
SELECT (ARRAY['boots', 'gloves', 'scarf'])[choice] AS product, quantity,
    (ARRAY[129.00, 24.50, 19.99])[choice] AS unit_price, created_at
FROM shoppers
WITH (connector = 'kafka', topic = 'orders', properties.bootstrap.server = '${BROKERS}')
FORMAT PLAIN ENCODE JSON;

CREATE SOURCE IF NOT EXISTS orders (product text, quantity int, unit_price numeric(10, 2), created_at timestamptz)
WITH (connector = 'kafka', topic = 'orders', properties.bootstrap.server = '${BROKERS}')
FORMAT PLAIN ENCODE JSON;

CREATE MATERIALIZED VIEW IF NOT EXISTS sales AS
SELECT window_start AS minute, product, count(*) AS orders, sum(quantity * unit_price)::numeric(18, 2) AS revenue
FROM TUMBLE(orders, created_at, INTERVAL '1 minute')
GROUP BY window_start, product;

CREATE SINK IF NOT EXISTS sales_to_iceberg FROM sales
WITH (connector = 'iceberg', table.name = 'sales', commit_checkpoint_interval = 3);
