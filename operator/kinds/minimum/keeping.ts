import { z } from "zod";
import { unreleased, wasReleased } from "../../../engine/holds/ruleTable.ts";
import { minimumTable, type StoredMinimum } from "../../../engine/minimums/minimums.sql.ts";
import { placeMinimum, stopsNamespace, storesToKeep } from "../../../engine/minimums/write.ts";
import { isMoved, type MinimumSpec, minimumSpec, type WrittenMinimum } from "../../../engine/rules/minimum.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import type { Keeping } from "../../runtime/api.ts";
import { parseBackup } from "../../stores/ruleBackups.ts";

/** The backup of a minimum that has been Active. */
export const minimumBackup = z.object({
  uid: z.string(),
  spec: z.custom<WrittenMinimum>((spec) => minimumSpec.safeParse(spec).success),
});

export type MinimumBackup = z.output<typeof minimumBackup>;

function isInForce(rules: Rules, name: string, spec: MinimumSpec): boolean {
  const stored = rules.minimums.find((each) => each.name === name);
  return stored !== undefined && !isMoved(spec, stored) && stored.minAge >= spec.minAge;
}

export const minimumKeeping: Keeping<MinimumSpec, StoredMinimum> = {
  table: minimumTable,
  isInForce,
  isForOtherStore(engine, store, namespace, spec): boolean {
    // If it names a store that does not exist, any store may be the one that was meant.
    const stores = storesToKeep(engine, namespace, spec, [store]);
    return stores.length > 0 && !stores.includes(store);
  },
  addToBackup(backup, stored): string | undefined {
    const [minimum, earlier] = [minimumBackup.safeParse(stored).data, parseBackup(minimumBackup, backup)];
    if (!minimum || !stored.isEffective) return backup;
    const ageOf = ({ spec }: MinimumBackup): number => minimumSpec.parse(spec).minAge;
    return backup === undefined || (earlier && ageOf(minimum) >= ageOf(earlier)) ? JSON.stringify(minimum) : backup;
  },
  async placeAsFollower(engine, store, { namespace, name, uid, written, spec }): Promise<boolean> {
    const history = await minimumTable.named(store.database, namespace, name);
    if (wasReleased(history, uid)) return true;
    if (storesToKeep(engine, namespace, spec, [store]).length === 0) return false;
    const current = unreleased(history);
    const before = minimumSpec.safeParse(current?.spec).data;
    // Only a spec that keeps more replaces the stored one. Otherwise two instances would overwrite each other for ever.
    const adds = !before || (!isMoved(before, spec) && (before.minAge < spec.minAge || isMoved(spec, before)));
    if (adds || (current?.uid === uid && !current.isEffective)) {
      const { objection } = await placeMinimum(engine, store, { namespace, name, uid, spec: written });
      if (stopsNamespace(objection)) return false;
    }
    return isInForce((await store.snapshot(namespace)).rules, name, spec);
  },
};
