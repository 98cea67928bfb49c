/** Runs tasks one after another. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve();

  take<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#last.then(task);
    this.#last = result.catch(() => {});
    return result;
  }
}

/** Each call is answered by a run that starts after it. Runs never overlap, and calls that wait share the next one. */
export function coalesced<T>(task: () => Promise<T>): () => Promise<T> {
  const turns = new Turns();
  let next: Promise<T> | undefined;
  return () => {
    next ??= turns.take(() => {
      next = undefined;
      return task();
    });
    return next;
  };
}
