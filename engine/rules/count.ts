export function count(number: number): string {
  return Math.round(number).toLocaleString("en-US");
}

export function sumOf<T>(items: readonly T[], value: (item: T) => number): number {
  return items.reduce((total, item) => total + value(item), 0);
}

/** Adds up the counts that have the same name. */
export function mergeCounts(all: readonly Record<string, number>[]): Record<string, number> {
  const merged: Record<string, number> = {};
  for (const [name, number] of all.flatMap(Object.entries<number>)) merged[name] = (merged[name] ?? 0) + number;
  return merged;
}
