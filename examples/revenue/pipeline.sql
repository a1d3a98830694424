-- Revenue by minute, at the price that each product had when it was ordered.

CREATE TABLE products (id int PRIMARY KEY, name text, price numeric(8, 2));
INSERT INTO products VALUES
    (1, 'kettle', 39.00), (2, 'teapot', 24.50), (3, 'mug', 8.90), (4, 'strainer', 4.25), (5, 'tray', 17.00);

CREATE SOURCE orders (product int, quantity int, placed_at timestamptz) WITH (
    connector = 'datagen', datagen.rows.per.second = 200,
    fields.product.min = 1, fields.product.max = 5, fields.quantity.min = 1, fields.quantity.max = 4,
    fields.placed_at.max_past = '1s', fields.placed_at.max_past_mode = 'relative');

-- Change a price while it runs: earlier orders keep theirs.
CREATE MATERIALIZED VIEW revenue AS
SELECT window_start AS minute, p.name, sum(o.quantity) AS units,
    sum(o.quantity * p.price)::numeric(18, 2) AS amount
FROM TUMBLE(orders, placed_at, INTERVAL '1 minute') o
JOIN products FOR SYSTEM_TIME AS OF PROCTIME() p ON p.id = o.product
GROUP BY window_start, p.name;

CREATE MATERIALIZED VIEW report AS
SELECT rank() OVER (ORDER BY sum(amount) DESC) AS place, name, sum(units) AS units, sum(amount) AS amount
FROM revenue GROUP BY name;

CREATE SINK revenue_to_lake FROM revenue WITH (
    connector = 'iceberg', table.name = 'revenue', partition_by = 'day(minute)',
    commit_checkpoint_interval = 2);
