import type { Snapshot } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { coveredBy, Matches } from "../../../engine/holds/survey.ts";
import { count } from "../../../engine/rules/count.ts";
import { HoldIndex } from "../../../engine/rules/coverage.ts";
import { DAY, HOUR } from "../../../engine/rules/duration.ts";
import { type HoldSpec, scopeOf } from "../../../engine/rules/hold.ts";
import { tableReach } from "../../../engine/rules/reach.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import { verdict } from "../../../engine/rules/verdict.ts";
import type { Manifest } from "../../runtime/api.ts";
import { howSoon, listed, type Plan, type ReadPlanned } from "../../runtime/plan.ts";

export async function rulesWithHold(
  _engine: Engine,
  { name, spec }: Manifest<HoldSpec>,
  { rules }: Snapshot,
): Promise<Partial<Rules>> {
  const { holds } = rules.holds;
  if (spec.release) return { holds: new HoldIndex(holds.filter((hold) => hold.name !== name)) };
  return { holds: new HoldIndex([...holds, { name, scope: scopeOf(spec), releasedAt: null }]) };
}

export async function planHold(engine: Engine, manifest: Manifest<HoldSpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec } = manifest;
  const snapshots = await read(namespace, engine.stores.values());
  // `held` counts the records that another hold covers too. Those are left out of the counts by deadline.
  const counts = { covered: 0, atOnce: 0, withinHour: 0, withinDay: 0, held: 0 };
  const scope = scopeOf(spec);
  const matches = new Matches([{ scope }]);
  for (const snapshot of snapshots) {
    const { rules, now } = snapshot;
    const inForce = snapshot.inForce.holds.holds.filter((hold) => hold.name === name);
    const holds = spec.release ? inForce : [...inForce, { name, scope, releasedAt: null }];
    if (holds.length === 0) continue;
    for await (const { policy, records } of coveredBy(engine, snapshot, holds)) {
      for (const { record } of records) {
        const heldByOther = rules.holds.covering(record).some((hold) => hold.name !== name);
        const dueAt = heldByOther ? Infinity : verdict(record, policy, rules).dueAt;
        matches.note(record);
        counts.covered++;
        counts.held += Number(heldByOther);
        counts.atOnce += Number(dueAt <= now);
        counts.withinHour += Number(dueAt <= now + HOUR);
        counts.withinDay += Number(dueAt <= now + DAY);
      }
    }
  }
  if (spec.release)
    return {
      result: { outcome: "release", ...counts, ...tableReach([], scope), unmatched: [] },
      lines: [
        `It covers ${count(counts.covered)} records. On release, these would be destroyed: ${howSoon(counts)}.`,
        `Other holds would save ${count(counts.held)}.`,
      ],
    };
  const reach = tableReach(snapshots, scope);
  const unmatched = matches.unmatchedIn(scope);
  return {
    result: { outcome: "hold", ...counts, ...reach, unmatched },
    lines: [
      `It would cover ${count(counts.covered)} records, and save these from destruction: ${howSoon(counts)}.`,
      `Other holds already cover ${count(counts.held)}.`,
      ...listed("These subjects match nothing so far", unmatched),
      ...listed(
        "It would not be Complete. These table policies have no column for its subjects",
        reach.tablesOutOfReach,
      ),
      ...listed("These table policies have no column for some of its subjects", reach.tablesPartlyReached),
    ],
  };
}
