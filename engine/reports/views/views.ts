import { latestChanges, totalsSince } from "../../audit/totals.ts";
import type { Engine } from "../../expiry/engine.ts";
import { DAY, SECOND } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { splitKey } from "../../rules/resource.ts";
import { causeOf } from "../../runtime/log.ts";
import { diagnose } from "../diagnosis/diagnose.ts";
import { byPolicy, POLICY, type Problem } from "../diagnosis/problem.ts";
import { readKnown } from "../diagnosis/read.ts";
import type { StoreReport } from "../status.ts";
import { type ChangeView, changeInWords } from "./changes.ts";
import { type MapView, mapViews } from "./maps.ts";
import { erasureView, holdViews, minimumViews } from "./obligations.ts";
import { policyViews, type StoreFigures } from "./policies.ts";
import { scheduleOf } from "./schedule.ts";
import type { Attention, Views } from "./shape.ts";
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
  const known = await readKnown(engine, Date.parse(days[0] ?? ""));
  const readings: StoreReading[] = [];
  for (const store of known.stores) {
    try {
      if (store.report) readings.push(await readStore(engine, store.report, days[0] ?? "", options));
    } catch (error) {
      store.error = causeOf(error);
    }
  }
  const all = <T>(part: (reading: StoreReading) => T[]): T[] => readings.flatMap(part);
  const [snapshots, maps] = [all((reading) => reading.snapshots), all((reading) => reading.maps)];
  const chains = (survey?.chains ?? []).flatMap((chain) => {
    // Lost checkpoints are a cause of their own.
    const fault = "error" in chain ? chain.error : chain.problems.length > chain.lost.length && chain.problems[0];
    return fault && !known.stores.some(({ name, error }) => name === chain.store && error)
      ? { store: chain.store, fault }
      : [];
  });
  const problems = diagnose({ ...known, chains }, options.showHolds);
  const policies = policyViews(engine, readings, known.filed, byPolicy(problems));
  return {
    generatedAt: formatInstant(now),
    days,
    showsHolds: options.showHolds,
    lagObjectiveSeconds: engine.settings.lagObjective / SECOND,
    stores: known.stores.map(({ name, error }) => ({ name, error: error ?? null })),
    attention: problems.map(attentionOf),
    policies,
    schedule: scheduleOf(policies, maps),
    tablesWithoutPolicy: all(({ tables }) => tables).sort((first, second) => second.bytes - first.bytes),
    maps,
    obligations: [
      ...holdViews(
        all(({ holds }) => holds),
        survey?.held,
        snapshots,
        options.showHolds,
      ),
      ...minimumViews(
        all(({ minimums }) => minimums),
        survey?.retained,
      ),
      ...known.erasures.map((erasure) => erasureView(erasure, options.showHolds)),
    ],
    changes: all(({ changes }) => changes)
      .sort((first, second) => Date.parse(second.at) - Date.parse(first.at))
      .slice(0, CHANGES_SHOWN),
    chains: survey?.chains ?? null,
  };
}

function attentionOf({ message, ...problem }: Problem): Attention {
  const [key] = problem.subject.kind === POLICY ? problem.policies : [];
  return {
    ...problem,
    isProblem: problem.severity === "problem",
    advice: message,
    policy: key ? splitKey(key) : undefined,
  };
}

async function readStore(
  engine: Engine,
  report: StoreReport,
  firstDay: string,
  options: ViewOptions,
): Promise<StoreReading> {
  const { database, name } = report.store;
  const snapshots = await report.store.snapshots();
  return {
    report,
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
