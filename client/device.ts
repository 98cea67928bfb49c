import { LapseApi } from "./api.ts";
import { type Bytes, type Cipher, NO_CIPHER } from "./content.ts";
import type { ApiOptions } from "./http.ts";
import type { ConnectionState } from "./live.ts";
import { deadlineOf, LocalCopy } from "./localCopy.ts";
import { type LocalMessage, type LocalStore, memoryStore } from "./localStore.ts";
import { downloadMedia } from "./media.ts";
import { type Draft, Sender } from "./sender.ts";
import { type Clocks, ServerClock, SYSTEM_CLOCKS } from "./serverClock.ts";
import type { Surface } from "./surfaces.ts";
import { SyncEngine, type SyncOptions } from "./syncEngine.ts";
import type { Sent } from "./wire.ts";

export interface DeviceOptions extends ApiOptions {
  /** The token's `sub`. */
  account: string;
  /** The same on every run of this installation of the app. */
  deviceId: string;
  pushToken?: string;
  /** Default: memory. */
  store?: LocalStore;
  surfaces?: readonly Surface[];
  cipher?: Cipher;
  /** How long content with a limit on replays stays in view. Default: 30. */
  lookSeconds?: number;
  clocks?: Clocks;
  /** Hears of failures in the background. They are retried whether or not anyone listens. */
  onError?(error: unknown): void;
}

/** Loads the store and starts applying deadlines. Nothing is shown until `connect` or `sync` has reached the server. */
export async function openDevice(options: DeviceOptions): Promise<Device> {
  if (!options.account || !options.deviceId) throw new Error("openDevice needs an account and a deviceId.");
  const store = options.store ?? memoryStore();
  const { messages, progress } = await store.load();
  const copy = new LocalCopy(new ServerClock(options.clocks ?? SYSTEM_CLOCKS, progress?.skew), messages, progress);
  if (progress?.account !== options.account) copy.clear();
  return new Device(copy, { ...options, store });
}

/** One account on one device. Ask it at every display, and keep none of its answers outside a surface. */
export class Device {
  readonly api: LapseApi;
  readonly #copy: LocalCopy;
  readonly #options: SyncOptions;
  readonly #sender: Sender;
  readonly #engine: SyncEngine;
  readonly #listeners = new Set<() => void>();

  constructor(copy: LocalCopy, options: DeviceOptions & { store: LocalStore }) {
    this.api = new LapseApi(options);
    this.#copy = copy;
    this.#options = {
      ...options,
      surfaces: options.surfaces ?? [],
      cipher: options.cipher ?? NO_CIPHER,
      lookSeconds: options.lookSeconds ?? 30,
      changed: () => this.#announce(),
      failed: options.onError ?? (() => {}),
    };
    this.#sender = new Sender(this.api, this.#options);
    this.#engine = new SyncEngine(this.api, copy, this.#options);
    this.#engine.tick();
  }

  get connection(): ConnectionState {
    return this.#engine.live.state;
  }

  /** Stays connected until `disconnect`. Calling it again skips any pause between attempts. */
  connect(): void {
    this.#engine.live.start();
  }

  disconnect(): void {
    this.#engine.live.stop();
  }

  /** Catches up once, without a WebSocket: the thing to do on a silent push. */
  sync(): Promise<void> {
    return this.#engine.sync();
  }

  /** Calls `listener` whenever what is shown or the connection may have changed. Returns the way to stop. */
  subscribe(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Undefined unless it may be shown at this instant. */
  message(messageId: string): LocalMessage | undefined {
    return this.#copy.shown(messageId);
  }

  /** What may be shown at this instant, oldest first. */
  messages(conversationId?: string): LocalMessage[] {
    return this.#copy
      .ids()
      .flatMap((messageId) => this.message(messageId) ?? [])
      .filter((message) => conversationId === undefined || message.conversationId === conversationId)
      .sort((a, b) => Date.parse(a.createdAt) - Date.parse(b.createdAt) || (a.messageId < b.messageId ? -1 : 1));
  }

  /** By the server's clock. Infinity while it is saved, and 0 once it is gone. */
  millisecondsLeft(messageId: string): number {
    const message = this.message(messageId);
    return message ? Math.max(0, deadlineOf(message) - this.#copy.clock.now()) : 0;
  }

  /** After a failure, pass the same draft object again: if the first attempt did arrive, there is still one message. */
  async send(conversationId: string, draft: Draft): Promise<Sent> {
    const sent = await this.#sender.send(conversationId, draft);
    await this.reload(sent.messageId);
    return sent;
  }

  /** Marks it read, which may start its timer, and gives it with its content. Undefined if it has just gone. */
  async open(messageId: string): Promise<LocalMessage | undefined> {
    if (!this.#copy.clock.trusted) await this.sync();
    if (!this.message(messageId)?.once) await this.#engine.fetcher.open(messageId);
    return this.message(messageId);
  }

  /** Ends the look at a message that is marked `once`. */
  dismiss(messageId: string): void {
    this.#copy.endLook(messageId);
    this.#engine.tick();
  }

  /** Downloads and decrypts into memory. Undefined if the message is gone by then. */
  async attachment(messageId: string, index = 0): Promise<Bytes | undefined> {
    const attachment = this.message(messageId)?.content?.attachments[index];
    const bytes =
      attachment && (await this.#copy.whileDownloading(messageId, index, () => downloadMedia(this.api, attachment)));
    this.#engine.tick();
    return this.message(messageId)?.content ? bytes : undefined;
  }

  async save(messageId: string): Promise<void> {
    await this.api.save(messageId);
    await this.reload(messageId);
  }

  async unsave(messageId: string): Promise<void> {
    await this.api.unsave(messageId);
    await this.reload(messageId);
  }

  /** For everyone. Only the sender may. */
  async delete(messageId: string): Promise<void> {
    await this.api.deleteMessage(messageId);
    this.#copy.delete(messageId, "deleted");
    this.#engine.tick();
  }

  /** Fetches a message again, as when the key to an unreadable one has arrived. A failure is left to the next sync. */
  async reload(messageId: string): Promise<void> {
    this.#copy.want(messageId);
    if (this.#copy.cursor !== undefined) await this.#engine.fetcher.fetchWanted().catch(this.#options.failed);
  }

  /** Stops all work. The store keeps its messages for the next run. */
  close(): Promise<void> {
    return this.#end(() => {
      for (const messageId of this.#copy.looks.keys()) this.#copy.endLook(messageId);
    });
  }

  /** Empties the store and the surfaces, then unregisters the device. */
  async signOut(): Promise<void> {
    await this.#end(() => {
      this.#copy.clear();
      this.#copy.rebuild = undefined;
    });
    await this.api.deleteDevice(this.#options.deviceId);
  }

  async #end(letGo: () => void): Promise<void> {
    await this.#engine.stop();
    letGo();
    this.#announce();
    await this.#engine.purger.flush().finally(() => this.#options.store.close?.());
  }

  #announce(): void {
    for (const listener of this.#listeners) {
      try {
        listener();
      } catch (error) {
        this.#options.failed(error);
      }
    }
  }
}
