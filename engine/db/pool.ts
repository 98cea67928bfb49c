import { readFileSync } from "node:fs";
import pg from "pg";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { sqlState } from "./database.ts";
import { tlsPolicyOf } from "./tlsPolicy.ts";

const REFUSED_BY_PG_HBA = "28000";
/** What a server that has no TLS answers to the request for it. */
const NO_TLS = "N";
const GOODBYE_MILLISECONDS = 2000;

type Connected = ((error: Error) => void) | ((error: null, client: pg.Client) => void);

export interface Pool {
  connect(): Promise<pg.PoolClient>;
  end(): Promise<void>;
}

/** A pool whose every new connection reads its password and certificates again, and negotiates TLS as libpq does. */
export function openPool(settings: ConnectionSettings, config: pg.PoolConfig): Pool {
  const tls = tlsPolicyOf(settings);
  const { passwordFile } = settings;
  /** Kept from one connection to the next, so that each does not begin with an attempt that fails. */
  let encrypts = tls.attempts[0];
  /** The errors that switching TLS on or off might avoid, each with how its attempt went. */
  const turnedDown = new WeakMap<object, { wasEncrypted: boolean; lacksTls: boolean }>();

  class Client extends pg.Client {
    constructor(options?: pg.ClientConfig) {
      super({ ...options, ssl: encrypts && {} });
    }

    // The pool passes a callback, and would not survive an exception from here or from the constructor.
    override connect(): Promise<pg.Client>;
    override connect(callback: Connected): void;
    override connect(callback?: Connected): Promise<pg.Client> | undefined {
      let lacksTls = false;
      const open = async (): Promise<pg.Client> => {
        if (this.ssl) Object.assign(this.ssl, tls.options());
        if (this.ssl && tls.negotiation !== "direct")
          this.connection.stream.once("data", (answer) => {
            lacksTls = String(answer) === NO_TLS;
          });
        // A file made with `echo` ends in a line break.
        if (passwordFile) this.password = readFileSync(passwordFile, "utf8").replace(/\r?\n$/, "");
        return super.connect();
      };
      if (!callback) return open();
      const done = callback as (error: Error | null) => void;
      open().then(
        () => done(null),
        (error) => {
          const code = sqlState(error) ?? "";
          if (lacksTls || code === REFUSED_BY_PG_HBA || code.startsWith("ERR_SSL_"))
            turnedDown.set(error, { wasEncrypted: Boolean(this.ssl), lacksTls });
          done(tls.explain(error, lacksTls));
        },
      );
      return undefined;
    }

    // pg waits for the server to hang up. On a connection that has gone silent, that would leak it and hold up a shutdown.
    override end(): Promise<void>;
    override end(callback: (error: Error) => void): void;
    override end(callback?: (error: Error) => void): Promise<void> | void {
      setTimeout(() => this.connection.stream.destroy(), GOODBYE_MILLISECONDS).unref();
      return callback ? super.end(callback) : super.end();
    }
  }

  const pool = new pg.Pool({
    ...config,
    connectionString: tls.url,
    max: settings.poolSize,
    Client,
    ...(tls.negotiation && { sslnegotiation: tls.negotiation as "direct" }),
  });
  // A connection that breaks between statements fails the next one, which is where it is reported.
  pool.on("error", () => undefined).on("connect", (client) => client.on("error", () => undefined));

  async function connectTheOtherWay(first: Error): Promise<pg.PoolClient> {
    if (tls.attempts.length === 1 || !turnedDown.has(first)) throw first;
    encrypts = !turnedDown.get(first)?.wasEncrypted;
    try {
      return await pool.connect();
    } catch (second) {
      if (!turnedDown.has(second as Error)) throw second;
      encrypts = tls.attempts[0];
      // Of two refusals, the one over TLS says more, unless the server has no TLS.
      const [encrypted, plain] = turnedDown.get(first)?.wasEncrypted ? [first, second] : [second, first];
      throw turnedDown.get(encrypted as Error)?.lacksTls ? plain : encrypted;
    }
  }

  return { connect: () => pool.connect().catch(connectTheOtherWay), end: () => pool.end() };
}
