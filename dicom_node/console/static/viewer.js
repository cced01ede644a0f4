// The images: three planes of the exam and of a prior, all through one cursor.

import { byId, complain, control } from "./dom.js";
import { IN_PLANE, between, clamp, distance, minus, plus, times, warped } from "./geometry.js";
import { COLOURS, markBar, markCursor, markEdges, markNodule, markRuler, stroke, write } from "./overlay.js";
import { Refused, ask } from "./server.js";
import { Viewport } from "./viewport.js";

/** @import { Scan } from "./scan.js" */
/** @import { View } from "./viewport.js" */
/** @typedef {{viewport: Viewport, isPrior: boolean, place: number}} Pane its place is 0 for the large one */

/** @type {Record<string, number[]>} */
export const WINDOWS = { lung: [-600, 1500], "soft tissue": [40, 400], bone: [450, 1800] };
const MARGIN_MM = 60; // around the lungs, both sides together
const CLOSE_UP_MM = 70;
const GLIMPSE_MM = 2.5; // quick scrolling skips slices, so this much around one counts as seen
const LUNG_LEVEL_HU = -300; // a window above this does not show the lungs
const SETTLE_MS = 150;

export class Viewer {
  /** @type {Scan | undefined} */
  scan;
  /** @type {{facts: PriorFacts, scan: Scan}[]} */
  priors = [];
  /** @type {Finding[]} */
  findings = [];
  /** @type {Finding | undefined} */
  selected;
  /** @type {{center: Vector, zoom: number}[]} for each plane */
  cameras = [];
  /** @type {{scan: Scan, ends: Vector[]}[]} */
  rulers = [];
  /** @type {{pane: Pane, places: Vector[], isRuler: boolean} | undefined} what is being drawn */
  sketch;
  /** @type {{pane: Pane, spot: number[]} | undefined} */
  pointer;
  /** @type {boolean[]} for each axial level */
  seen = [];
  cursor = [0, 0, 0];
  axis = 0;
  levels = WINDOWS.lung;
  slabMm = 0;
  showsOutlines = true;
  showsPrior = true;
  #direction = -1;
  #frame = 0;
  #scrolledAt = 0;
  #recoveredAt = -Infinity;
  #timer = 0;

  constructor() {
    /** @type {Pane[]} */
    this.panes = [...byId("images").querySelectorAll("canvas")].map((canvas) => ({
      viewport: new Viewport(
        canvas,
        () => this.redraw(),
        (error) => this.#recover(error),
      ),
      isPrior: canvas.classList.contains("prior"),
      place: Number(canvas.dataset.place),
    }));
  }

  /** The one that is on the screen. */
  get prior() {
    return this.showsPrior ? this.priors.find(({ facts }) => facts.day === control("prior-day").value) : undefined;
  }

  /** The share of the lungs' axial levels that have been on the screen. */
  get seenShare() {
    if (!this.scan) return 0;
    const [[first], [stop]] = this.scan.facts.lungs;
    return this.seen.slice(first, stop).filter(Boolean).length / (stop - first);
  }

  /** @param {Scan | undefined} scan */
  show(scan) {
    Object.assign(this, { scan, priors: [], seen: [], rulers: [] });
    if (scan) {
      const [first, stop] = scan.facts.lungs;
      this.cursor = scan.grid.toPatient(between(first, stop).with(0, stop[0] - 1));
      this.fit();
    }
    this.redraw();
  }

  fit() {
    if (!this.scan) return;
    const center = this.scan.grid.toPatient(between(this.scan.facts.lungs[0], this.scan.facts.lungs[1]));
    this.cameras = IN_PLANE.map(() => ({ center, zoom: 1 }));
  }

