import type { Store } from "../../db/store.ts";
import type { Engine, Place, Source } from "../../expiry/engine.ts";
import { purgesOwed } from "../../expiry/purges.ts";
import type { Admission, Proposal } from "../../expiry/reporting.ts";
import { owesDestroyingPurge } from "../../expiry/tombstones.sql.ts";
import { formatInstant, formatInstantOrNull } from "../../rules/instant.ts";
import { currentVersion } from "../../rules/rules.ts";
import { newlyHidden, reschedule } from "../schedule/reschedule.ts";
import { scheduledSource } from "../schedule/source.ts";
import { EXTERNALS, type StoredExternal } from "./externals.sql.ts";
import { beginPurge, identify, owePurges } from "./purge.ts";
import { sharedKeyWarnings } from "./sharedKeys.ts";

// If no purge is owed, ids in the purging lane would wait for ever, so the sweep judges them again.
const scheduled = scheduledSource(EXTERNALS, {
  sweepsPurging: async ({ tx, policy }) => !(await owesDestroyingPurge(tx, policy.id)),
});

const place: Place<StoredExternal> = {
  ...scheduled.place,
  destroysByPurge: true,
  identify,
  hide: async (batch, judged) => purgesOwed(batch, newlyHidden(batch, judged), "hide", identify),
  spare: (batch, judged) => reschedule(batch, EXTERNALS, judged),
  destroy: owePurges,
  exportRecords: async (_engine, _snapshot, records) =>
    records.map(({ id, accounts, conversations, acceptedAt, hiddenAt, purged, cancelled }) => {
      const [registeredAt, expiredAt] = [formatInstant(acceptedAt), formatInstantOrNull(hiddenAt)];
      return { fields: { id, accounts, conversations, registeredAt, expiredAt, cancelled, purgedFrom: purged } };
    }),
};

export const externalSource: Source<StoredExternal> = {
  ...scheduled.reports,
  places: [place],
  beginPurge,

  chooseStores: onlyStore,
  admit,
  measure: async (...asked) =>
    (await scheduled.reports.measure(...asked)).map((each) => ({ ...each, waitsOnTarget: true })),
  async find(_engine, { store }, policy, id): Promise<StoredExternal[]> {
    const record = await EXTERNALS.findById(store.database, policy.namespace, id);
    const note = record?.lane === "purging" ? "It is destroyable, and waits for its purge." : undefined;
    return record?.policyId === policy.id ? [Object.assign(record, { note })] : [];
  },
};

/** A namespace's external ids live in one store, so that an id is unique: the default store if it can, else the first by name. */
export function onlyStore(open: Store[]): Store[] {
  const rank = ({ name }: Store): string => (name === "default" ? "" : name);
  return open.toSorted((first, second) => (rank(first) < rank(second) ? -1 : 1)).slice(0, 1);
}

async function admit(engine: Engine, { proposed }: Proposal): Promise<Admission> {
  const targets = currentVersion(proposed)?.spec.purge ?? [];
  if (targets.some((name) => engine.settings.purgeTargets[name]?.when === "destroy"))
    return { warnings: sharedKeyWarnings(engine, targets) };
  const message = "Every target has `when: hide`, which ignores holds. Name one with `when: destroy`.";
  return { objection: { reason: "NoDestroyingTarget", message } };
}
