/** A UUID as Postgres prints it, from its 32 hexadecimal digits. */
export function dashed(hex: string): string {
  return hex.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
