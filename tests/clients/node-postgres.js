// Prints what node-postgres learns from the server at a URL. See tests/test_drivers.py.

const { Pool } = require("pg");

async function show(client, ...query) {
  try {
    for (const { command, rowCount, fields, rows } of [await client.query(...query)].flat()) {
      const columns = fields.map((field) => [field.name, field.dataTypeID, field.dataTypeModifier]);
      console.log(JSON.stringify({ command, rowCount, columns, rows }));
    }
  } catch ({ code, message, detail, position, table, column, constraint }) {
    console.log(JSON.stringify({ code, message, detail, position, table, column, constraint }));
  }
}

async function main(connectionString) {
  const pool = new Pool({ connectionString, max: 2, statement_timeout: 60000 });
  await show(
    pool,
    `CREATE TABLE items (
       id bigserial PRIMARY KEY, name varchar(20) NOT NULL, price numeric(8, 2), sold boolean,
       weight float8, picture bytea, day date, added timestamptz, lasts interval, sizes int[],
       tags text[], extra jsonb)`,
  );

  // Every parameter goes as text of no stated type, except for a Buffer.
  const moment = new Date("2026-07-01T12:00:00.5Z");
  const row = ["it's 🧊", 2.505, true, 1e-300, Buffer.from([0, 255]), moment, moment, "1 day 2 hours"];
  row.push([[1, 2], [3, null]], ['a "b"', "c\\d", null], { b: 1, a: [null] });
  const markers = row.map((_, index) => `$${index + 1}`);
  await show(pool, `INSERT INTO items VALUES (DEFAULT, ${markers}) RETURNING *`, row);
  await show(pool, "INSERT INTO items (name) SELECT * FROM unnest($1::text[])", [["a", "b", "c"]]);
  for (const ids of [[1, 3], []]) {
    const text = "SELECT name, extra -> $2 AS part FROM items WHERE id = ANY($1) ORDER BY id";
    await show(pool, { name: "by ids", text, values: [ids, "a"] });
  }
  await show(pool, "SELECT json_agg(i ORDER BY id) FROM (SELECT id, name, tags FROM items) i");
  await show(pool, { text: "SELECT id FROM items ORDER BY id", rows: 3, rowMode: "array" });

  const client = await pool.connect();
  client.on("notice", ({ code, message }) => console.log("notice", code, message));
  await show(client, "DROP TABLE IF EXISTS missing; SELECT 1 AS one; SHOW statement_timeout");
  await show(client, "INSERT INTO items (id, name) VALUES ($1, $2)", [1, "taken"]);
  await show(client, "SELECT name, missing FROM items");
  await show(client, "SELECT $1::int", ["one"]);
  await show(client, "BEGIN");
  await show(client, "UPDATE items SET price = $1 WHERE price IS NULL", [3]);
  await show(pool, "SELECT sum(price) FROM items");
  await show(client, "COMMIT");
  await show(pool, "SELECT sum(price) FROM items");
  client.release();
  await pool.end();
  console.log("done");
}

main(process.argv[2]);
