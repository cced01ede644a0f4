// Vectors, grids and orientation. Patient coordinates are DICOM's: x to the left, y to the back, z to the head.

/** @typedef {(a: Vector, b: Vector) => Vector} Operation */
/** @type {Operation} */
export const plus = (a, b) => a.map((value, at) => value + b[at]);
/** @type {Operation} */
export const minus = (a, b) => a.map((value, at) => value - b[at]);
/** @type {Operation} */
const cross = (a, b) => a.map((_, at) => a[(at + 1) % 3] * b[(at + 2) % 3] - a[(at + 2) % 3] * b[(at + 1) % 3]);
/** @type {Operation} */
export const between = (a, b) => times(plus(a, b), 0.5);
/** @param {Vector} a @param {number} factor */
export const times = (a, factor) => a.map((value) => value * factor);
/** @param {Vector} a @param {Vector} b */
export const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
/** @param {Vector} a @param {Vector} b */
export const distance = (a, b) => Math.hypot(...minus(a, b));
/** @param {Vector} a */
const unit = (a) => times(a, 1 / Math.hypot(...a));
/** @param {number} value @param {number} least @param {number} most */
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** For each plane, the array axes of its rows and of its columns. */
export const IN_PLANE = [
  [1, 2],
  [0, 2],
  [0, 1],
];

export class Grid {
  /** @param {Lattice} lattice */
  constructor({ shape, origin, steps }) {
    this.shape = shape;
    this.origin = origin;
    this.steps = steps;
    const normals = steps.map((_, at) => cross(steps[(at + 1) % 3], steps[(at + 2) % 3]));
    this.inverse = normals.map((normal, at) => times(normal, 1 / dot(normal, steps[at])));
    /** Between the slices of each plane, in mm. */
    this.spacing = this.inverse.map((row) => 1 / Math.hypot(...row));
  }

  /** @param {Vector} index */
  toPatient(index) {
    return this.steps.reduce((place, step, at) => plus(place, times(step, index[at])), this.origin);
  }

  /** @param {Vector} place */
  toIndex(place) {
    const offset = minus(place, this.origin);
    return this.inverse.map((row) => dot(row, offset));
  }

  /** The nearest index within the grid, not rounded. @param {Vector} place */
  within(place) {
    return this.toIndex(place).map((value, at) => clamp(value, 0, this.shape[at] - 1));
  }

  /**
   * The screen's directions in the patient. They are at right angles also where a gantry tilt shears the grid.
   * @param {Axis} axis
   */
  screen(axis) {
    const [rows, columns] = IN_PLANE[axis].map((at) => this.steps[at]);
    const down = unit(axis === 0 ? rows : times(rows, -1));
    return { down, right: unit(minus(columns, times(down, dot(columns, down)))) };
  }
}

/** Such as "A", or "AH" for a direction that leans by more than 10 degrees. @param {Vector} direction */
export function letters(direction) {
  return direction
    .map((value, at) => ({ size: Math.abs(value), letter: ["RL", "AP", "FH"][at][Number(value > 0)] }))
    .filter(({ size }) => size > Math.sin(Math.PI / 18))
    .sort((a, b) => b.size - a.size)
    .map(({ letter }) => letter)
    .join("");
}

/**
 * A place in the current exam, as the registration finds it in a prior.
 * @param {Grid} grid of the current exam @param {PriorFacts} prior @param {Vector} place
 */
export function warped(grid, { knots, warp }, place) {
  const index = grid.within(place);
  const knot = index.map((value, at) => (value / (grid.shape[at] - 1)) * (knots[at] - 1));
  const low = knot.map((value, at) => Math.min(Math.floor(value), knots[at] - 2));
  let there = minus(place, grid.toPatient(index));
  for (let corner = 0; corner < 8; corner++) {
    const [z, y, x] = low.map((value, at) => value + ((corner >> at) & 1));
    const weight = minus([z, y, x], knot).reduce((product, off) => product * (1 - Math.abs(off)), 1);
    const first = 3 * ((z * knots[1] + y) * knots[2] + x);
    there = plus(there, times(warp.slice(first, first + 3), weight));
  }
  return there;
}
