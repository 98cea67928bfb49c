export type RefusalKind =
  "malformed" | "unauthenticated" | "forbidden" | "notFound" | "gone" | "tooLarge" | "invalid" | "unavailable";

/** Lapse declining on purpose. The message is for the caller, and names the cause and the way out. */
export class Refusal extends Error {
  readonly kind: RefusalKind;

  constructor(kind: RefusalKind, message: string) {
    super(message);
    this.kind = kind;
  }
}

/** The one answer for a record that expired, never existed, has lost its key, or is someone else's. */
export function notFound(): Refusal {
  return new Refusal("notFound", "There is no such resource.");
}
