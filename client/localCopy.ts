import type { LocalMessage, Progress } from "./localStore.ts";
import type { ServerClock } from "./serverClock.ts";
import type { SyncEvent } from "./wire.ts";

export type DeleteReason = Extract<SyncEvent, { type: "message.delete" }>["reason"];

/** A deletion only needs remembering until the answers that were on their way have arrived. */
const DELETIONS_REMEMBERED = 10_000;

/** The most that downloads can add to a look. */
const LONGEST_DOWNLOAD = 120_000;

interface Look {
  message: LocalMessage;
  span: number;
  latest: number;
  /** The attachments that have not arrived, by index. */
  awaited: Set<number>;
}

export function deadlineOf({ expiresAt }: Pick<LocalMessage, "expiresAt">): number {
  return expiresAt === null ? Number.POSITIVE_INFINITY : Date.parse(expiresAt);
}

/**
 * What a device knows, in memory, and the one place that decides what it shows. Nothing here waits.
 * Work still to do carries a stamp, so that finishing it does not cancel a newer request for the same.
 */
export class LocalCopy {
  readonly clock: ServerClock;
  readonly messages = new Map<string, LocalMessage>();
  /** Content opened for one look. */
  readonly looks = new Map<string, Look>();
  readonly deleted = new Map<string, DeleteReason>();
  readonly wanted = new Map<string, number>();
  readonly owed = new Map<string, number>();
  readonly unsaved = new Map<string, number>();
  /** Messages that may have been deleted since they were stored. */
  readonly #unconfirmed = new Set<string>();
  #stamp = 0;
  cursor: string | undefined;
  /** The stamp of a reset that has not been answered yet. */
  rebuild: number | undefined;
  /** Rises whenever what is shown may have changed. */
  revision = 0;

  constructor(clock: ServerClock, messages: LocalMessage[], progress: Progress | undefined) {
    this.clock = clock;
    this.cursor = progress?.cursor;
    for (const message of messages) this.messages.set(message.messageId, message);
    for (const messageId of this.messages.keys()) this.#unconfirmed.add(messageId);
    for (const messageId of progress?.wanted ?? []) this.want(messageId);
    for (const messageId of progress?.owed ?? []) this.#owe(messageId);
    // Listing what is alive is cheaper than replaying the log, and misses nothing that the log has dropped.
    if (this.cursor === undefined || progress?.rebuilding) this.reset();
  }

  shown(messageId: string): LocalMessage | undefined {
    if (!this.clock.trusted) return undefined;
    const kept = this.#unconfirmed.has(messageId) ? undefined : this.messages.get(messageId);
    const now = this.clock.now();
    return [this.looks.get(messageId)?.message, kept].find((message) => message && now < deadlineOf(message));
  }

  ids(): string[] {
    return [...new Set([...this.messages.keys(), ...this.looks.keys()])];
  }

  want(messageId: string): void {
    if (!this.deleted.has(messageId)) this.wanted.set(messageId, ++this.#stamp);
  }

  keep(message: LocalMessage): void {
    const { messageId } = message;
    if (this.deleted.has(messageId)) return;
    if (deadlineOf(message) <= this.clock.now()) {
      this.#lapse(messageId);
      return;
    }
    this.messages.set(messageId, message);
    this.unsaved.set(messageId, ++this.#stamp);
    this.#unconfirmed.delete(messageId);
    this.revision++;
  }

  /** The server does not have it for this account now. */
  drop(messageId: string): void {
    this.messages.delete(messageId);
    this.#unconfirmed.delete(messageId);
    this.unsaved.set(messageId, ++this.#stamp);
    // Surfaces are purged when the look ends.
    if (!this.looks.has(messageId)) this.#owe(messageId);
    this.revision++;
  }

  /** For good. Viewing is what deletes a view-once message, so that reason alone lets the look finish. */
  delete(messageId: string, reason: DeleteReason): void {
    if (reason !== "viewed") this.looks.delete(messageId);
    this.deleted.set(messageId, reason);
    if (this.deleted.size > DELETIONS_REMEMBERED) this.deleted.delete(this.deleted.keys().next().value as string);
    this.wanted.delete(messageId);
    this.drop(messageId);
  }

  /** It lasts `span` milliseconds, and never past `deadline`. */
  startLook(message: LocalMessage, span: number, deadline: number): void {
    if ((this.deleted.get(message.messageId) ?? "viewed") !== "viewed") return;
    const now = this.clock.now();
    const latest = Math.min(deadline, now + span + LONGEST_DOWNLOAD);
    const awaited = new Set(message.content?.attachments.keys());
    this.looks.set(message.messageId, { message: { ...message, once: true }, span, latest, awaited });
    this.#endLookAt(message.messageId, now + span);
  }

  /** A look waits for a file that it has not shown yet, and starts afresh when that arrives. */
  async whileDownloading<T>(messageId: string, index: number, download: () => Promise<T>): Promise<T> {
    const look = this.looks.get(messageId);
    if (!look?.awaited.has(index)) return download();
    this.#endLookAt(messageId, look.latest);
    const file = await download().finally(() => this.#endLookAt(messageId, this.clock.now() + look.span));
    look.awaited.delete(index);
    return file;
  }

  #endLookAt(messageId: string, end: number): void {
    const look = this.looks.get(messageId);
    if (look) look.message = { ...look.message, expiresAt: new Date(Math.min(end, look.latest)).toISOString() };
    this.revision++;
  }

  endLook(messageId: string): void {
    if (!this.looks.delete(messageId)) return;
    this.#owe(messageId);
    this.revision++;
  }

  /** Lets go of all that is past its deadline, and returns the next deadline. */
  expire(): number {
    const now = this.clock.now();
    let next = Number.POSITIVE_INFINITY;
    for (const message of [...Array.from(this.looks.values(), (look) => look.message), ...this.messages.values()]) {
      const deadline = deadlineOf(message);
      if (now < deadline) next = Math.min(next, deadline);
      else if (message.once) this.endLook(message.messageId);
      else this.#lapse(message.messageId);
    }
    return next;
  }

  reset(): void {
    this.rebuild = ++this.#stamp;
    for (const messageId of this.messages.keys()) this.#unconfirmed.add(messageId);
    this.revision++;
  }

  /** The log has been read to its end. If it was `whole`, what it did not mention stands; if not, each is asked for. */
  confirm(whole: boolean): void {
    if (this.rebuild !== undefined) return;
    for (const messageId of this.#unconfirmed) {
      if (!whole) this.want(messageId);
      else if (!this.wanted.has(messageId) && this.#unconfirmed.delete(messageId)) this.revision++;
    }
  }

  clear(): void {
    for (const messageId of this.ids()) this.delete(messageId, "left");
    this.deleted.clear();
    this.wanted.clear();
    this.cursor = undefined;
    this.reset();
  }

  /** Not final: it may have been saved unheard, or the device's clock may have jumped. So the server is asked. */
  #lapse(messageId: string): void {
    this.drop(messageId);
    this.want(messageId);
  }

  #owe(messageId: string): void {
    this.owed.set(messageId, ++this.#stamp);
  }
}

/** Crosses off the work in `done`, except what has been asked for again since. */
export function crossOff(work: Map<string, number>, done: Iterable<[string, number]>): void {
  for (const [messageId, stamp] of done) if (work.get(messageId) === stamp) work.delete(messageId);
}
