CREATE SCHEMA shop;
CREATE TABLE customers (id int PRIMARY KEY, name text UNIQUE);
CREATE TABLE shop.orders (id serial PRIMARY KEY, customer int, amount numeric(10, 2));
CREATE INDEX ON shop.orders (customer);
CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT 2 * n';
CREATE MATERIALIZED VIEW spent AS
SELECT name, count(*) AS orders, sum(amount) AS total, max(amount) AS largest
FROM shop.orders JOIN customers ON customers.id = customer GROUP BY name;
CREATE SECRET token WITH (backend = 'meta') AS 'kept-hidden';
ALTER SYSTEM SET default_on_conflict = 'overwrite';
INSERT INTO customers VALUES (1, 'Ada'), (2, 'Ben');
INSERT INTO shop.orders (customer, amount) VALUES (1, 10), (1, 20.5), (2, 7);
