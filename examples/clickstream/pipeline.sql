-- Clicks become visits, and visits a funnel.

CREATE SOURCE clicks (
    visitor int, roll int, at timestamptz,
    page text AS CASE WHEN roll < 70 THEN 'product' WHEN roll < 92 THEN 'cart' ELSE 'checkout' END,
    WATERMARK FOR at AS at - INTERVAL '1 second'
) WITH (
    connector = 'datagen', datagen.rows.per.second = 200,
    fields.visitor.max = 400, fields.roll.max = 99,
    fields.at.max_past = '1s', fields.at.max_past_mode = 'relative');

-- A visit ends after two seconds with no click, so that there is soon something to see.
CREATE MATERIALIZED VIEW visits AS
SELECT visitor, began, count(*) AS clicks,
    bool_or(page = 'cart') AS saw_cart, bool_or(page = 'checkout') AS saw_checkout
FROM (
    SELECT visitor, page, first_value(at) OVER (
        PARTITION BY visitor ORDER BY at SESSION WITH GAP INTERVAL '2 seconds') AS began
    FROM clicks)
GROUP BY visitor, began
EMIT ON WINDOW CLOSE;

CREATE MATERIALIZED VIEW report AS
SELECT date_trunc('minute', began) AS minute, count(DISTINCT visitor) AS visitors, count(*) AS visits,
    count(*) FILTER (WHERE saw_cart) AS with_cart,
    count(*) FILTER (WHERE saw_cart AND saw_checkout) AS with_checkout
FROM visits GROUP BY 1;

CREATE SINK visits_to_lake FROM visits WITH (
    connector = 'iceberg', table.name = 'visits', type = 'append-only', commit_checkpoint_interval = 2);
