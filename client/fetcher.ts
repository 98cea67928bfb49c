import type { LapseApi } from "./api.ts";
import { type Cipher, readContent } from "./content.ts";
import { ifGone, isRefusal, LapseError, persistently } from "./http.ts";
import { crossOff, deadlineOf, type LocalCopy } from "./localCopy.ts";
import type { LocalMessage } from "./localStore.ts";
import { coalesced, Turns } from "./turns.ts";
import type { Message } from "./wire.ts";

const FETCHES_AT_ONCE = 6;
const PAGE_SIZE = 200;
/** An open that hangs must leave time for another within the usual grace. */
const OPEN_TIMEOUT = 10_000;

/** As when its store is down. With no answer, a refused token or a rate limit, the others would fail too. */
function concernsOneMessage(error: unknown): boolean {
  return error instanceof LapseError && error.status !== 401 && error.status !== 429;
}

export interface FetcherOptions {
  account: string;
  cipher: Cipher;
  lookSeconds: number;
  /** Called whenever answers have been taken in. */
  changed(): void;
}

/** Brings messages from the server. Requests take turns, so that an older answer never replaces a newer one. */
export class Fetcher {
  readonly #api: LapseApi;
  readonly #copy: LocalCopy;
  readonly #options: FetcherOptions;
  readonly #turns = new Turns();
  /** Opens whose answer never came. Using the key again costs no replay. */
  readonly #openKeys = new Map<string, string>();
  readonly opening = new Map<string, Promise<void>>();
  stopped = false;

  constructor(api: LapseApi, copy: LocalCopy, options: FetcherOptions) {
    this.#api = api;
    this.#copy = copy;
    this.#options = options;
  }

  /** Fetches all that is wanted. One message that keeps failing holds up no other. */
  readonly fetchWanted = coalesced(async (): Promise<void> => {
    if (this.#copy.rebuild !== undefined) await this.#rebuild();
    const queue = [...this.#copy.wanted.keys()];
    const failures: unknown[] = [];
    while (queue.length > 0 && failures.every(concernsOneMessage)) {
      const some = queue.splice(0, FETCHES_AT_ONCE);
      const outcomes = await this.#turn(() => Promise.allSettled(some.map((messageId) => this.#fetch(messageId))));
      for (const outcome of outcomes) if (outcome.status === "rejected") failures.push(outcome.reason);
    }
    if (failures.length > 0) throw failures[0];
  });

  open(messageId: string): Promise<void> {
    const opening = this.opening.get(messageId) ?? this.#open(messageId).finally(() => this.opening.delete(messageId));
    this.opening.set(messageId, opening);
    return opening;
  }

  async #open(messageId: string): Promise<void> {
    const key = this.#openKeys.get(messageId) ?? crypto.randomUUID();
    this.#openKeys.set(messageId, key);
    // The first attempt may have ended the message, and only a retry within the grace can still get it.
    const grace = (this.#copy.messages.get(messageId)?.fetchGraceSeconds ?? 0) * 1000;
    const attempt = async (): Promise<void> => this.#takeOpened(await this.#api.open(messageId, key, OPEN_TIMEOUT));
    try {
      await persistently(
        () => this.#turn(attempt),
        (error) => this.stopped || isRefusal(error),
        grace,
      );
      this.#openKeys.delete(messageId);
    } catch (error) {
      if (isRefusal(error)) this.#openKeys.delete(messageId);
      throw error;
    }
  }

  async #takeOpened(answer: Message): Promise<void> {
    const message = await this.#read(answer);
    const openedAt = answer.views.find(({ account }) => account === this.#options.account)?.openedAt;
    const endedByOpen = openedAt != null && deadlineOf(answer) <= Date.parse(openedAt);
    // Kept content could be read again without asking, which would defeat a limit on replays.
    if (!answer.requiresOpen || (answer.replayLimit === null && !endedByOpen)) return this.#copy.keep(message);
    this.#copy.startLook(message, this.#options.lookSeconds * 1000, endedByOpen ? Infinity : deadlineOf(answer));
    this.#copy.keep({ ...message, content: undefined, unreadable: false });
  }

  async #fetch(messageId: string): Promise<void> {
    const stamp = this.#copy.wanted.get(messageId);
    if (stamp === undefined) return;
    const answer = await this.#api.message(messageId).catch(ifGone);
    if (answer) this.#copy.keep(await this.#read(answer));
    else this.#copy.drop(messageId);
    if (answer && this.#isUndelivered(answer)) await this.#api.delivered(messageId).catch(ifGone);
    crossOff(this.#copy.wanted, [[messageId, stamp]]);
  }

  async #rebuild(): Promise<void> {
    const stamp = this.#copy.rebuild;
    const answered = [...this.#copy.wanted];
    const missing = new Set(this.#copy.messages.keys());
    let cursor: string | undefined;
    do {
      const page = await this.#turn(() => this.#api.conversations({ cursor, limit: PAGE_SIZE }));
      for (const { conversationId } of page.conversations) await this.#readHistory(conversationId, missing);
      cursor = page.nextCursor ?? undefined;
    } while (cursor !== undefined);
    for (const messageId of missing) this.#copy.drop(messageId);
    crossOff(this.#copy.wanted, answered);
    if (this.#copy.rebuild === stamp) this.#copy.rebuild = undefined;
    this.#options.changed();
  }

  async #readHistory(conversationId: string, missing: Set<string>): Promise<void> {
    let cursor: string | undefined;
    do {
      cursor = await this.#turn(async () => {
        const page = await this.#api.history(conversationId, { cursor, limit: PAGE_SIZE }).catch(ifGone);
        for (const answer of page?.messages.toReversed() ?? []) {
          missing.delete(answer.messageId);
          this.#copy.keep(await this.#read(answer));
          if (this.#isUndelivered(answer)) this.#copy.want(answer.messageId);
        }
        return page?.nextCursor ?? undefined;
      });
    } while (cursor !== undefined);
  }

  /** Content that the device has is not decrypted again, since a ratcheting cipher could not. */
  async #read({ ciphertext, ...message }: Message): Promise<LocalMessage> {
    const { messageId, conversationId, sender } = message;
    const content = this.#copy.messages.get(messageId)?.content;
    if (content || ciphertext === undefined) return { ...message, content };
    return readContent(ciphertext, this.#options.cipher, { conversationId, sender }).then(
      (content) => ({ ...message, content }),
      () => ({ ...message, unreadable: true }),
    );
  }

  #isUndelivered({ views }: Message): boolean {
    return views.some(({ account, deliveredAt }) => account === this.#options.account && deliveredAt === null);
  }

  #turn<T>(task: () => Promise<T>): Promise<T> {
    return this.#turns.take(async () => {
      if (this.stopped) throw new Error("This device is closed. Open it again with openDevice().");
      return task().finally(this.#options.changed);
    });
  }

  /** Resolves once no answer can arrive any more. */
  stop(): Promise<void> {
    this.stopped = true;
    return this.#turns.take(async () => {});
  }
}
