// Failures in which a database gave no answer, and so did no work either.

export class Unreachable extends Error {}

export class LostConnection extends Error {
  constructor() {
    super("The connection was lost: the server is not working on the statement that it waits for.");
  }
}

/** Whether no answer came from the server, whose own time limit is shorter. pg gives its time-out no code. */
export function isHung(error: unknown): boolean {
  return error instanceof LostConnection || (error instanceof Error && error.message === "Query read timeout");
}

export function isOutage(error: unknown): boolean {
  return error instanceof Unreachable || isHung(error);
}
