import { count } from "./output.ts";

const BLOCKS = " ▁▂▃▄▅▆▇█";
const ROWS = 4;

/** Counts over time as columns. Any count above zero shows. */
export function barChart(title: string, values: readonly number[], end: string): string[] {
  const total = values.reduce((sum, value) => sum + value, 0);
  if (total === 0) return [`${title}: none`];
  const peak = Math.max(...values);
  const margin = " ".repeat(count(peak).length);
  const rows = Array.from({ length: ROWS }, (_, row) => {
    const eighths = (value: number): number => Math.ceil((value / peak) * ROWS * 8) - (ROWS - 1 - row) * 8;
    return `${row === 0 ? count(peak) : margin} │${values.map((value) => BLOCKS[Math.max(0, Math.min(8, eighths(value)))]).join("")}`.trimEnd();
  });
  return [
    `${title}: ${count(total)}`,
    ...rows,
    `${margin} └${"─".repeat(values.length)}`,
    `${margin}  now${end.padStart(values.length - 3)}`,
  ];
}
