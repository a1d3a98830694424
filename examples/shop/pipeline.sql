-- Follows a shop's Postgres. Its transactions arrive whole, so `accounted` is 5000 at every read.

CREATE SOURCE shop WITH (
    connector = 'postgres-cdc', hostname = '127.0.0.1', port = '${UPSTREAM_PORT}',
    database.name = 'postgres', username = 'postgres');

CREATE TABLE items (*) FROM shop TABLE 'public.items';
CREATE TABLE sales (*) FROM shop TABLE 'public.sales';

CREATE MATERIALIZED VIEW report AS
SELECT name, in_stock, sum(quantity) AS sold, in_stock + sum(quantity) AS accounted,
    count(*) FILTER (WHERE status = 'paid') AS to_ship, sum(quantity * price) AS revenue
FROM sales JOIN items ON items.id = item GROUP BY name, in_stock;

CREATE SINK sales_to_lake FROM sales WITH (
    connector = 'iceberg', table.name = 'sales', commit_checkpoint_interval = 2);
