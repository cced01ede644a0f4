// What is drawn over a slice: outlines, calipers, and the letters and figures at its edges.

import { between, distance, letters, minus, plus, times } from "./geometry.js";
import { outline } from "./outline.js";

/** @import { Slice } from "./scan.js" */
/** @import { Viewport } from "./viewport.js" */

export const COLOURS = {
  nodule: "#ffc53d",
  doubtful: "#4cc9f0",
  rejected: "#9aa5b4",
  prior: "#c4a7ff",
  tool: "#5ef2a0",
};
export const BAR_PX = 14;
const LABEL_PX = 100;
const TEXT = "#e6ebf2";
const PLANES = ["Axial", "Coronal", "Sagittal"];

/** @param {Viewport} viewport @param {number[][][]} lines each a run of spots @param {string} colour */
export function stroke({ context }, lines, colour, width = 1.5) {
  context.beginPath();
  for (const [first, ...rest] of lines) {
    context.moveTo(first[0], first[1]);
    for (const [x, y] of rest) context.lineTo(x, y);
  }
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round" });
  context.stroke();
}

/** @param {Viewport} viewport @param {string} text @param {number[]} spot @param {CanvasTextAlign} textAlign */
export function write({ context }, text, [x, y], textAlign = "left", colour = TEXT) {
  if (!text) return;
  Object.assign(context, { font: "500 12.5px system-ui, sans-serif", textAlign, textBaseline: "middle" });
  const { width, actualBoundingBoxLeft } = context.measureText(text);
  context.fillStyle = "#000000a8"; // so that it shows on bone too
  context.fillRect(x - actualBoundingBoxLeft - 4, y - 9, width + 7, 17);
  context.fillStyle = colour;
  context.fillText(text, x, y);
}

/** @param {Viewport} viewport @param {Nodule} nodule @param {string} label @param {string} colour */
export function markNodule(viewport, nodule, label, colour, withAxes = false) {
  const lines = outline(nodule, /** @type {Slice} */ (viewport.slice));
  if (!lines.length) return;
  const spots = lines.map((line) => line.map((pixel) => viewport.toScreen(viewport.atPixel(pixel))));
  stroke(viewport, spots, colour);
  const reach = (nodule.long_axis_mm / 2) * viewport.pxPerMm * Math.SQRT1_2 + 10;
  const center = viewport.toScreen(nodule.center_mm);
  const fits = center[0] + reach + LABEL_PX < viewport.width;
  write(viewport, label, plus(center, [fits ? reach : -reach, -reach]), fits ? "left" : "right", colour);
  for (const ends of withAxes ? [nodule.long_axis_ends, nodule.short_axis_ends] : []) {
    if (isOnSlice(viewport, ends)) stroke(viewport, [ends.map((end) => viewport.toScreen(end))], "#ff6b6b", 1);
  }
}

/** @param {Viewport} viewport @param {Vector[]} ends */
export function markRuler(viewport, ends) {
  if (!isOnSlice(viewport, ends)) return;
  const [from, to] = ends.map((end) => viewport.toScreen(end));
  const [x, y] = times(minus(to, from), 4 / (distance(from, to) || 1));
  const ticks = [from, to].map((end) => [plus(end, [y, -x]), plus(end, [-y, x])]);
  stroke(viewport, [[from, to], ...ticks], COLOURS.tool);
  write(
    viewport,
    `${distance(ends[0], ends[1]).toFixed(1)} mm`,
    plus(between(from, to), [8, 16]),
    "left",
    COLOURS.tool,
  );
}

/** With a gap, so that it hides nothing. @param {Viewport} viewport @param {Vector} place */
export function markCursor(viewport, place) {
  const spot = viewport.toScreen(place);
  const arms = [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ].map((way) => [30, 44].map((px) => plus(spot, times(way, px))));
  stroke(viewport, arms, "#5ef2a0b0", 1);
}

/** @param {Viewport} viewport @param {string} title @param {string} footnote */
export function markEdges(viewport, title, footnote) {
  const { width, height, right, down, pxPerMm } = viewport;
  const { scan, axis, level, first, stop } = /** @type {Slice} */ (viewport.slice);
  const sides = [times(down, -1), right, down, times(right, -1)].map(letters);
  const spots = [
    [width / 2, 14],
    [width - BAR_PX - 12, height / 2],
    [width / 2, height - 12],
    [16, height / 2],
  ];
  sides.forEach((side, at) => write(viewport, side, spots[at], "center"));
  const slab = stop - first > 1 ? `, MIP ${((stop - first) * scan.grid.spacing[axis]).toFixed(0)} mm` : "";
  const where = `${PLANES[axis]}${axis === 0 ? `, image ${scan.facts.images[level]}` : ""}${slab}`;
  write(viewport, title, [10, 14], "left", title.startsWith("Prior") ? COLOURS.prior : TEXT);
  write(viewport, where, [10, 32]);
  write(viewport, footnote, [10, height - 12]);
  const barMm = [100, 50, 20, 10, 5].find((mm) => mm * pxPerMm < width / 5) ?? 1;
  const end = width - BAR_PX - 10;
  const bar = [
    [
      [end - barMm * pxPerMm, height - 8],
      [end, height - 8],
    ],
  ];
  stroke(viewport, bar, "black", 4);
  stroke(viewport, bar, TEXT, 2);
  write(viewport, `${barMm} mm`, [end, height - 20], "right");
  const said = `${title}. ${where}. Clockwise from the top: ${sides.join(", ")}.`;
  if (viewport.canvas.ariaLabel !== said) viewport.canvas.ariaLabel = said;
}

/**
 * The scroll bar, with the findings on it. In the axial plane it shows which levels have been seen.
 * @param {Viewport} viewport @param {Finding[]} findings @param {boolean[]} seen
 */
export function markBar(viewport, findings, seen) {
  const { context, width, height } = viewport;
  const { scan, axis, level } = /** @type {Slice} */ (viewport.slice);
  const count = scan.facts.shape[axis];
  /** @param {number} at @param {string} colour @param {number} inset @param {number} least */
  function band(at, colour, inset, least) {
    const thickness = Math.max(height / count + 0.5, least);
    context.fillStyle = colour;
    context.fillRect(
      width - BAR_PX + inset,
      height * (1 - (at + 0.5) / count) - thickness / 2,
      BAR_PX - 2 * inset,
      thickness,
    );
  }
  context.fillStyle = "#161b22";
  context.fillRect(width - BAR_PX, 0, BAR_PX, height);
  for (let at = scan.facts.lungs[0][axis]; at < scan.facts.lungs[1][axis]; at++) {
    band(at, axis === 0 && seen[at] ? "#2ea66b" : "#46505e", 4, 0);
  }
  for (const finding of findings) band(scan.grid.toIndex(finding.center_mm)[axis], COLOURS[finding.tier], 1, 3);
  band(level, "white", 0, 2);
}

/** @param {Viewport} viewport @param {Vector[]} places */
function isOnSlice(viewport, places) {
  const { scan, axis, level } = /** @type {Slice} */ (viewport.slice);
  return places.every((place) => Math.abs(scan.grid.toIndex(place)[axis] - level) <= 0.5);
}
