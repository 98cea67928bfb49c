import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chownSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { eventually, freePort, type Started, scratchFolder, start } from "./processes.ts";

// Postgres refuses to run as root.
export const UNPRIVILEGED = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : {};

export const POSTGRES_15 = "/usr/lib/postgresql/15/bin";

export interface PostgresServer {
  /** As the superuser. */
  url: string;
  port: number;
  /** Ends the server: cleanly, or as a crash does. */
  halt(how?: "fast" | "crash"): Promise<void>;
  boot(): Promise<void>;
  /** Starts a streaming standby of this server. */
  standby(): Promise<PostgresServer>;
  /** Ends the server and removes its files. */
  stop(): Promise<void>;
}

export interface PostgresOptions {
  /** Default: fsync is off, which is safe against everything but a crash of the machine. */
  durable?: boolean;
  settings?: Record<string, string>;
  /** The folder with the server's programs. Default: those on PATH. */
  programs?: string;
}

/** A plain read leaves nothing behind in its session. */
const isPlainRead = (text: string) =>
  /^\s*(SELECT|TABLE)\b/.test(text) && !/;|set_config|advisory|pg_stat|pg_backend|pg_terminate/.test(text);
/** A new session costs the server far more than most statements. So one that is done waits a moment for the next. */
const lingering = new Set<{ url: string; client: pg.Client; timer: NodeJS.Timeout }>();

/** Runs statements as if in a session of their own. */
export async function query(url: string, text: string, values?: unknown[]) {
  const isRead = isPlainRead(text);
  // These change what a new session starts with, or need the old ones gone.
  const needsNewSessions = /\b(ALTER|DROP) (ROLE|DATABASE|SYSTEM)|\bTEMPLATE\b/i.test(text);
  if (needsNewSessions) await Promise.all([...lingering].map((each) => take(each).end()));
  const waiting = lingering.values().find((each) => each.url === url);
  const client = waiting ? take(waiting) : await connect(url);
  try {
    // A write cannot be sent twice, so it first makes sure of its session.
    if (waiting && !isRead) await client.query("");
  } catch {
    await client.end();
    return query(url, text, values);
  }
  try {
    const { rows } = await client.query(text, values);
    if (!needsNewSessions && (isRead || (await reset(client)))) linger(url, client);
    else await client.end();
    return rows;
  } catch (error) {
    await client.end();
    // The server may have been restarted meanwhile.
    if (waiting && isRead) return query(url, text, values);
    throw error;
  }
}

/** Does what the end of the session would. False if it has to end after all, as inside a transaction. */
async function reset(client: pg.Client) {
  try {
    await client.query("SELECT pg_catalog.pg_stat_force_next_flush()");
    await client.query("DISCARD ALL");
    return true;
  } catch {
    return false;
  }
}

function linger(url: string, client: pg.Client) {
  const entry = { url, client, timer: setTimeout(() => take(entry).end(), 400) };
  lingering.add(entry);
}

function take(entry: { url: string; client: pg.Client; timer: NodeJS.Timeout }) {
  clearTimeout(entry.timer);
  lingering.delete(entry);
  return entry.client;
}

/** If the server goes away between statements, the next one fails, and not the whole process. */
export function connect(url: string) {
  return new pg.Client({ connectionString: url, options: process.env.TEST_SESSION_OPTIONS })
    .on("error", () => undefined)
    .connect();
}

export function startPostgres(options: PostgresOptions = {}): Promise<PostgresServer> {
  return serve(options, (data) => [
    "initdb",
    "-D",
    data,
    "-U",
    "postgres",
    "-A",
    "trust",
    "-E",
    "UTF8",
    "--no-locale",
    "--no-sync",
  ]);
}

async function serve(options: PostgresOptions, create: (data: string) => string[]): Promise<PostgresServer> {
  const folder = scratchFolder("postgres");
  if (UNPRIVILEGED.uid) chownSync(folder, UNPRIVILEGED.uid, UNPRIVILEGED.gid);
  const data = join(folder, "data");
  const [program, ...args] = create(data);
  await promisify(execFile)(join(options.programs ?? "", program), args, { ...UNPRIVILEGED, cwd: folder });
  const port = await freePort();
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  const settings = {
    listen_addresses: "127.0.0.1",
    unix_socket_directories: "",
    port,
    max_connections: 300,
    fsync: options.durable ? "on" : "off",
    ...options.settings,
  };
  let process: Started;
  const server: PostgresServer = {
    url,
    port,
    async boot() {
      const flags = Object.entries(settings).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
      process = start(join(options.programs ?? "", "postgres"), ["-D", data, ...flags], {
        ...UNPRIVILEGED,
        cwd: folder,
      });
      await eventually(() => query(url, "SELECT 1"), 60_000).catch(() => {
        throw new Error(`Postgres did not start:\n${process.output()}`);
      });
    },
    halt: (how = "fast") => process.stop(how === "fast" ? "SIGINT" : "SIGQUIT"),
    standby: () => serve(options, (copy) => ["pg_basebackup", "-d", url, "-D", copy, "-R", "-c", "fast", "--no-sync"]),
    async stop() {
      await server.halt("crash");
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.boot();
  return server;
}

const created: { serverUrl: string; name: string }[] = [];

/** Makes an empty database, owned by a new role that is no superuser, and returns that role's URL. */
export async function createDatabase(serverUrl: string): Promise<string> {
  const name = `test_${randomBytes(6).toString("hex")}`;
  await query(serverUrl, `CREATE ROLE ${name} LOGIN`);
  await query(serverUrl, `CREATE DATABASE ${name} OWNER ${name}`);
  created.push({ serverUrl, name });
  return `postgres://${name}@${new URL(serverUrl).host}/${name}`;
}

/** Drops those that this process has made in a server. Their files go far faster now than once they have reached the disk. */
export async function dropDatabases(serverUrl: string) {
  for (const { name } of created.splice(0).filter((each) => each.serverUrl === serverUrl))
    await query(serverUrl, `DROP DATABASE IF EXISTS ${name} WITH (FORCE)`);
}

export function asSuperuser(url: string): string {
  return url.replace(/\/\/[^@]+@/, "//postgres@");
}
