// The mouse on the images.

import { byId, complain, say } from "./dom.js";
import { between, clamp, distance, minus } from "./geometry.js";
import { BAR_PX } from "./overlay.js";

/** @import { Pane, Viewer } from "./viewer.js" */
/** @typedef {(change: object) => Promise<unknown>} Change */

/** @type {Record<string, string>} */
const HINTS = {
  look: "",
  ruler: "Drag to measure. Esc clears the rulers.",
  add: "Click the nodule, or drag across it from edge to edge.",
  draw: "Draw a loop on an axial slice, to add it to the outline.",
  erase: "Draw a loop on an axial slice, to take it out of the outline.",
  long_axis: "Drag along the long axis, in any plane.",
  short_axis: "Drag along the short axis.",
  solid_core_mm: "Drag across the solid part.",
  pair: "Click the same nodule in the prior, or drag across it.",
};
const LOOPS = ["draw", "erase"];
const CLICK_PX = 4;
const PX_A_SLICE = 4;
const WHEEL_NOTCH = 40; // a touchpad sends many smaller steps
const MOST_CORNERS = 300;

export class Tools {
  name = "look";
  #wheel = 0;

  /** @param {Viewer} viewer @param {Change} change @param {(finding: Finding) => void} select */
  constructor(viewer, change, select) {
    this.viewer = viewer;
    this.change = change;
    this.select = select;
    for (const pane of viewer.panes) {
      const { canvas } = pane.viewport;
      canvas.addEventListener("pointerdown", (event) => this.#press(pane, event));
      canvas.addEventListener("wheel", (event) => this.#turnWheel(pane, event), { passive: false });
      canvas.addEventListener("contextmenu", (event) => event.preventDefault());
      for (const type of /** @type {const} */ (["pointermove", "pointerleave"])) {
        canvas.addEventListener(type, (event) => {
          viewer.pointer = type === "pointermove" ? { pane, spot: spotOf(event) } : undefined;
          viewer.redraw();
        });
      }
    }
  }

  /** @param {string} name */
  choose(name) {
    if (!["look", "ruler", "add"].includes(name) && !this.viewer.selected) return say("Choose a finding first.", "bad");
    this.name = byId("images").dataset.tool = name;
    for (const button of document.querySelectorAll("button[data-tool]")) {
      button.ariaPressed = String(button.getAttribute("data-tool") === name);
    }
    say(HINTS[name]);
  }

  /** @param {Pane} pane @param {WheelEvent} event */
  #turnWheel(pane, event) {
    const { slice } = pane.viewport;
    event.preventDefault();
    if (event.ctrlKey && slice) {
      const about = this.viewer.inCurrent(pane, pane.viewport.toPatient(spotOf(event)));
      this.viewer.zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 120), slice.axis, about);
      return this.viewer.redraw();
    }
    this.#wheel += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_NOTCH : event.deltaY;
    if (Math.abs(this.#wheel) < WHEEL_NOTCH) return;
    this.viewer.scroll(-Math.sign(this.#wheel), pane.viewport.view?.axis);
    this.#wheel = 0;
  }

  /** @param {Pane} pane @param {PointerEvent} press */
  #press(pane, press) {
    const { viewer } = this;
    const { canvas, slice } = pane.viewport;
    if (!slice) return;
    const drag = this.#drag(pane, press, slice.axis);
    const pressed = new AbortController();
    const options = { signal: pressed.signal };
    const start = spotOf(press);
    let last = start;
    let isClick = true;
    canvas.setPointerCapture(press.pointerId);
    /** @param {PointerEvent} event */
    const move = (event) => {
      const spot = spotOf(event);
      isClick &&= distance(start, spot) < CLICK_PX;
      if (isClick || !pane.viewport.slice) return;
      drag.move(spot, minus(spot, last));
      last = spot;
    };
    /** @param {PointerEvent} event */
    const end = (event) => {
      pressed.abort();
      if (event.type === "pointerup") drag.end?.(isClick);
      viewer.sketch = undefined;
      viewer.redraw();
    };
    canvas.addEventListener("pointermove", move, options);
    canvas.addEventListener("pointerup", end, options);
    canvas.addEventListener("pointercancel", end, options);
  }

  /**
   * @param {Pane} pane @param {PointerEvent} press @param {Axis} axis
   * @returns {{move: (spot: number[], step: number[]) => void, end?: (isClick: boolean) => void}}
   */
  #drag(pane, press, axis) {
    const { viewer } = this;
    const { viewport } = pane;
    const start = viewport.toPatient(spotOf(press));
    if (press.button === 2) {
      return {
        move: (_, [x, y]) => (viewer.levels = [viewer.levels[0] + 2 * y, Math.max(viewer.levels[1] + 4 * x, 20)]),
      };
    }
    if (press.button === 1 || press.shiftKey) {
      const camera = viewer.cameras[axis];
      return { move: (_, step) => (camera.center = minus(camera.center, viewport.moved(step))) };
    }
    if (!pane.place && !pane.isPrior && press.offsetX > viewport.width - BAR_PX && viewer.scan) {
      const { grid } = viewer.scan;
      /** @param {number[]} spot */
      const move = ([, y]) =>
        viewer.scroll(Math.round((1 - y / viewport.height) * grid.shape[axis] - grid.toIndex(viewer.cursor)[axis]));
      return { move, end: (isClick) => isClick && move(spotOf(press)) };
    }
    if (this.name === "look") {
      let px = 0;
      return {
        move(_, [, y]) {
          const slices = Math.trunc((px += y) / PX_A_SLICE);
          px -= slices * PX_A_SLICE;
          viewer.scroll(-slices, axis);
        },
        end: (isClick) => isClick && this.#click(viewer.inCurrent(pane, start), axis),
      };
    }
    const sketch = (viewer.sketch = { pane, places: [start], isRuler: !LOOPS.includes(this.name) });
    if (sketch.isRuler) sketch.places.push(start);
    return {
      move: (spot) => sketch.places.splice(sketch.isRuler ? 1 : Infinity, 1, viewport.toPatient(spot)),
      end: (isClick) => this.#finish(pane, sketch.places, isClick).catch(complain),
    };
  }

  /** @param {Vector} place @param {Axis} axis */
  #click(place, axis) {
    const hit = this.viewer.findings.find((one) => distance(one.center_mm, place) < one.long_axis_mm / 2 + 2);
    if (hit) this.select(hit);
    this.viewer.point(place, axis);
  }

