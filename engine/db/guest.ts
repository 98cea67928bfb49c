import type { GuestSettings } from "../runtime/settings.ts";
import { readBookmark, writeBookmark } from "./bookmarks.sql.ts";
import { type Database, type Sql, sqlState } from "./database.ts";
import { describeReader, letRead, publicationsOf, tablesIn } from "./guest.sql.ts";
import type { Installation } from "./installation.ts";
import { JOB_SCHEMA, lockMigrations, SCHEMAS } from "./migrate.sql.ts";

/** The backup and publication settings last used for a store, for commands that are run without them. */
const BOOKMARK = "guest";
/** Postgres allows no role of this name. */
const NO_ROLE = /^none$/i;
const NO_RIGHT = "42501";

/** A database that has Lapse's schemas in it, or is to get them. */
export interface Host {
  /** As messages name it: "store eu", or "keys". */
  name: string;
  database: Database;
  schemas: string[];
  settings: GuestSettings;
  /** Where those settings are written. */
  section: string;
}

export interface HostProblem {
  reason: "Published" | "BackupFails";
  message: string;
}

export interface Inspected {
  isInstalled: boolean;
  /** The role that has to be let read all that Lapse makes. */
  backupRole: string | undefined;
  /** What Lapse's tables break in this database, or would. */
  problems: HostProblem[];
}

export function hostsOf({ stores, keys, settings }: Installation): Host[] {
  const hosts = [...stores.values()].map(({ name, database, settings: own }): Host => {
    const schemas = [SCHEMAS.store, JOB_SCHEMA, ...(database === keys ? [SCHEMAS.keys] : [])];
    return { name: `store ${name}`, database, schemas, settings: own, section: `stores.${name}` };
  });
  if (keys && settings.keys?.url)
    hosts.push({ name: "keys", database: keys, schemas: [SCHEMAS.keys], settings: settings.keys, section: "keys" });
  return hosts;
}

async function remembered(sql: Sql): Promise<GuestSettings> {
  if (!(await tablesIn(sql, SCHEMAS.store)).includes("bookmarks")) return {};
  const bookmark = await readBookmark<GuestSettings>(sql, BOOKMARK).catch((error) =>
    sqlState(error) === NO_RIGHT ? undefined : Promise.reject(error),
  );
  return bookmark?.value ?? {};
}

async function settingsOf({ database, settings }: Host): Promise<GuestSettings> {
  const before = await remembered(database);
  return {
    backupRole: settings.backupRole ?? before.backupRole,
    acceptPublications: settings.acceptPublications ?? before.acceptPublications,
  };
}

/** It only reads. `role` is the one that Lapse will connect as, if that is not this session's. */
export async function inspectHost(host: Host, role?: string): Promise<Inspected> {
  const { database, schemas, section } = host;
  const isInstalled = (await tablesIn(database, schemas[0] as string)).includes("migrations");
  const { backupRole, acceptPublications = [] } = await settingsOf(host);
  const verb = isInstalled ? "carries" : "would carry";
  const problems: HostProblem[] = [];
  for (const { name, isForAllTables, fix } of await publicationsOf(database, schemas)) {
    if (acceptPublications.includes(name)) continue;
    const sentences = [
      `The publication ${name} ${verb} Lapse's own tables. A subscriber that lacks them stops, and one that has them gets the holds.`,
      `To accept that, add it to ${setting(section, "acceptPublications", "LAPSE_ACCEPT_PUBLICATIONS")}.`,
      `To leave them out${isForAllTables ? ", and with them any schema that is made later" : ""}, have a superuser run: ${fix}`,
    ];
    problems.push({ reason: "Published", message: sentences.join(" ") });
  }
  if (NO_ROLE.test(backupRole ?? "")) return { isInstalled, backupRole: undefined, problems };

  const reader = await describeReader(database, backupRole, schemas, role);
  const name = setting(section, "backupRole", "LAPSE_BACKUP_ROLE");
  const fails = (message: string): number => problems.push({ reason: "BackupFails", message });
  if (!reader) fails(`There is no role ${backupRole}. Set ${name} to the role that runs pg_dump, or to none.`);
  else if (backupRole === undefined && !(isInstalled ? reader.readsExisting : reader.readsAll))
    fails(
      `A pg_dump by the database's owner, ${reader.name}, ${isInstalled ? "fails" : "would fail"} on Lapse's schemas. Set ${name} to the role that runs pg_dump, or to none if none does. Lapse lets that role read all of its tables, so it can see the holds.`,
    );
  else if (!reader.readsExisting)
    fails(`A pg_dump by ${reader.name} fails on Lapse's schemas. Run \`lapse migrate\`, which lets it read them.`);
  return { isInstalled, backupRole: reader && backupRole, problems };
}

/** The problems of every database that answers. Those that do not answer are left out. */
export async function hostProblems(
  installation: Installation,
  role?: string,
): Promise<(HostProblem & { database: string; isInstalled: boolean })[]> {
  const inspected = await Promise.allSettled(
    hostsOf(installation).map(async (host) => {
      const { problems, isInstalled } = await inspectHost(host, role);
      return problems.map((problem) => ({ ...problem, database: host.name, isInstalled }));
    }),
  );
  return inspected.flatMap((each) => (each.status === "fulfilled" ? each.value : []));
}

/** After migrating: gives the backup role its rights, takes them from the one before it, and notes the settings. */
export async function settleIn(host: Host, { backupRole }: Inspected): Promise<void> {
  const { database, schemas } = host;
  const [before, now] = [await remembered(database), await settingsOf(host)];
  const isChanged = schemas.includes(SCHEMAS.store) && JSON.stringify(before) !== JSON.stringify(now);
  const lacksRights = backupRole && !(await describeReader(database, backupRole, schemas))?.readsExisting;
  if (!isChanged && !lacksRights) return;
  // If the new role does not exist, it may be a typo, so the former role keeps its rights.
  const isKnown = backupRole !== undefined || NO_ROLE.test(now.backupRole ?? "");
  const isReplaced = isKnown && before.backupRole !== undefined && before.backupRole !== now.backupRole;
  const former = isReplaced ? await describeReader(database, before.backupRole, schemas) : undefined;
  await database.transaction(async (tx) => {
    await lockMigrations(tx);
    for (const schema of schemas) {
      if (former && !former.readsAll) await letRead(tx, schema, former.name, "REVOKE");
      if (backupRole) await letRead(tx, schema, backupRole);
    }
    if (isChanged) await writeBookmark(tx, BOOKMARK, isKnown ? now : { ...now, backupRole: before.backupRole });
  });
}

function setting(section: string, name: string, variable: string): string {
  return `${section}.${name}${section === "stores.default" ? ` (with LAPSE_DATABASE_URL: ${variable})` : ""}`;
}
