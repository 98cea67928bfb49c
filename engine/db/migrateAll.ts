import { causeOf } from "../runtime/log.ts";
import { type Host, type HostProblem, hostsOf, inspectHost, settleIn } from "./guest.ts";
import type { Installation } from "./installation.ts";
import { migrateJobs } from "./jobs.ts";
import { migrate, SCHEMAS } from "./migrate.sql.ts";

export interface Migrated {
  database: string;
  applied: string[];
  error?: string;
  /** What an installation that was already there breaks in its database. */
  problems?: HostProblem[];
}

/** Migrates every store and the key database. One that fails stops no other. */
export async function migrateAll(installation: Installation): Promise<Migrated[]> {
  const results = await Promise.all(
    hostsOf(installation).map((host) =>
      migrateHost(host).catch((error): Migrated[] => [{ database: host.name, applied: [], error: causeOf(error) }]),
    ),
  );
  for (const { database, problems = [] } of results.flat())
    for (const { reason, message } of problems) installation.log.warn({ database, reason }, message);
  return results.flat();
}

async function migrateHost(host: Host): Promise<Migrated[]> {
  const { name, database, schemas } = host;
  const inspected = await inspectHost(host);
  const { isInstalled, backupRole } = inspected;
  if (!isInstalled && inspected.problems.length > 0) {
    const error = ["Nothing was created.", ...inspected.problems.map(({ message }) => message)].join("\n");
    return [{ database: name, applied: [], error }];
  }
  const results: Migrated[] = [];
  if (schemas.includes(SCHEMAS.store)) {
    await migrateJobs(database, backupRole);
    results.push({ database: name, applied: await migrate(database, "store", backupRole) });
  }
  if (schemas.includes(SCHEMAS.keys))
    results.push({ database: "keys", applied: await migrate(database, "keys", backupRole) });
  await settleIn(host, inspected);
  const { problems } = inspected.problems.length > 0 ? await inspectHost(host) : inspected;
  return results.map((result, index) => (index === 0 && problems.length > 0 ? { ...result, problems } : result));
}
