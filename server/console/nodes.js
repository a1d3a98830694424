// The nodes of the cluster. A server that runs alone is one.

import { bytes, duration } from "./format.js";
import { html, show, table } from "./page.js";
import { run } from "./sql.js";

const shown = (column) =>
  column.name.endsWith("_bytes") ? bytes : column.name.endsWith("_seconds") ? duration : String;

export function nodes() {
  const element = html("div");
  async function refresh() {
    const { columns, rows } = (await run("TABLE frazil.nodes")).results[0];
    const headed = columns.map((it) => ({ ...it, name: it.name.replace(/_(bytes|seconds)$/, "") }));
    const cells = rows.map((row) => row.map((it, at) => (it === null ? "" : shown(columns[at])(it))));
    show(element, html("h2", {}, "Nodes"), table({ columns: headed, rows: cells }));
  }
  return { element, refresh, seconds: 2 };
}
