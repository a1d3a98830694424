// Builds elements. Text only ever enters the page as text nodes, so no name or value becomes markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const isNumeric = (column) =>
  /^(smallint|integer|bigint|numeric(\(.*\))?|real|double precision)$/.test(column.type);

export const quiet = (text) => html("p", { class: "quiet" }, text);

/** One statement's rows, or `empty` if it has none. */
export function table({ columns, rows }, empty = null) {
  if (empty && !rows.length) return quiet(empty);
  const align = (at) => isNumeric(columns[at]) && "number";
  const heading = (column, at) => html("th", { class: align(at), title: column.type }, column.name);
  const cell = (value, at) =>
    html("td", { class: align(at) }, value ?? html("span", { class: "quiet" }, "NULL"));
  const head = html("thead", {}, html("tr", {}, columns.map(heading)));
  const body = html("tbody", {}, rows.map((row) => html("tr", {}, row.map(cell))));
  return html("div", { class: "rows" }, html("table", {}, head, body));
}

export function failure({ message, sqlstate, detail, hint }) {
  const lines = [sqlstate ? `${sqlstate}: ${message}` : message, detail, hint];
  return html("pre", { class: "failure", role: "alert" }, lines.filter(Boolean).join("\n"));
}

/** Keeps the old elements if nothing has changed, and with them the selection and the scrolling. */
export function show(parent, ...children) {
  const fresh = parent.cloneNode();
  fresh.append(...children.flat().filter(Boolean));
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}
