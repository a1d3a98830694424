-- A sliding average for each cold room, and the rooms that have been warmer than they may be.

CREATE TABLE rooms (sensor int PRIMARY KEY, name text, warmest int);
INSERT INTO rooms VALUES (1, 'dairy', 5), (2, 'fish', 2), (3, 'fruit', 8), (4, 'meat', 4);

-- Readings come up to a second out of order.
CREATE SOURCE readings (
    sensor int, celsius double precision, at timestamptz, WATERMARK FOR at AS at - INTERVAL '1 second'
) WITH (
    connector = 'datagen', datagen.rows.per.second = 100,
    fields.sensor.min = 1, fields.sensor.max = 4, fields.celsius.max = 8,
    fields.at.max_past = '1s', fields.at.max_past_mode = 'relative');

-- A window gives one row when it closes, and its state is then freed.
CREATE MATERIALIZED VIEW averages AS
SELECT sensor, window_end, avg(celsius::numeric(4, 2))::numeric(4, 2) AS celsius, count(*) AS readings
FROM HOP(readings, at, INTERVAL '1 second', INTERVAL '5 seconds')
GROUP BY sensor, window_start, window_end
EMIT ON WINDOW CLOSE;

CREATE MATERIALIZED VIEW report AS
SELECT name, warmest, max(celsius) AS worst, count(*) FILTER (WHERE celsius > warmest) AS seconds_too_warm
FROM averages JOIN rooms USING (sensor) GROUP BY name, warmest;

CREATE SINK averages_to_lake FROM averages WITH (
    connector = 'iceberg', table.name = 'averages', type = 'append-only',
    partition_by = 'day(window_end)', commit_checkpoint_interval = 2);
