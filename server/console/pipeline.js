// The live graph, and the details of the stage that is chosen in it.

import { bytes, count, duration } from "./format.js";
import { graph } from "./graph.js";
import { failure, html, quiet, show, table } from "./page.js";
import { identifier, records, run } from "./sql.js";

const STAGES = "SELECT * FROM frazil.pipeline WHERE database = current_database() ORDER BY id";
/** A rate is taken over this many readings. */
const WINDOW = 5;

const readings = [];

export async function readStages() {
  const stages = records((await run(STAGES)).results[0]);
  const changes = new Map(stages.map((stage) => [stage.id, stage.changes]));
  readings.push({ at: performance.now(), changes });
  const [oldest] = readings.splice(0, readings.length - WINDOW).concat(readings);
  const seconds = (performance.now() - oldest.at) / 1000;
  for (const stage of stages) {
    const before = readings.length > 1 ? oldest.changes.get(stage.id) : null;
    stage.rate = before == null ? null : Math.max(stage.changes - before, 0) / seconds;
    stage.inputs = stage.inputs.match(/\d+/g) ?? [];
    stage.figures = figures(stage);
  }
  return stages;
}

function figures({ rate, changes, lag_seconds, lag_messages, stored_bytes, cached_bytes, progress }) {
  const flow = [
    progress != null && `${Math.floor(progress * 100)}% loaded`,
    rate != null ? `${count(Math.round(rate))} rows/s` : changes != null && `${count(changes)} rows`,
    lag_messages != null && `${count(lag_messages)} behind`,
    lag_seconds != null && progress == null && `lag ${duration(lag_seconds)}`,
  ];
  const size = [`${bytes(stored_bytes)} stored`, cached_bytes > 0 && `${bytes(cached_bytes)} cached`];
  return [flow, size].map((parts) => parts.filter(Boolean).join(" · ")).filter(Boolean);
}

async function details(stage) {
  const name = identifier(stage.schema, stage.object);
  const part = (sql, draw) => run(sql).then(({ results }) => draw(results[0]), () => null);
  // To query a source would read all of it again.
  const hasRows = ["table", "materialized view"].includes(stage.kind) && stage.state === "running";
  const [definition, rows] = await Promise.all([
    part(`SHOW CREATE ${stage.kind} ${name}`, ({ rows }) => html("pre", {}, rows[0].at(-1))),
    hasRows && part(`SELECT * FROM ${name} LIMIT 8`, (rows) => table(rows, "It has no rows.")),
  ]);
  const error = stage.error && failure({ message: stage.error });
  return [html("h2", {}, stage.name), error, html("div", { class: "pair" }, definition, rows)];
}

export function pipeline() {
  const [drawing, panel] = [html("div", { class: "graph" }), html("section")];
  async function refresh(chosen) {
    const stages = await readStages();
    const stage = stages.find((stage) => stage.id === chosen);
    const none = "There is nothing here yet. Create a source or a table under SQL.";
    show(drawing, stages.length ? graph(stages, chosen) : quiet(none));
    show(panel, stage ? await details(stage) : stages.length && quiet("Choose a box to see more."));
  }
  return { element: html("div", {}, drawing, panel), refresh };
}
