import type { LocalStore } from "./localStore.ts";

const TABLES = ["messages", "progress"];
const LOCK_WAIT = 2000;

/** Rejects while another tab has the same store open: it could write back what this one has purged. */
export async function indexedDbStore(name: string): Promise<LocalStore> {
  if (!globalThis.indexedDB) throw new Error("There is no IndexedDB here. Outside a browser, use memoryStore().");
  const unlock = await lock(name);
  const opening = indexedDB.open(name, 1);
  opening.onupgradeneeded = () => {
    for (const table of TABLES) opening.result.createObjectStore(table);
  };
  const database = await resultOf(opening).catch((error) => {
    unlock();
    throw error;
  });

  return {
    async load(): ReturnType<LocalStore["load"]> {
      const transaction = database.transaction(TABLES);
      const [messages, progress] = await Promise.all([
        resultOf(transaction.objectStore("messages").getAll()),
        resultOf(transaction.objectStore("progress").get("progress")),
      ]);
      return { messages, progress };
    },

    write: ({ remove, put, progress }) =>
      new Promise((resolve, reject) => {
        // A purge is acknowledged after this, so it must survive a power cut.
        const transaction = database.transaction(TABLES, "readwrite", { durability: "strict" });
        transaction.oncomplete = () => resolve();
        transaction.onabort = () => reject(transaction.error);
        const messages = transaction.objectStore("messages");
        for (const messageId of remove) messages.delete(messageId);
        for (const message of put) messages.put(message, message.messageId);
        transaction.objectStore("progress").put(progress, "progress");
      }),

    async close(): Promise<void> {
      database.close();
      unlock();
    },
  };
}

function lock(name: string): Promise<() => void> {
  return new Promise((resolve, reject) => {
    navigator.locks
      .request(`lapse:${name}`, { signal: AbortSignal.timeout(LOCK_WAIT) }, () => new Promise<void>(resolve))
      .catch((cause) => {
        reject(new Error(`The store "${name}" is open in another tab. Use memoryStore() in this one.`, { cause }));
      });
  });
}

function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
