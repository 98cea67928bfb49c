import { afterAll, beforeAll } from "vitest";
import { type Lapse, type LapseOptions, startLapse } from "./lapse.ts";

/** One installation for all of a file's tests. The result is filled in before the first of them runs. */
export function lapseForFile(options: LapseOptions | (() => Promise<LapseOptions>) = {}): Lapse {
  const lapse = {} as Lapse;
  beforeAll(async () => {
    Object.assign(lapse, await startLapse(typeof options === "function" ? await options() : options));
  });
  afterAll(() => lapse.stop?.());
  return lapse;
}
