import type { Socket } from "node:net";
import type pg from "pg";
import { LostConnection } from "../runtime/outage.ts";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { openPool } from "./pool.ts";

/** How long a connection is silent before the server is asked about it, and how long the server has to answer. */
const PATIENCE = 2000;

// A standby knows nothing of the primary's sessions. A state that is hidden or not tracked counts as at work.
const NOT_AT_WORK = `
  SELECT asked.pid FROM pg_catalog.unnest($1::pg_catalog.int4[]) AS asked (pid)
    LEFT JOIN pg_catalog.pg_stat_activity AS session ON session.pid OPERATOR(pg_catalog.=) asked.pid
   WHERE NOT pg_catalog.pg_is_in_recovery()
     AND (session.pid IS NULL OR pg_catalog.starts_with(session.state, 'idle')
          AND session.state_change OPERATOR(pg_catalog.<) (pg_catalog.now() OPERATOR(pg_catalog.-) $2::pg_catalog.interval))`;

/** What pg's client has, and its types leave out. */
type Client = pg.Client & { processID: number; readyForQuery: boolean };

export interface ConnectionWatch {
  /** The client must have a session of its own, with no pooler in between. */
  add(client: pg.ClientBase): void;
  end(): Promise<void>;
}

function trafficOf({ connection }: Client): number {
  const { bytesRead, bytesWritten } = connection.stream as Socket;
  return bytesRead + bytesWritten;
}

/**
 * Ends a connection that waits for an answer which the server is not working on. After a failover or a break in the
 * network, expiry and holds would otherwise stand still until each statement's time limit.
 */
export function watchConnections(settings: ConnectionSettings, application: string): ConnectionWatch {
  /** Each client's traffic at the last look. */
  const clients = new Map<Client, number>();
  // A pool of its own, since lost connections may fill the other.
  const pool = openPool(
    { ...settings, poolSize: 1 },
    { application_name: application, connectionTimeoutMillis: PATIENCE, query_timeout: PATIENCE },
  );
  const isSilent = (client: Client): boolean =>
    !client.readyForQuery && client.connection.stream.writableLength === 0 && trafficOf(client) === clients.get(client);

  async function look(): Promise<void> {
    const silent = [...clients.keys()].filter(isSilent);
    for (const client of clients.keys()) clients.set(client, trafficOf(client));
    if (silent.length === 0) return;
    const asker = await pool.connect();
    const values = [silent.map(({ processID }) => processID), `${PATIENCE} ms`];
    const { rows } = await asker.query<{ pid: number }>(NOT_AT_WORK, values).catch((error) => {
      asker.release(true);
      throw error;
    });
    asker.release();
    for (const client of silent.filter(isSilent))
      if (rows.some(({ pid }) => pid === client.processID)) client.connection.stream.destroy(new LostConnection());
  }

  // If the server cannot be asked, each statement still has its time limit.
  const looking = (): Promise<unknown> =>
    look()
      .catch(() => undefined)
      .then(() => timer.refresh());
  const timer: NodeJS.Timeout = setTimeout(looking, PATIENCE).unref();
  return {
    add(client): void {
      clients.set(client as Client, 0);
      client.once("end", () => clients.delete(client as Client));
    },
    end(): Promise<void> {
      clearTimeout(timer);
      return pool.end();
    },
  };
}
