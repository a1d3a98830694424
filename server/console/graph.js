// Draws stages from left to right, each to the right of all that feed it.

import { cut } from "./format.js";
import { svg } from "./page.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [232, 92, 64, 18, 4];

/** By id, the corner of each stage's box. */
function layOut(stages) {
  const byId = new Map(stages.map((stage) => [stage.id, stage]));
  const depths = new Map();
  const depth = (stage) => {
    if (!depths.has(stage.id)) {
      const inputs = stage.inputs.filter((id) => byId.has(id));
      depths.set(stage.id, Math.max(0, ...inputs.map((id) => depth(byId.get(id)) + 1)));
    }
    return depths.get(stage.id);
  };
  const columns = [];
  stages.forEach((stage) => (columns[depth(stage)] ??= []).push(stage));

  const places = new Map();
  columns.forEach((column, number) => {
    // Each wants to be level with its inputs, and gives way to those above it.
    const wanted = (stage) => {
      const levels = stage.inputs.flatMap((id) => places.get(id)?.y ?? []);
      return levels.reduce((sum, y) => sum + y, 0) / (levels.length || 1);
    };
    let free = MARGIN;
    for (const stage of column.sort((a, b) => wanted(a) - wanted(b) || a.id - b.id)) {
      const y = Math.max(free, wanted(stage));
      places.set(stage.id, { x: MARGIN + number * (WIDTH + GAP_X), y });
      free = y + HEIGHT + GAP_Y;
    }
  });
  return places;
}

function edge(from, to, isFlowing) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = x2 - GAP_X / 2;
  const d = `M${x1},${y1} H${x2 - GAP_X} C${bend},${y1} ${bend},${y2} ${x2},${y2}`;
  return svg("path", { d, class: isFlowing ? "edge flowing" : "edge" });
}

function box(stage, { x, y }, isChosen) {
  const line = (kind, y, text, most) => svg("text", { class: kind, x: 12, y }, cut(text, most));
  const bar = { class: "progress", y: HEIGHT - 5, height: 5, width: WIDTH * stage.progress };
  const parts = [
    svg("title", {}, stage.name),
    svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 6 }),
    line("kind", 19, [stage.connector, stage.kind].filter(Boolean).join(" "), 24),
    svg("text", { class: "state", x: WIDTH - 12, y: 19, "text-anchor": "end" }, stage.state),
    line("name", 40, stage.name, 25),
    stage.figures.map((text, at) => line("figure", 60 + 17 * at, text, 36)),
    stage.progress != null && svg("rect", bar),
  ];
  const classes = `stage ${stage.state}${isChosen ? " chosen" : ""}`;
  const placed = svg("g", { transform: `translate(${x},${y})` }, ...parts);
  return svg("a", { href: `#pipeline/${stage.id}`, class: classes }, placed);
}

export function graph(stages, chosen) {
  const places = layOut(stages);
  const flowing = new Set(stages.filter((stage) => stage.rate > 0).map((stage) => stage.id));
  const edges = stages.flatMap(({ id, inputs }) =>
    inputs
      .filter((input) => places.has(input))
      .map((input) => edge(places.get(input), places.get(id), flowing.has(input))),
  );
  const far = (axis) => Math.max(...[...places.values()].map((place) => place[axis])) + MARGIN;
  const boxes = stages.map((stage) => box(stage, places.get(stage.id), stage.id === chosen));
  return svg("svg", { width: far("x") + WIDTH, height: far("y") + HEIGHT }, edges, boxes);
}
