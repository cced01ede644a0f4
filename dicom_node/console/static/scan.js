// One CT volume, of which slices are fetched as they are needed.

import { Grid, IN_PLANE, clamp } from "./geometry.js";
import { request } from "./server.js";

const MOST_BYTES = 200e6;
const [BATCH_VOXELS, MOST_IN_BATCH, BATCHES_AHEAD] = [6 * 512 * 512, 6, 2];
const MOST_AWAITED = 2; // requests, so that on a slow line the wanted slice waits behind few others

/** @typedef {{axis: Axis, level: number, first: number, stop: number}} Cut slices first to stop, around a level */
/** @typedef {Cut & {scan: Scan, hu: Int16Array, rows: number, columns: number}} Slice */
/** @typedef {{coming: Promise<Int16Array>, hu?: Int16Array}} Held */

export class Scan {
  /** @type {Map<string, Held>} */
  #held = new Map();
  #bytes = 0;
  #awaited = 0;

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
    const hu = this.#held.get(keyOf(cut))?.hu;
    return hu && this.#slice(cut, hu);
  }

  /** @param {Cut} cut */
  async load(cut) {
    return this.#slice(cut, await (this.#held.get(keyOf(cut)) ?? this.#ask([cut])[0]).coming);
  }

  /**
   * Fetches what comes after a level. A request costs more than its bytes, so each takes several slices.
   * @param {Axis} axis @param {number} level @param {number} direction @param {number} slabMm
   */
  lookAhead(axis, level, direction, slabMm) {
    const [rows, columns] = IN_PLANE[axis].map((at) => this.facts.shape[at]);
    const batch = clamp(Math.floor(BATCH_VOXELS / (rows * columns)), 1, MOST_IN_BATCH);
    const next = Array.from({ length: (BATCHES_AHEAD + 1) * batch }, (_, at) => level + (at + 1) * direction)
      .filter((one) => one >= 0 && one < this.facts.shape[axis])
      .map((one) => this.cut(axis, one, slabMm));
    const missing = next.filter((cut) => !this.#held.has(keyOf(cut)));
    const isDue = missing.length && next.indexOf(missing[0]) < BATCHES_AHEAD * batch;
    if (isDue && this.#awaited < MOST_AWAITED) this.#ask(missing.slice(0, batch));
  }

  /** @param {Cut[]} cuts of one axis */
  #ask(cuts) {
    const all = this.#fetch(cuts);
    return cuts.map((cut, at) => {
      /** @type {Held} */
      const entry = { coming: all.then((slices) => (entry.hu = slices[at])) };
      entry.coming.catch(() => this.#held.delete(keyOf(cut))); // it is asked for again if it is needed
      this.#held.set(keyOf(cut), entry);
      return entry;
    });
  }

  /** @param {Cut[]} cuts */
  async #fetch(cuts) {
    this.#awaited++;
    try {
      const path = `slices/${this.facts.name}/${cuts[0].axis}/${cuts.map(({ first, stop }) => `${first}-${stop}`)}`;
      const hu = new Int16Array(await (await request(path)).arrayBuffer());
      this.#bytes += hu.byteLength;
      for (const [oldest, entry] of this.#held) {
        if (this.#bytes <= MOST_BYTES) break;
        if (entry.hu && this.#held.delete(oldest)) this.#bytes -= entry.hu.byteLength;
      }
      const size = hu.length / cuts.length;
      return cuts.map((_, at) => hu.subarray(at * size, (at + 1) * size));
    } finally {
      this.#awaited--;
    }
  }

  /** @param {Cut} cut @param {Int16Array} hu @returns {Slice} */
  #slice(cut, hu) {
    const [rows, columns] = IN_PLANE[cut.axis].map((at) => this.facts.shape[at]);
    return { ...cut, scan: this, hu, rows, columns };
  }
}

/** @param {Cut} cut */
const keyOf = ({ axis, first, stop }) => `${axis} ${first} ${stop}`;
