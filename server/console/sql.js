// Runs SQL as the user. The console has no other way to the server, so it shows only what they may see.

export const settings = { database: new URLSearchParams(location.search).get("database") ?? "dev" };

/** Gives `{results, notices}`, or throws an error with Postgres's fields. */
export async function run(sql, signal) {
  // A page that was opened with a password in its address could not fetch a relative one.
  const reply = await fetch(new URL("sql", location.origin + location.pathname), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ sql, database: settings.database }),
    signal,
  });
  if (!reply.headers.get("Content-Type")?.includes("json")) throw new Error(await reply.text());
  const body = await reply.json();
  if (body.error) throw Object.assign(new Error(), body.error);
  return body;
}

export const records = ({ columns, rows }) =>
  rows.map((row) => Object.fromEntries(row.map((value, at) => [columns[at].name, value])));

export const identifier = (...parts) =>
  parts.map((part) => `"${part.replaceAll('"', '""')}"`).join(".");
