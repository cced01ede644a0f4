// Where a nodule's mask meets a slice.

import { Grid, IN_PLANE, between } from "./geometry.js";

/** @import { Slice } from "./scan.js" */

/** @type {WeakMap<object, {grid: Grid, bits: string}>} */
const unpacked = new WeakMap();

/**
 * Pairs of (row, column) ends, by marching squares. The mask has a grid of its own, which need not be the scan's.
 * @param {Nodule} nodule @param {Slice} slice
 */
export function outline({ mask }, { scan, axis, level }) {
  const { grid, bits } = unpacked.get(mask) ?? {
    grid: new Grid(mask),
    bits: atob(mask.bits.replaceAll("-", "+").replaceAll("_", "/")),
  };
  unpacked.set(mask, { grid, bits });
  const corners = [0, 1, 2, 3, 4, 5, 6, 7].map((corner) =>
    scan.grid.toIndex(grid.toPatient(mask.shape.map((size, at) => ((corner >> at) & 1) * size - 0.5))),
  );
  const least = [0, 1, 2].map((at) => Math.floor(Math.min(...corners.map((corner) => corner[at]))));
  const most = [0, 1, 2].map((at) => Math.ceil(Math.max(...corners.map((corner) => corner[at]))));
  if (level < least[axis] || level > most[axis]) return [];

  /** @param {number[]} pixel */
  function holds(pixel) {
    const index = grid.toIndex(scan.grid.toPatient(pixel.toSpliced(axis, 0, level))).map(Math.round);
    if (index.some((value, at) => value < 0 || value >= mask.shape[at])) return false;
    const bit = (index[0] * mask.shape[1] + index[1]) * mask.shape[2] + index[2];
    return Boolean(bits.charCodeAt(bit >> 3) & (128 >> (bit & 7)));
  }

  const [[top, left], [bottom, right]] = [least, most].map((ends) => IN_PLANE[axis].map((at) => ends[at]));
  const inside = Array.from({ length: bottom - top + 1 }, (_, row) =>
    Array.from({ length: right - left + 1 }, (_, column) => holds([top + row, left + column])),
  );
  const lines = [];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const square = [
        [row, column],
        [row, column + 1],
        [row + 1, column + 1],
        [row + 1, column],
      ];
      const held = square.map(([y, x]) => inside[y - top][x - left]);
      const ends = square.flatMap((one, at) =>
        held[at] === held[(at + 1) % 4] ? [] : [between(one, square[(at + 1) % 4])],
      );
      while (ends.length) lines.push(ends.splice(0, 2));
    }
  }
  return lines;
}
