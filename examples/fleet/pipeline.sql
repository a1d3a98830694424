-- Where each truck last was heard from, and which depots have trucks that are low on fuel.

CREATE TABLE depots (id int PRIMARY KEY, city text);
INSERT INTO depots VALUES (0, 'Tromsø'), (1, 'Narvik'), (2, 'Bodø');

CREATE TABLE trucks (id int PRIMARY KEY, plate text, depot int);
INSERT INTO trucks SELECT n, 'ZX-' || 100 + n, n % 3 FROM generate_series(1, 30) n;

CREATE SOURCE pings (number bigint, truck int, speed int, fuel_percent int, at timestamptz) WITH (
    connector = 'datagen', datagen.rows.per.second = 100,
    fields.number.kind = 'sequence', fields.number.end = 1000000000,
    fields.truck.min = 1, fields.truck.max = 30, fields.speed.max = 110,
    fields.fuel_percent.max = 100, fields.at.max_past = '1s', fields.at.max_past_mode = 'relative');

-- Only the newest ping of each truck is kept, so the state stays as small as the fleet.
CREATE MATERIALIZED VIEW positions AS
SELECT t.id, t.plate, d.city, p.speed, p.fuel_percent, p.at
FROM (SELECT DISTINCT ON (truck) * FROM pings ORDER BY truck, at DESC, number DESC) p
JOIN trucks t ON t.id = p.truck
JOIN depots d ON d.id = t.depot;

CREATE MATERIALIZED VIEW report AS
SELECT city, count(*) AS trucks, round(avg(speed))::int AS speed,
    string_agg(plate, ' ' ORDER BY plate) FILTER (WHERE fuel_percent < 15) AS low_on_fuel
FROM positions GROUP BY city;

CREATE SINK positions_to_lake FROM positions WITH (
    connector = 'iceberg', table.name = 'positions', primary_key = 'id', commit_checkpoint_interval = 2);
