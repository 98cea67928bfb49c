/** The device's two clocks, in milliseconds. */
export interface Clocks {
  /** Runs during sleep, but its user can set it. */
  wall(): number;
  /** Cannot be set, but may stop during sleep. */
  monotonic(): number;
}

export const SYSTEM_CLOCKS: Clocks = { wall: () => Date.now(), monotonic: () => performance.now() };

/** The clocks may part by this much before it counts as a jump. */
export const CLOCK_TOLERANCE = 1000;

/** The server's time between contacts. It advances with whichever of the device's clocks has run further. */
export class ServerClock {
  readonly #clocks: Clocks;
  /** The server's time less the monotonic clock. */
  #offset: number;
  /** The furthest that the wall clock has been ahead of the monotonic one. */
  #lead: number;
  #newestHeard = 0;
  #trusted = false;
  #jumped = false;

  /** Until the server is heard, `skew` (its time less the wall clock) gives a guess to purge by, never to show by. */
  constructor(clocks: Clocks, skew = 0) {
    this.#clocks = clocks;
    this.#lead = clocks.wall() - clocks.monotonic();
    this.#offset = this.#lead + skew;
  }

  now(): number {
    const before = this.#clocks.monotonic();
    const wall = this.#clocks.wall();
    const after = this.#clocks.monotonic();
    // Reading on both sides keeps a pause between the readings from looking like a jump.
    const gained = wall - after - this.#lead;
    const setBack = wall - before - this.#lead < -CLOCK_TOLERANCE;
    if (setBack) {
      // It could now hide a sleep of any length.
      this.#trusted = false;
      this.#lead = wall - after;
    } else if (gained > 0) {
      this.#lead += gained;
      this.#offset += gained;
    }
    this.#jumped ||= setBack || gained > CLOCK_TOLERANCE;
    return after + this.#offset;
  }

  get skew(): number {
    return this.now() - this.#clocks.wall();
  }

  /** False until the server is heard, and again from when the wall clock is set back. */
  get trusted(): boolean {
    this.now();
    return this.#trusted;
  }

  /** Whether the device has slept or its clock was set, since this was last asked. */
  takeJump(): boolean {
    const jumped = this.#jumped;
    this.#jumped = false;
    return jumped;
  }

  /** Call as a request leaves, and the result with the time in its answer. That gives false for a replayed answer. */
  measure(): (serverTime: number) => boolean {
    const askedAt = this.now();
    const newestThen = this.#newestHeard;
    return (serverTime) => {
      if (serverTime <= newestThen) return false;
      // The answer was written at some point of the round trip. Assuming its start errs towards hiding early.
      const now = this.now();
      const latest = serverTime + (now - askedAt);
      if (!this.#trusted || now > latest || now < serverTime) this.#offset += latest - now;
      this.#trusted = true;
      this.#newestHeard = Math.max(this.#newestHeard, serverTime);
      return true;
    };
  }

  /** A pushed frame may have waited for any time, so it can only move the clock forward. */
  hear(serverTime: number): void {
    const behind = serverTime - this.now();
    if (behind > 0) this.#offset += behind;
  }
}
