export function count(number: number): string {
  return Math.round(number).toLocaleString("en-US");
}