  /** @param {Pane} pane @param {Vector[]} places @param {boolean} isClick */
  async #finish({ viewport: { slice }, isPrior }, places, isClick) {
    const { name, viewer } = this;
    const key = viewer.selected?.key;
    if (!slice) return;
    if (name === "ruler") return isClick || viewer.rulers.push({ scan: slice.scan, ends: places });
    if (isPrior !== (name === "pair")) throw new Error(`Do that in the ${isPrior ? "current exam" : "prior"}.`);
    if (slice.stop - slice.first > 1) throw new Error("A MIP slab hides the depth of things. Switch it off first.");
    const rounded = places.map((place) => place.map((mm) => +mm.toFixed(2)));
    if (name === "add" || name === "pair") {
      const where = {
        at: between(rounded[0], rounded[1]),
        diameter_mm: isClick ? null : clamp(distance(places[0], places[1]), 1, 120),
      };
      if (
        await this.change(name === "add" ? { do: name, ...where } : { do: name, key, day: slice.scan.day, ...where })
      ) {
        this.choose("look");
      }
    } else if (isClick || (LOOPS.includes(name) && places.length < 3)) {
      say(HINTS[name]);
    } else if (LOOPS.includes(name)) {
      const loop = rounded.filter((_, at) => at % Math.ceil(rounded.length / MOST_CORNERS) === 0);
      await this.change({ do: "redraw", key, loop, erase: name === "erase" });
    } else if (await this.change({ do: "measure", key, what: name, size: rounded })) {
      this.choose(name === "long_axis" ? "short_axis" : "look");
    }
  }
}

/** @param {MouseEvent} event */
const spotOf = (event) => [event.offsetX, event.offsetY];