  /** Goes to where it was measured. The small planes close in on it. @param {Finding} finding */
  goTo(finding) {
    if (!this.scan) return;
    const { grid } = this.scan;
    const level = grid.toIndex(between(finding.long_axis_ends[0], finding.long_axis_ends[1]))[0];
    this.point(grid.toPatient(grid.toIndex(finding.center_mm).with(0, level)));
    this.cameras.forEach((camera, axis) => {
      const fieldMm = Math.max(CLOSE_UP_MM, 2.5 * finding.long_axis_mm);
      if (axis !== this.axis) camera.zoom = Math.min(...this.#lungsMm(axis)) / fieldMm;
      if (camera.zoom > 1) camera.center = finding.center_mm;
    });
  }

  /** @param {Vector} place @param {Axis} [clickedIn] the plane that stays where it is */
  point(place, clickedIn = this.axis) {
    if (!this.scan) return;
    this.cursor = this.scan.grid.toPatient(this.scan.grid.within(place));
    this.cameras.forEach((camera, axis) => {
      if (axis !== clickedIn && camera.zoom > 1) camera.center = this.cursor;
    });
    this.redraw();
  }

  /** Gives whether it moved. @param {number} slices towards the head, the back or the left @param {Axis} axis */
  scroll(slices, axis = this.axis) {
    if (!this.scan || !slices) return false;
    const index = this.scan.grid.toIndex(this.cursor);
    const level = clamp(Math.round(index[axis]) + slices, 0, this.scan.facts.shape[axis] - 1);
    this.point(this.scan.grid.toPatient(index.with(axis, level)), axis);
    this.#direction = Math.sign(slices);
    this.#scrolledAt = axis === this.axis ? performance.now() : 0;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.redraw(), SETTLE_MS + 10);
    return level !== Math.round(index[axis]);
  }

  /** @param {number} factor @param {Axis} axis @param {Vector} about */
  zoom(factor, axis = this.axis, about = this.cursor) {
    const camera = this.cameras[axis];
    if (!camera) return;
    const zoom = clamp(camera.zoom * factor, 0.5, 20);
    Object.assign(camera, { zoom, center: plus(about, times(minus(camera.center, about), camera.zoom / zoom)) });
  }

  /** @param {Axis} axis the plane of the large panes */
  turnTo(axis) {
    [this.cameras[axis], this.cameras[this.axis]] = [this.cameras[this.axis], this.cameras[axis]];
    this.axis = axis;
  }

  /** A place in a pane, in the current exam. @param {Pane} pane @param {Vector} place */
  inCurrent({ isPrior }, place) {
    let here = isPrior ? this.cursor : place;
    for (let round = 0; isPrior && round < 8; round++) here = plus(here, minus(place, this.#inPrior(here)));
    return here;
  }

  redraw() {
    if (this.#frame) return;
    this.#frame = requestAnimationFrame(() => {
      this.#frame = 0;
      // While the large panes scroll, the small ones wait, and leave them the processor and the network.
      const isScrolling = performance.now() - this.#scrolledAt < SETTLE_MS;
      for (const pane of this.panes)
        if (!(pane.place && isScrolling) && (this.showsPrior || !pane.isPrior)) this.#draw(pane);
    });
  }

  /** @param {Pane} pane */
  #draw(pane) {
    const { viewport, isPrior, place } = pane;
    viewport.draw(this.#view(pane));
    const { view, slice } = viewport;
    if (!view) return;
    if (!slice) {
      const isOutside = distance(view.cursor, view.scan.grid.toPatient(view.scan.grid.within(view.cursor))) > 1;
      if (isOutside)
        write(viewport, "The prior does not reach this place.", [viewport.width / 2, viewport.height / 2], "center");
      return;
    }
    if (this.showsOutlines) this.#markFindings(pane);
    if (this.showsOutlines && (place || isPrior)) markCursor(viewport, view.cursor);
    for (const { scan, ends } of this.rulers) if (scan === view.scan) markRuler(viewport, ends);
    if (this.sketch?.pane === pane) {
      const { places, isRuler } = this.sketch;
      if (isRuler) markRuler(viewport, places);
      else stroke(viewport, [places.map((one) => viewport.toScreen(one))], COLOURS.tool);
    }
    const hu = this.pointer?.pane === pane ? viewport.huAt(viewport.toPatient(this.pointer.spot)) : undefined;
    const notes = [
      !place && `L ${Math.round(this.levels[0])}  W ${Math.round(this.levels[1])}`,
      hu !== undefined && `${hu} HU`,
    ];
    const title = `${isPrior ? "Prior" : "Current"} ${place ? "" : view.scan.day}`.trim();
    markEdges(
      viewport,
      view.scan.facts.is_kept && !place ? `${title}, kept lungs` : title,
      notes.filter(Boolean).join("   "),
    );
    if (place) return;
    viewport.lookAhead(this.#direction);
    if (isPrior) return;
    if (slice.axis === 0 && viewport.showsWholeLungs && this.levels[0] < LUNG_LEVEL_HU) {
      const reach = Math.floor(GLIMPSE_MM / view.scan.grid.spacing[0]);
      for (let at = Math.max(slice.first - reach, 0); at < slice.stop + reach; at++) this.seen[at] = true;
    }
    markBar(viewport, this.findings, this.seen);
    if (!performance.getEntriesByName("first image").length) performance.mark("first image");
  }

  /** @param {Pane} pane */
  #markFindings({ viewport, isPrior }) {
    for (const nodule of (isPrior && this.prior?.facts.findings) || []) {
      const heir = this.findings.find(({ tracking_uid }) => tracking_uid === nodule.tracking_uid);
      markNodule(
        viewport,
        nodule,
        `${heir ? `${heir.mark}: ` : ""}${nodule.mean_diameter_mm.toFixed(1)} mm`,
        COLOURS.prior,
      );
    }
    for (const finding of isPrior ? [] : this.findings) {
      const label = `${finding.mark}: ${finding.mean_diameter_mm.toFixed(1)} mm`;
      markNodule(viewport, finding, label, COLOURS[finding.tier], finding === this.selected && viewport.pxPerMm > 3);
    }
  }

  /** @param {Pane} pane @returns {View | undefined} */
  #view({ isPrior, place }) {
    const { scan, prior, cursor, levels, slabMm } = this;
    if (!scan) return undefined;
    const axis = [this.axis, ...[0, 1, 2].filter((other) => other !== this.axis)][place];
    const { grid } = scan;
    const center = grid.toPatient(grid.toIndex(this.cameras[axis].center).with(axis, grid.toIndex(cursor)[axis]));
    const fieldMm = times(this.#lungsMm(axis), 1 / this.cameras[axis].zoom);
    const view = { scan, axis, cursor, center, fieldMm, levels, slabMm: place ? 0 : slabMm };
    if (!isPrior) return view;
    return prior && { ...view, scan: prior.scan, cursor: this.#inPrior(cursor), center: this.#inPrior(center) };
  }

  /** Near the chosen finding, its own place in the prior outweighs the registration. @param {Vector} place */
  #inPrior(place) {
    const { scan, prior, selected } = this;
    if (!scan || !prior) return place;
    const there = warped(scan.grid, prior.facts, place);
    const known = selected?.history.find(({ day }) => day === prior.facts.day)?.center_mm;
    if (!selected || !known) return there;
    const weight = clamp(2 - distance(this.cursor, selected.center_mm) / Math.max(15, selected.long_axis_mm), 0, 1);
    return plus(there, times(minus(known, warped(scan.grid, prior.facts, selected.center_mm)), weight));
  }

  /** The width and height of the lungs in a plane. @param {Axis} axis */
  #lungsMm(axis) {
    const { facts, grid } = /** @type {Scan} */ (this.scan);
    return IN_PLANE[axis]
      .map((at) => (facts.lungs[1][at] - facts.lungs[0][at]) * grid.spacing[at] + MARGIN_MM)
      .reverse();
  }

  /** The node's cache may have dropped these images to make room. @param {unknown} error */
  async #recover(error) {
    if (!(error instanceof Refused && error.status === 404)) return complain(error);
    if (performance.now() - this.#recoveredAt < 5000) return;
    this.#recoveredAt = performance.now();
    try {
      const [facts] = await Promise.all([ask("/scan"), ask("/priors")]);
      if (facts.name !== this.scan?.facts.name) location.reload();
      this.redraw();
    } catch (again) {
      complain(again);
    }
  }
}
