// A nodule's mean diameter over its exams, against the sizes at which Lung-RADS steps up.

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [340, 124, 62, 296, 20, 100];
/** @type {Record<string, number[]>} */
const STEPS_MM = { solid: [6, 8, 15], "part-solid": [6], "non-solid": [30] };
const LEAST_GAP = 68; // between two dates that are both written

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/** @param {Finding} finding @param {string} today */
export function growthChart(finding, today) {
  const exams = [...finding.history, { day: today, size: finding }];
  const times = exams.map(({ day }) => Date.parse(day) || 0);
  const span = times[times.length - 1] - times[0];
  const xs = times.map((time) => LEFT + (RIGHT - LEFT) * (span ? (time - times[0]) / span : 0.5));
  const mostMm = 1.1 * Math.max(8, ...exams.map(({ size }) => size?.mean_diameter_mm ?? 0));
  /** @param {number} mm */
  const y = (mm) => BOTTOM - ((BOTTOM - TOP) * mm) / mostMm;
  const labels = exams.map(({ size }) => size?.mean_diameter_mm.toFixed(1) ?? "absent");
  const said = exams.map(({ day }, at) => `${day}: ${labels[at]}`).join(", ");
  const chart = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Size in mm. ${said}` });
  let lastY = Infinity;
  for (const mm of [0, ...STEPS_MM[finding.attenuation].filter((step) => step < mostMm)]) {
    chart.append(shape("line", { class: mm ? "step" : "base", x1: 42, x2: WIDTH - 4, y1: y(mm), y2: y(mm) }));
    if (lastY - y(mm) < 10) continue;
    chart.append(shape("text", { class: "scale", x: 38, y: (lastY = y(mm)) + 3 }, `${mm} mm`));
  }
  for (const measure of /** @type {const} */ (["solid_core_mm", "mean_diameter_mm"])) {
    const isCore = measure === "solid_core_mm";
    const points = exams.flatMap(({ size }, at) =>
      isCore && !size?.[measure] ? [] : [[xs[at], y(size?.[measure] ?? 0)]],
    );
    const kind = isCore ? "core" : "whole";
    chart.append(shape("polyline", { class: kind, points: points.join(" ") }));
    chart.append(...points.map(([cx, cy]) => shape("circle", { class: kind, cx, cy, r: 3.5 })));
  }
  let lastX = Infinity;
  for (const [at, { day, size }] of [...exams.entries()].reverse()) {
    chart.append(shape("text", { class: "size", x: xs[at], y: y(size?.mean_diameter_mm ?? 0) - 8 }, labels[at]));
    if (lastX - xs[at] >= LEAST_GAP) chart.append(shape("text", { x: (lastX = xs[at]), y: HEIGHT - 8 }, day));
  }
  return chart;
}
