// The snapshots and files of each Iceberg table that is read or written.

import { failure, html, quiet, show, table } from "./page.js";
import { readStages } from "./pipeline.js";
import { identifier, run } from "./sql.js";

async function contents({ schema, object }) {
  const part = (name) => identifier(schema, `${object}$${name}`);
  const { results } = await run(`
    SELECT committed_at, snapshot_id, operation, (summary ->> 'added-records')::bigint AS added_rows,
      (summary ->> 'total-records')::bigint AS total_rows,
      (summary ->> 'total-data-files')::bigint AS data_files,
      (summary ->> 'total-delete-files')::bigint AS delete_files
    FROM ${part("snapshots")} ORDER BY sequence_number DESC LIMIT 100;
    SELECT CASE content WHEN 0 THEN 'data' ELSE 'deletes' END AS content, partition,
      record_count AS rows, pg_size_pretty(file_size_in_bytes) AS size, file_path
    FROM ${part("files")} ORDER BY sequence_number DESC, file_path LIMIT 500`);
  return [
    html("h2", {}, "Newest snapshots"),
    table(results[0], "It has no snapshot yet."),
    html("h2", {}, "Live files"),
    table(results[1], "It has no files."),
  ];
}

export function lake() {
  const [list, panel] = [html("nav", { class: "bar" }), html("section")];
  async function refresh(chosen) {
    const tables = (await readStages()).filter((stage) => stage.connector === "iceberg");
    const current = tables.find((stage) => stage.id === chosen) ?? tables[0];
    const link = (stage) =>
      html("a", { href: `#iceberg/${stage.id}`, "aria-current": stage === current }, stage.name);
    show(list, tables.map(link));
    const none = "No source or sink uses Iceberg.";
    show(panel, current ? await contents(current).catch(failure) : quiet(none));
  }
  return { element: html("div", {}, list, panel), refresh, seconds: 5 };
}
