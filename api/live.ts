import type { WebSocket } from "@fastify/websocket";
import { defaultStore } from "../engine/db/installation.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { delay, runLoop, Wakeup } from "../engine/runtime/loop.ts";
import { reading } from "../engine/runtime/metrics.ts";
import { type DeviceKey, markConnected } from "../engine/sources/messages/sync/devices.sql.ts";
import { acknowledge, deviceKey } from "../engine/sources/messages/sync/devices.ts";
import { type LogPosition, tailLog } from "../engine/sources/messages/sync/log.sql.ts";
import { readSyncPage } from "../engine/sources/messages/sync/pages.ts";
import { syncAck } from "../engine/sources/wire.ts";
import type { Authenticated } from "./auth.ts";

const TAIL_EVERY = 100;
const HEARTBEAT = 20_000;
const POLICY_VIOLATION = 1008;

interface Listener {
  device: DeviceKey;
  wakeup: Wakeup;
}

/** This replica's live connections. It follows each store's log itself, so replicas need not know of each other. */
export class LiveHub {
  readonly #engine: Engine;
  readonly #byInbox = new Map<string, Set<Listener>>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  async run(signal: AbortSignal): Promise<void> {
    const engine = this.#engine;
    const stores = [...engine.stores.values()].filter(({ settings }) => settings.sources.includes("messages"));
    engine.metrics.report(() => [reading("lapse_live_connections", {}, this.#listeners().length)], signal);
    const presence = (): Promise<void> => this.#markConnected(this.#listeners(), 3 * HEARTBEAT);
    await Promise.all([
      runLoop({ name: "presence", every: HEARTBEAT, runOnce: presence }, engine, signal),
      ...stores.map((store) =>
        runLoop({ name: "live", every: TAIL_EVERY, runOnce: this.#follower(store) }, engine, signal),
      ),
    ]);
  }

  /** Serves one socket until it closes. */
  async serve(socket: WebSocket, caller: Authenticated, deviceId: string, cursor: string | undefined): Promise<void> {
    const listener = { device: deviceKey(caller, deviceId), wakeup: new Wakeup() };
    const closed = new AbortController();
    const neighbours = this.#byInbox.get(listener.device.inbox) ?? new Set();
    this.#byInbox.set(listener.device.inbox, neighbours.add(listener));
    socket.on("close", () => closed.abort());
    this.#takeAcknowledgements(socket, caller, deviceId);
    dropWhenSilent(socket, closed.signal);
    try {
      await this.#markConnected([listener], 3 * HEARTBEAT);
      await this.#pump(socket, caller, cursor, listener.wakeup, closed.signal);
    } finally {
      neighbours.delete(listener);
      if (neighbours.size === 0) this.#byInbox.delete(listener.device.inbox);
      await this.#markConnected([listener], 0);
    }
  }

  async #pump(
    socket: WebSocket,
    caller: Authenticated,
    start: string | undefined,
    wakeup: Wakeup,
    closed: AbortSignal,
  ): Promise<void> {
    let cursor = start;
    let sentAt = -Infinity;
    while (!closed.aborted) {
      const tokenLeft = caller.validUntil - Date.now();
      if (tokenLeft <= 0) return socket.close(POLICY_VIOLATION, "The token has expired.");
      const page = await readSyncPage(this.#engine, caller, cursor);
      cursor = page.nextCursor;
      if (page.events.length > 0 || !page.more || performance.now() - sentAt >= HEARTBEAT) {
        // The next page is not read until this one has left, so a slow device costs one page of memory.
        await new Promise((sent) => socket.send(JSON.stringify(page), sent));
        sentAt = performance.now();
      }
      if (!page.more) await wakeup.wait(Math.min(HEARTBEAT, tokenLeft), closed);
    }
  }

  /** One acknowledgement is written at a time, and only the latest waits, since it covers the earlier ones. */
  #takeAcknowledgements(socket: WebSocket, caller: Authenticated, deviceId: string): void {
    let latest: string | undefined;
    let writing = false;
    socket.on("message", async (frame) => {
      try {
        latest = syncAck.parse({ ...JSON.parse(frame.toString()), deviceId }).cursor;
        if (writing) return;
        writing = true;
        for (let cursor: string | undefined = latest; cursor !== undefined; cursor = latest) {
          latest = undefined;
          await acknowledge(this.#engine, caller, deviceId, cursor);
        }
        writing = false;
      } catch {
        socket.close(POLICY_VIOLATION, 'The acknowledgement failed. A frame is {"cursor": "..."}.');
      }
    });
  }

  #follower(store: Store): () => Promise<void> {
    let position: LogPosition | undefined;
    return async () => {
      if (this.#byInbox.size === 0) {
        position = undefined;
        return;
      }
      const { inboxes, ...next } = await tailLog(store.database, position);
      // With no place to go on from, anyone may have missed something.
      const woken =
        position?.incarnation === next.incarnation
          ? inboxes.flatMap((inbox) => [...(this.#byInbox.get(inbox) ?? [])])
          : this.#listeners();
      position = next;
      for (const { wakeup } of woken) wakeup.notify();
    };
  }

  #listeners(): Listener[] {
    return [...this.#byInbox.values()].flatMap((listeners) => [...listeners]);
  }

  async #markConnected(listeners: readonly Listener[], milliseconds: number): Promise<void> {
    if (!this.#engine.settings.push || listeners.length === 0) return;
    await markConnected(
      defaultStore(this.#engine).database,
      listeners.map(({ device }) => device),
      milliseconds,
    );
  }
}

/** A device that stops reading also stops answering pings. */
async function dropWhenSilent(socket: WebSocket, closed: AbortSignal): Promise<void> {
  let answered = true;
  socket.on("pong", () => {
    answered = true;
  });
  while (answered && !closed.aborted) {
    answered = false;
    socket.ping();
    await delay(HEARTBEAT, closed);
  }
  socket.terminate();
}
