// What has stopped, and the newest rows that could not be read or computed.

import { html, show, table } from "./page.js";
import { run } from "./sql.js";

const SECTIONS = [
  [
    "Failing now",
    "Nothing is failing.",
    "SELECT name, kind, state, error FROM frazil.pipeline WHERE error IS NOT NULL ORDER BY name",
  ],
  [
    "Rejected rows",
    "No row has been rejected.",
    `SELECT source, rejected_at, partition, "offset", left(encode(payload, 'escape'), 300) AS payload,
       reason FROM frazil.rejected_rows ORDER BY rejected_at DESC, "offset" DESC LIMIT 100`,
  ],
  [
    "Errors in views",
    "No expression has failed.",
    "SELECT * FROM frazil.view_errors ORDER BY occurred_at DESC LIMIT 100",
  ],
];

export function errors() {
  const element = html("div");
  async function refresh() {
    const { results } = await run(SECTIONS.map(([, , sql]) => sql).join(";"));
    show(element, SECTIONS.flatMap(([title, empty], at) => [html("h2", {}, title), table(results[at], empty)]));
  }
  return { element, refresh, seconds: 5 };
}
