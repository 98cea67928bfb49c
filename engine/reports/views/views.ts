import { latestChanges, totalsSince } from "../../audit/totals.ts";
import type { Snapshot, Store } from "../../db/store.ts";
import { reportErasuresSince } from "../../erasures/report.ts";
import type { Engine } from "../../expiry/engine.ts";
import { DAY, SECOND } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { causeOf } from "../../runtime/log.ts";
import { reportOn } from "../status.ts";
import { readWithheld } from "../withheld.ts";
import { needsAttention } from "./attention.ts";
import { type ChangeView, changeInWords } from "./changes.ts";
import { type MapView, mapViews } from "./maps.ts";
import { erasureView, holdViews, minimumViews } from "./obligations.ts";
import { policyViews, type StoreFigures } from "./policies.ts";
import type { Views } from "./shape.ts";
import type { Survey } from "./survey.ts";
import {
  type HoldSpan,
  holdsSince,
  largestWithoutPolicy,
  latestVersions,
  type MinimumSpan,
  minimumsSince,
} from "./views.sql.ts";

export const CHANGES_SHOWN = 500;
const VERSIONS_SHOWN = 20;
const TABLES_SHOWN = 10;

export interface ViewOptions {
  /** How many days of history, ending today. */
  days: number;
  /** Without it, nothing in the views names a hold or an erasure, or says why or for whom it is. */
  showHolds: boolean;
}

interface StoreReading extends StoreFigures {
  snapshots: Snapshot[];
  maps: MapView[];
  holds: HoldSpan[];
  minimums: MinimumSpan[];
  changes: ChangeView[];
  tables: Views["tablesWithoutPolicy"];
}

/** Reads every store. One that fails is reported, and hides no other. It writes nothing. */
export async function readViews(engine: Engine, options: ViewOptions, survey: Survey | undefined): Promise<Views> {
  const now = engine.clock();
  const days = Array.from({ length: options.days }, (_, index) =>
    formatInstant(now - (options.days - 1 - index) * DAY).slice(0, 10),
  );
  const outcomes = await Promise.all(
    [...engine.stores.values()].map((store) =>
      readStore(engine, store, days[0] ?? "", options).then(
        (reading) => ({ name: store.name, reading, error: null }),
        (error) => ({ name: store.name, reading: undefined, error: causeOf(error) }),
      ),
    ),
  );
  const readings = outcomes.flatMap(({ reading }) => reading ?? []);
  const all = <T>(part: (reading: StoreReading) => T[]): T[] => readings.flatMap(part);
  const holds = all((reading) => reading.holds);
  const minimums = all((reading) => reading.minimums);
  const snapshots = all((reading) => reading.snapshots);
  const readable = readings.map(({ report }) => report.store);
  const [withheld = [], erasures = []] = await Promise.all([
    readWithheld(readable),
    reportErasuresSince(engine, readable, { endedAfter: Date.parse(days[0] ?? "") }),
  ]).catch((error): never[] => {
    // These span the stores, so none of them is then known to be shown whole.
    for (const outcome of outcomes) outcome.error ??= causeOf(error);
    return [];
  });
  const views = {
    generatedAt: formatInstant(now),
    days,
    showsHolds: options.showHolds,
    lagObjectiveSeconds: engine.settings.lagObjective / SECOND,
    stores: outcomes.map(({ name, error }) => ({ name, error })),
    policies: policyViews(engine, readings, withheld),
    tablesWithoutPolicy: all(({ tables }) => tables).sort((first, second) => second.bytes - first.bytes),
    maps: all(({ maps }) => maps),
    obligations: [
      ...holdViews(holds, survey?.held, snapshots, options.showHolds),
      ...minimumViews(minimums, survey?.retained),
      ...erasures.map((erasure) => erasureView(erasure, options.showHolds)),
    ],
    changes: all(({ changes }) => changes)
      .sort((first, second) => Date.parse(second.at) - Date.parse(first.at))
      .slice(0, CHANGES_SHOWN),
    chains: survey?.chains ?? null,
  };
  return { ...views, attention: needsAttention(views) };
}

async function readStore(engine: Engine, store: Store, firstDay: string, options: ViewOptions): Promise<StoreReading> {
  const { database, name } = store;
  const snapshots = await store.snapshots();
  return {
    report: await reportOn(engine, store),
    snapshots,
    maps: await mapViews(engine, snapshots),
    versions: await latestVersions(database, VERSIONS_SHOWN),
    totals: await totalsSince(database, firstDay),
    minimums: await minimumsSince(database, Date.parse(firstDay)),
    holds: await holdsSince(database, Date.parse(firstDay)),
    changes: (await latestChanges(database, CHANGES_SHOWN)).map((entry) =>
      changeInWords(name, entry, options.showHolds),
    ),
    tables: (await largestWithoutPolicy(database, TABLES_SHOWN)).map((table) => ({ ...table, store: name })),
  };
}
