// The SQL editor.

import { chart } from "./chart.js";
import { duration } from "./format.js";
import { failure, html, quiet, show, table } from "./page.js";
import { run } from "./sql.js";

export function editor() {
  const text = html("textarea", { "aria-label": "SQL", rows: 9, spellcheck: "false" });
  const button = html("button", { onclick: () => (running ? running.abort() : execute()) }, "Run");
  const choice = (label) => html("option", {}, label);
  const form = html("select", { "aria-label": "Show as", onchange: draw }, ["Table", "Chart"].map(choice));
  const [status, output] = [html("span", { class: "quiet" }), html("section")];
  let [running, reply] = [null, { results: [], notices: [] }];

  function draw() {
    const results = reply.results.flatMap((result) => [
      result.columns.length > 0 && (form.value === "Chart" ? chart(result) : table(result)),
      quiet(result.tag ?? `Only the first ${result.rows.length} rows are shown.`),
    ]);
    show(output, reply.notices.map(quiet), results);
  }

  async function execute() {
    const { selectionStart, selectionEnd, value } = text;
    const [start, end] = selectionStart < selectionEnd ? [selectionStart, selectionEnd] : [0];
    const [sql, began] = [value.slice(start, end), performance.now()];
    [running, button.textContent, status.textContent] = [new AbortController(), "Cancel", "Running…"];
    try {
      reply = await run(sql, running.signal);
      draw();
    } catch (error) {
      reply = { results: [], notices: [] };
      show(output, running.signal.aborted ? quiet("Cancelled.") : failure(error));
      if (error.position) {
        const at = start + [...sql].slice(0, error.position - 1).join("").length;
        text.focus();
        text.setSelectionRange(at, at);
      }
    }
    [running, button.textContent] = [null, "Run"];
    status.textContent = duration((performance.now() - began) / 1000);
  }

  text.placeholder = "SELECT * FROM frazil.pipeline\n\nCtrl+Enter runs all of it, or what is selected.";
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !running) execute();
  });
  const bar = html("div", { class: "bar" }, button, form, status);
  return { element: html("div", {}, text, bar, output), refresh() {} };
}
