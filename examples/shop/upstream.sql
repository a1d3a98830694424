-- The shop's own database, in Postgres.

CREATE TABLE items (id int PRIMARY KEY, name text, price numeric(8, 2), in_stock int);
INSERT INTO items VALUES (1, 'rope', 64.00, 5000), (2, 'helmet', 79.90, 5000), (3, 'chalk', 5.50, 5000);

CREATE TABLE sales (id serial PRIMARY KEY, item int REFERENCES items, quantity int, status text);

-- One transaction sells something, ships what was paid, and may take back an earlier sale.
CREATE PROCEDURE trade() LANGUAGE plpgsql AS $$
DECLARE
    sale sales;
BEGIN
    UPDATE sales SET status = 'shipped' WHERE status = 'paid' AND random() < 0.2;
    INSERT INTO sales (item, quantity, status) VALUES (random(1, 3), random(1, 4), 'paid') RETURNING * INTO sale;
    UPDATE items SET in_stock = in_stock - sale.quantity WHERE id = sale.item;
    DELETE FROM sales WHERE id = sale.id - 10 AND id % 7 = 0 RETURNING * INTO sale;
    UPDATE items SET in_stock = in_stock + sale.quantity WHERE id = sale.item;
END $$;
