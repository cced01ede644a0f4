// One CT volume, of which slices are fetched as they are needed.

import { Grid, IN_PLANE } from "./geometry.js";
import { request } from "./server.js";

const MOST_BYTES = 200e6;

/** @typedef {{axis: Axis, level: number, first: number, stop: number}} Cut slices first to stop, around a level */
/** @typedef {Cut & {scan: Scan, hu: Int16Array, rows: number, columns: number}} Slice */

export class Scan {
  /** @type {Map<string, {coming: Promise<Int16Array>, hu?: Int16Array}>} */
  #held = new Map();
  #bytes = 0;

  /** @param {ScanFacts} facts @param {string} day */
  constructor(facts, day) {
    this.facts = facts;
    this.day = day;
    this.grid = new Grid(facts);
  }

  /** @param {Axis} axis @param {number} level @param {number} slabMm @returns {Cut} */
  cut(axis, level, slabMm) {
    const count = Math.max(1, Math.round(slabMm / this.grid.spacing[axis]));
    const first = level - Math.floor(count / 2);
    return { axis, level, first: Math.max(first, 0), stop: Math.min(first + count, this.facts.shape[axis]) };
  }

  /** If it is here already. @param {Cut} cut */
  atHand(cut) {
    const hu = this.#held.get(this.#path(cut))?.hu;
    return hu && this.#slice(cut, hu);
  }

  /** @param {Cut} cut */
  async load(cut) {
    const path = this.#path(cut);
    const entry = this.#held.get(path) ?? { coming: this.#fetch(path) };
    this.#held.set(path, entry);
    entry.hu = await entry.coming;
    return this.#slice(cut, entry.hu);
  }

  /** @param {string} path */
  async #fetch(path) {
    try {
      const hu = new Int16Array(await (await request(path)).arrayBuffer());
      this.#bytes += hu.byteLength;
      for (const [oldest, entry] of this.#held) {
        if (this.#bytes <= MOST_BYTES) break;
        if (entry.hu && this.#held.delete(oldest)) this.#bytes -= entry.hu.byteLength;
      }
      return hu;
    } catch (error) {
      this.#held.delete(path);
      throw error;
    }
  }

  /** @param {Cut} cut */
  #path({ axis, first, stop }) {
    return `slices/${this.facts.name}/${axis}/${first}-${stop}`;
  }

  /** @param {Cut} cut @param {Int16Array} hu @returns {Slice} */
  #slice(cut, hu) {
    const [rows, columns] = IN_PLANE[cut.axis].map((at) => this.facts.shape[at]);
    return { ...cut, scan: this, hu, rows, columns };
  }
}
