// A template as a drawing. Steps go from left to right; edges that skip ahead pass above, the others beneath.

import { h, svg } from "./dom.js";

export const END = "(end)";

const HEIGHT = 46;
const ROW = 56;
const GAP = 112;
const LANE = 26;
const FRAME = 7;
const MARGIN = 28;
const LINE_LENGTH = 16;
const LEAST_SCALE = 0.75;

/** Each step's column is its distance from the entry. The end comes last. */
function columnsOf({ nodes, edges }) {
  const columns = [];
  for (const { id, depth } of nodes) (columns[depth] ??= []).push(id);
  return edges.some(({ targets }) => targets.includes(END)) ? [...columns, [END]] : columns;
}

function place(columns) {
  const boxes = new Map();
  const rows = Math.max(...columns.map((column) => column.length));
  let left = MARGIN;
  columns.forEach((ids, column) => {
    const right = left + Math.max(96, ...ids.map((id) => id.length * 7.8 + 28));
    ids.forEach((id, row) => {
      const top = (row + (rows - ids.length) / 2) * ROW;
      boxes.set(id, { column, left, right, top, bottom: top + HEIGHT });
    });
    left = right + GAP;
  });
  return { boxes, width: left - GAP + MARGIN, bottom: (rows - 1) * ROW + HEIGHT };
}

/** The box of one step, or a frame around steps that run in parallel. */
function around(group) {
  const margin = group.length > 1 ? FRAME : 0;
  const [least, most] = [Math.min, Math.max].map((pick) => (side) => pick(...group.map((box) => box[side])));
  return {
    column: least("column"),
    left: least("left") - margin,
    right: most("right") + margin,
    top: least("top") - margin,
    bottom: most("bottom") + margin,
  };
}

const rectangle = ({ left, right, top, bottom }, kind) =>
  svg("rect", { class: kind, x: left, y: top, width: right - left, height: bottom - top, rx: 9 });

/** Two short lines at most. The tooltip has the rest. */
function wrapped(label) {
  const lines = label.match(new RegExp(`\\S.{0,${LINE_LENGTH - 1}}(?=\\s|$)|\\S{${LINE_LENGTH}}`, "g")) ?? [];
  return lines.length > 2 ? [lines[0], `${lines[1]}…`] : lines;
}

const caption = (x, y, text) => svg("text", { x, y, class: "note" }, text);

function straight(from, to, label) {
  const [y1, y2] = [from, to].map(({ top, bottom }) => (top + bottom) / 2);
  const middle = (from.right + to.left) / 2;
  const captions = wrapped(label)
    .toReversed()
    .map((line, index) => caption(middle, (y1 + y2) / 2 - 8 - 13 * index, line));
  return [`M${from.right} ${y1} C${middle} ${y1} ${middle} ${y2} ${to.left - 1} ${y2}`, captions];
}

/** Out of one box's top or bottom, along a lane, and into the other's. */
function detour(from, to, label, lane) {
  const [side, down] = lane < 0 ? ["top", -1] : ["bottom", 1];
  const [x1, x2] = [(from.left + from.right) / 2 - 16 * down, (to.left + to.right) / 2 + 16 * down];
  const [across, bend] = [x2 < x1 ? -9 : 9, 9 * down];
  const turns = `V${lane - bend} q0 ${bend} ${across} ${bend} H${x2 - across} q${across} 0 ${across} ${-bend}`;
  const text = label.length > 40 ? `${label.slice(0, 39)}…` : label;
  return [
    `M${x1} ${from[side]} ${turns} V${to[side] + down}`,
    caption((x1 + x2) / 2, lane + (down > 0 ? 14 : -6), text),
  ];
}

function step(id, box, { state, note }) {
  const x = (box.left + box.right) / 2;
  const name = svg("text", { x, y: box.top + (note ? 20 : 28) }, id === END ? "end" : id);
  return svg("g", { class: state }, rectangle(box), name, note && caption(x, box.top + 36, note));
}

/** On a narrow screen the drawing scrolls, and the step at work must not be out of sight. */
function centre(frame, active) {
  if (!active) return;
  const [outer, inner] = [frame, active].map((each) => each.getBoundingClientRect());
  frame.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}

/** A diagram of the API as a drawing. `mark(id)` may give a step a `note` and a `state`. */
export function graph(diagram, mark = () => ({})) {
  const { boxes, width, bottom } = place(columnsOf(diagram));
  let [above, below] = [0, bottom];
  const edges = diagram.edges.map(({ sources, targets, label }) => {
    const [from, to] = [sources, targets].map((ids) => around(ids.map((id) => boxes.get(id))));
    const lane = () => (to.column > from.column ? (above -= LANE) : (below += LANE));
    const [d, captions] =
      to.column === from.column + 1 ? straight(from, to, label) : detour(from, to, label, lane());
    const frame = targets.length > 1 && rectangle(to, "frame");
    return svg(
      "g",
      { class: "edge" },
      svg("title", {}, label),
      frame,
      svg("path", { d, "marker-end": "url(#arrow)" }),
      captions,
    );
  });
  const [top, height] = [above - 18, below - above + 36];
  const arrow = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 7,
    markerHeight: 7,
    orient: "auto",
  };
  const inWords = diagram.edges
    .map(({ sources, targets, label }) => `${sources} to ${targets} ${label}`)
    .join("; ");
  const drawing = svg(
    "svg",
    {
      class: "graph",
      width,
      height,
      viewBox: `0 ${top} ${width} ${height}`,
      role: "img",
      "aria-label": inWords,
    },
    svg("marker", arrow, svg("path", { d: "M0 0L8 4L0 8z" })),
    edges,
    [...boxes].map(([id, box]) => step(id, box, mark(id) ?? {})),
  );
  drawing.style.minWidth = `${width * LEAST_SCALE}px`;
  const frame = h("div", { class: "scroll", tabindex: 0 }, drawing);
  requestAnimationFrame(() => centre(frame, drawing.querySelector(".active")));
  return frame;
}
