// Shows the page that the address names, and keeps it fresh while it can be seen.

import { editor } from "./editor.js";
import { errors } from "./errors.js";
import { lake } from "./lake.js";
import { nodes } from "./nodes.js";
import { html } from "./page.js";
import { pipeline } from "./pipeline.js";
import { run, settings } from "./sql.js";

const pages = new Map(
  Object.entries({ pipeline: pipeline(), sql: editor(), errors: errors(), iceberg: lake(), nodes: nodes() }),
);
const [main, trouble, database, user] = ["main", "#trouble", "#database", "#user"].map((it) =>
  document.querySelector(it),
);
let turn = 0;

async function refresh() {
  const own = ++turn;
  const [given, chosen] = location.hash.slice(1).split("/");
  const name = pages.has(given) ? given : "pipeline";
  const page = pages.get(name);
  if (main.firstChild !== page.element) main.replaceChildren(page.element);
  for (const link of document.querySelectorAll("header a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  try {
    if (!user.textContent) await introduce();
    if (!document.hidden) await page.refresh(chosen);
    trouble.textContent = "";
  } catch (error) {
    trouble.textContent = error.sqlstate ? error.message : "The server does not answer.";
  }
  setTimeout(() => own === turn && refresh(), 1000 * (page.seconds ?? 1));
}

async function introduce() {
  const { results } = await run("SELECT current_user; SHOW DATABASES");
  user.textContent = results[0].rows[0][0];
  database.replaceChildren(...results[1].rows.map(([name]) => html("option", { value: name }, name)));
  database.value = settings.database;
}

database.addEventListener("change", () => {
  location.search = new URLSearchParams({ database: database.value });
});
addEventListener("hashchange", refresh);
refresh();
