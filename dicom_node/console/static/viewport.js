// One canvas, which shows one plane of one scan. What is drawn or clicked on it is of the slice that it shows.

import { IN_PLANE, clamp, dot, minus, plus, times } from "./geometry.js";

/** @import { Cut, Scan, Slice } from "./scan.js" */
/**
 * @typedef {object} View
 * @property {Scan} scan
 * @property {Axis} axis
 * @property {Vector} cursor the place that the slice goes through
 * @property {Vector} center the place in the middle of the canvas
 * @property {number[]} fieldMm the width and height that must fit
 * @property {number[]} levels the window's centre and width, in HU
 * @property {number} slabMm
 */

const LOWEST_HU = -1024;
const HU_COUNT = 4096;

export class Viewport {
  /** @type {Slice | undefined} */
  slice;
  /** @type {View | undefined} */
  view;
  #isLoading = false;
  #picture = new OffscreenCanvas(1, 1);
  /** @type {{hu?: Int16Array, levels?: number[], pixels?: ImageData}} */
  #pictured = {};

  /** @param {HTMLCanvasElement} canvas @param {() => void} onLoad @param {(error: unknown) => void} onError */
  constructor(canvas, onLoad, onError) {
    this.canvas = canvas;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    this.onLoad = onLoad;
    this.onError = onError;
    this.width = this.height = this.pxPerMm = 1;
    this.right = this.down = [0, 0, 0];
    new ResizeObserver(([{ contentRect }]) => {
      ({ width: this.width, height: this.height } = contentRect);
      [canvas.width, canvas.height] = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
      onLoad();
    }).observe(canvas);
  }

  /** Until the wanted slice is here, it goes on showing the last. @param {View | undefined} view */
  draw(view) {
    const { context } = this;
    this.view = view;
    if (this.slice?.scan !== view?.scan || this.slice?.axis !== view?.axis) this.slice = undefined;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = "black";
    context.fillRect(0, 0, this.width, this.height);
    if (!view) return;
    this.#choose(view);
    ({ right: this.right, down: this.down } = view.scan.grid.screen(view.axis));
    this.pxPerMm = Math.min(this.width / view.fieldMm[0], this.height / view.fieldMm[1]);
    if (!this.slice) return;
    const [corner, below, beside] = [
      [-0.5, -0.5],
      [0.5, -0.5],
      [-0.5, 0.5],
    ].map((at) => this.toScreen(this.atPixel(at)));
    const [across, down] = [minus(beside, corner), minus(below, corner)];
    context.save();
    context.transform(across[0], across[1], down[0], down[1], corner[0], corner[1]);
    context.drawImage(this.#windowed(this.slice, view.levels), 0, 0);
    context.restore();
  }

  /** Whether neither zoom nor pan has put a part of them beyond the canvas. */
  get showsWholeLungs() {
    const { scan, axis } = /** @type {Slice} */ (this.slice);
    return scan.facts.lungs.every((corner) => {
      const [x, y] = this.toScreen(this.atPixel(IN_PLANE[axis].map((at) => corner[at])));
      return x >= 0 && x <= this.width && y >= 0 && y <= this.height;
    });
  }

  /** Fetches the slices that come next. @param {number} direction */
  lookAhead(direction) {
    const { scan, axis, cursor, slabMm } = /** @type {View} */ (this.view);
    scan.lookAhead(axis, Math.round(scan.grid.toIndex(cursor)[axis]), direction, slabMm);
  }

  /** @param {Vector} place */
  toScreen(place) {
    const offset = times(minus(place, this.view?.center ?? place), this.pxPerMm);
    return [this.width / 2 + dot(offset, this.right), this.height / 2 + dot(offset, this.down)];
  }

  /** On the slice that is shown. @param {number[]} spot */
  toPatient(spot) {
    const origin = this.atPixel([0, 0]);
    return plus(origin, this.moved(minus(spot, this.toScreen(origin))));
  }

  /** A move on the screen, in the patient. @param {number[]} move */
  moved([x, y]) {
    return times(plus(times(this.right, x), times(this.down, y)), 1 / this.pxPerMm);
  }

  /** The place of a row and column of the slice that is shown. @param {number[]} pixel */
  atPixel(pixel) {
    const { scan, axis, level } = /** @type {Slice} */ (this.slice);
    return scan.grid.toPatient(pixel.toSpliced(axis, 0, level));
  }

  /** @param {Vector} place */
  huAt(place) {
    const { scan, axis, hu, rows, columns } = /** @type {Slice} */ (this.slice);
    const [row, column] = IN_PLANE[axis].map((at) => Math.round(scan.grid.toIndex(place)[at]));
    return row >= 0 && row < rows && column >= 0 && column < columns ? hu[row * columns + column] : undefined;
  }

  /** @param {View} view */
  #choose({ scan, axis, cursor, slabMm }) {
    const level = Math.round(scan.grid.toIndex(cursor)[axis]);
    if (level < 0 || level >= scan.facts.shape[axis]) {
      this.slice = undefined;
      return;
    }
    const cut = scan.cut(axis, level, slabMm);
    const ready = scan.atHand(cut);
    if (ready) this.slice = ready;
    else if (!this.#isLoading) this.#load(scan, cut);
  }

  /** @param {Scan} scan @param {Cut} cut */
  async #load(scan, cut) {
    this.#isLoading = true;
    try {
      const shown = this.slice?.hu;
      const slice = await scan.load(cut);
      if (shown === this.slice?.hu) this.slice = slice;
      this.onLoad();
    } catch (error) {
      this.onError(error);
    } finally {
      this.#isLoading = false;
    }
  }

  /** @param {Slice} slice @param {number[]} levels */
  #windowed({ hu, rows, columns }, levels) {
    if (this.#pictured.hu === hu && this.#pictured.levels === levels) return this.#picture;
    let { pixels } = this.#pictured;
    if (pixels?.width !== columns || pixels.height !== rows) {
      pixels = new ImageData(columns, rows);
      this.#picture = new OffscreenCanvas(columns, rows);
    }
    const greys = new Uint32Array(HU_COUNT);
    for (let at = 0; at < HU_COUNT; at++) {
      greys[at] = 0xff000000 + 0x010101 * Math.round(255 * clamp((at + LOWEST_HU - levels[0]) / levels[1] + 0.5, 0, 1));
    }
    const colours = new Uint32Array(pixels.data.buffer);
    for (let at = 0; at < hu.length; at++) colours[at] = greys[hu[at] - LOWEST_HU];
    this.#picture.getContext("2d")?.putImageData(pixels, 0, 0);
    this.#pictured = { hu, levels, pixels };
    return this.#picture;
  }
}
