// Draws a result: its first column along the bottom, and its other numbers as lines or bars.

import { count, cut } from "./format.js";
import { html, isNumeric, quiet, svg } from "./page.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [960, 300, 56, 60, 12, 28];
const [MOST_SERIES, MOST_BARS] = [8, 60];

const isTime = (column) => /^(date|timestamp)/.test(column.type);

function moment(text) {
  const iso = text.replace(" ", "T");
  return Date.parse(/T.*[+-]\d\d$/.test(iso) ? `${iso}:00` : iso);
}

/** One for each numeric column or, where a text column names them, for each of its values. */
function seriesOf({ columns, rows }) {
  const measures = columns.flatMap((column, at) => (at > 0 && isNumeric(column) ? at : []));
  const named = columns.findIndex((column, at) => at > 0 && !isNumeric(column));
  const points = (rows, at) =>
    rows
      .map((row) => [row[0], row[at] === null ? NaN : Number(row[at])])
      .filter(([x, y]) => x !== null && Number.isFinite(y));
  if (named < 0 || !measures.length) {
    return measures.map((at) => ({ name: columns[at].name, points: points(rows, at) }));
  }
  const groups = [...Map.groupBy(rows, (row) => row[named] ?? "NULL")];
  return groups.map(([name, rows]) => ({ name, points: points(rows, measures[0]) }));
}

/** Round values that span `low` to `high`. */
function ticks(low, high) {
  const rough = (high - low || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: Math.max(last - first, 1) + 1 }, (_, at) => (first + at) * step);
}

const between = (low, high, start, end) => (value) =>
  start + ((value - low) / (high - low || 1)) * (end - start);

function lines(series, labels, place, y) {
  labels = labels.filter((it) => Number.isFinite(place(it))).sort((a, b) => place(a) - place(b));
  const scale = between(place(labels[0]), place(labels.at(-1)), LEFT, WIDTH - RIGHT);
  const x = (label) => scale(place(label));
  const marks = series.map(({ points }, number) => {
    const sorted = points.filter(([it]) => Number.isFinite(place(it))).sort(([a], [b]) => x(a) - x(b));
    const path = sorted.map(([label, value]) => `${x(label)},${y(value)}`).join(" ");
    return svg("polyline", { class: `series-${number}`, points: path });
  });
  return { marks, x, labels, most: 4 };
}

function bars(series, labels, y) {
  const band = (WIDTH - LEFT - RIGHT) / labels.length;
  const width = (band * 0.8) / series.length;
  const x = (label) => LEFT + band * (labels.indexOf(label) + 0.5);
  const marks = series.flatMap(({ name, points }, number) =>
    points.map(([label, value]) => {
      const [top, bottom] = [y(Math.max(value, 0)), y(Math.min(value, 0))];
      const left = x(label) - band * 0.4 + width * number;
      const shape = { class: `series-${number}`, x: left, y: top, width, height: bottom - top };
      return svg("rect", shape, svg("title", {}, `${label}, ${name}: ${value}`));
    }),
  );
  return { marks, x, labels, most: 10 };
}

export function chart(result) {
  const all = seriesOf(result).filter(({ points }) => points.length);
  if (!all.length) return quiet("A chart needs a first column, and numbers in another.");
  const [series, [first]] = [all.slice(0, MOST_SERIES), result.columns];
  const labels = [...new Set(series.flatMap(({ points }) => points.map(([label]) => label)))];
  const isLine = labels.length > 2 && (isTime(first) || isNumeric(first));
  if (!isLine && labels.length > MOST_BARS) return quiet(`A chart has at most ${MOST_BARS} bars.`);

  const values = series.flatMap(({ points }) => points.map(([, value]) => value));
  const levels = ticks(Math.min(0, ...values), Math.max(0, ...values));
  const y = between(levels[0], levels.at(-1), HEIGHT - BOTTOM, TOP);
  const plot = isLine
    ? lines(series, labels, isTime(first) ? moment : Number, y)
    : bars(series, labels, y);
  const grid = levels.flatMap((level) => [
    svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, count(level)),
  ]);
  const shown = plot.labels.filter((_, at) => at % Math.ceil(labels.length / plot.most) === 0);
  const axis = shown.map((label) =>
    svg("text", { x: plot.x(label), y: HEIGHT - 8, "text-anchor": "middle" }, cut(label, isLine ? 20 : 14)),
  );
  const legend = series.map(({ name }, at) => html("span", { class: `series-${at}` }, name));
  const rest = all.length > series.length && `and ${all.length - series.length} more, not drawn`;
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, grid, plot.marks, axis);
  return html("figure", { class: "chart" }, drawing, html("figcaption", {}, legend, rest));
}
