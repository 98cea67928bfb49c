import { coversPolicy, type Minimum } from "../../rules/minimum.ts";
import { currentVersion } from "../../rules/rules.ts";
import { isSameTable } from "../../rules/sqlName.ts";
import type { PolicyReport } from "../status.ts";

/** A minimum that may keep a policy's records for longer than the policy says. */
export interface Overruling extends Pick<Minimum, "name" | "reason" | "minAge" | "legalBasis"> {
  /** It keeps every record, by the policy's own clock. Its age is then the one that applies. */
  isWhole: boolean;
}

/** The longest comes first. */
export function overrulingOf({ policy, minimums: measured }: PolicyReport, minimums: readonly Minimum[]): Overruling[] {
  const { messages, external, table } = currentVersion(policy)?.spec ?? {};
  const ages = messages
    ? [messages.maxAge, messages.groupMaxAge, messages.storyMaxAge]
    : [(external ?? table)?.maxAge ?? 0];
  return minimums
    .flatMap((minimum): Overruling | [] => {
      const { name, reason, minAge, legalBasis } = minimum;
      const ways = measured?.filter((each) => each.name === name) ?? [];
      // Only the catalog can say which rows it covers. While the policy is stopped, the table's name has to do.
      const isNamed = !measured && table && minimum.table && isSameTable(table.name, minimum.table.name);
      const isWhole = coversPolicy(minimum, policy) || ways.some((each) => each.isWhole);
      const bears = isWhole ? minAge > Math.min(...ages) : ways.length > 0 || isNamed;
      return bears ? { name, reason, minAge, legalBasis, isWhole } : [];
    })
    .sort((first, second) => second.minAge - first.minAge);
}
