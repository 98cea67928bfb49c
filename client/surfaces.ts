const SURFACE_TIMEOUT = 5000;

/** A place where the app keeps something of a message: a search index, notifications, a media cache, a preview. */
export interface Surface {
  /** Resolves once nothing of these messages is left. It gets ids that it never had, and the same id again. */
  purge(messageIds: readonly string[]): unknown;
  /** For a surface that outlives the app: the messages that it has. Those that the device lacks are purged. */
  list?(): Iterable<string> | Promise<Iterable<string>>;
}

/** A surface that hangs counts as failed, so that it holds up no later purge of the others. */
export async function askSurface<T>(call: () => T): Promise<Awaited<T>> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const late = new Promise<never>((_, reject) => {
    const error = new Error(`A surface did not answer within ${SURFACE_TIMEOUT} ms. It will be asked again.`);
    timer = setTimeout(() => reject(error), SURFACE_TIMEOUT);
  });
  try {
    return await Promise.race([call(), late]);
  } finally {
    clearTimeout(timer);
  }
}
