import type { Clocks } from "../../client/index.ts";

/** A device's clocks, which run in real time until a test meddles. */
export class DeviceClocks implements Clocks {
  #wall = 0;
  #monotonic = 0;

  wall() {
    return Date.now() + this.#wall;
  }

  monotonic() {
    return performance.now() + this.#monotonic;
  }

  /** Time passes while the device is awake. */
  run(milliseconds: number) {
    this.#wall += milliseconds;
    this.#monotonic += milliseconds;
  }

  /** The wall clock alone moves: it was set, or the device slept. */
  shiftWall(milliseconds: number) {
    this.#wall += milliseconds;
  }
}
