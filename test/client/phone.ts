import { randomUUID } from "node:crypto";
import { type Device, type DeviceOptions, type LocalStore, memoryStore, openDevice } from "../../client/index.ts";

/** The real client, with clocks that follow the world's and a network that a test can break. */
export class Phone {
  readonly #world;
  readonly account: string;
  readonly deviceId = randomUUID();
  /** As `GET /v1/sync`. */
  readonly requests: string[] = [];
  readonly errors: unknown[] = [];
  device!: Device;
  store = memoryStore();
  online = true;
  skew = 0;
  slept = 0;
  meddle = async (_path: string, response: Response) => response;

  constructor(world, account: string) {
    this.#world = world;
    this.account = account;
  }

  async restart(store: LocalStore = this.store, options: Partial<DeviceOptions> = {}) {
    await this.close();
    const { url, now, tokenFor } = this.#world;
    this.store = store;
    this.device = await openDevice({
      url,
      token: () => tokenFor(this.account),
      account: this.account,
      deviceId: this.deviceId,
      store,
      clocks: { wall: () => now() + this.skew, monotonic: () => now() - this.slept },
      onError: (error) => this.errors.push(error),
      fetch: async (address, init) => {
        if (!this.online) throw new TypeError("The phone is offline.");
        const { pathname } = new URL(address as URL);
        this.requests.push(`${init?.method} ${pathname}`);
        return this.meddle(pathname, await fetch(address, init));
      },
      ...options,
    });
  }

  /** As when the app is ended, whether or not its last purge worked. */
  async close() {
    await this.device?.close().catch(() => {});
  }

  /** The world's clock stands still, and a page no newer than the last would pass for a replay. */
  async sync() {
    await this.#world.advance(1);
    await this.device.sync();
  }

  loseAnswers(pathEnd: string, times: number) {
    this.meddle = async (path, response) => {
      if (path.endsWith(pathEnd) && times-- > 0) throw new TypeError("The connection was reset.");
      return response;
    };
  }

  texts() {
    return this.device
      .messages()
      .flatMap(({ content }) => content?.text ?? [])
      .sort();
  }

  async storedIds() {
    return (await this.store.load()).messages.map(({ messageId }) => messageId).sort();
  }

  async backUp(): Promise<LocalStore> {
    const { messages, progress } = structuredClone(await this.store.load());
    const copy = memoryStore();
    if (progress) await copy.write({ remove: [], put: messages, progress });
    return copy;
  }

  /** The cursor that the server has on record. */
  async acknowledged() {
    const [row] = await this.#world.sql("SELECT acknowledged_cursor FROM lapse.devices WHERE id = $1", [this.deviceId]);
    return row.acknowledged_cursor;
  }
}
