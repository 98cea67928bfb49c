import { dice } from "../support/dice.ts";

// Messages in each hour of 27 May 2004 (UTC), the busiest day of CollegeMsg, from the Stanford Network Analysis
// Project. The data is described in JASIST 60(5), 2009, 911-932.
const HOURLY = [99, 113, 94, 157, 133, 164, 218, 460, 304, 144, 40, 3, 3, 7, 3, 5, 18, 51, 115, 80, 97, 140, 98, 132];

export const DAY_SECONDS = 86_400;
const MEAN_RATE = 58_000;

/** Deletes due in each second. A storm adds one to two times the busiest hour's rate, for one to five minutes. */
export function dayOfDeletes(seed: number, storms: number): number[] {
  const random = dice(seed, "day").share;
  const scale = (MEAN_RATE * HOURLY.length) / HOURLY.reduce((sum, count) => sum + count);
  const due = Array.from({ length: DAY_SECONDS }, (_, second) => {
    const hour = second / 3600 + 23.5;
    const [before, after] = [HOURLY[Math.floor(hour) % 24], HOURLY[Math.ceil(hour) % 24]];
    return scale * (before + (after - before) * (hour % 1)) * (0.9 + 0.2 * random());
  });
  for (let storm = 0; storm < storms; storm++) {
    const start = Math.floor(600 + random() * (DAY_SECONDS - 1800));
    const end = start + 60 + random() * 240;
    const rate = scale * Math.max(...HOURLY) * (1 + random());
    for (let second = start; second < end; second++) due[second] += rate;
  }
  return due.map(Math.round);
}
