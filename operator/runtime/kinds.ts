import type { Kind } from "../../engine/rules/resource.ts";
import { erasureRequest } from "../kinds/erasure/kind.ts";
import { legalHold } from "../kinds/hold/kind.ts";
import { dataMap } from "../kinds/map/kind.ts";
import { retentionMinimum } from "../kinds/minimum/kind.ts";
import { retentionPolicy } from "../kinds/policy/kind.ts";
import { isKeeping } from "./api.ts";
import type { KindDefinition } from "./kind.ts";

/** Every kind. A store is given them in this order, after those that keep records. */
export const KINDS: readonly KindDefinition[] = [dataMap, retentionPolicy, legalHold, retentionMinimum, erasureRequest];

/** Those that keep records come first, so that a hold is asked for before a shorter policy that comes with it. */
export const KINDS_IN_ORDER = KINDS.toSorted((first, second) => Number(isKeeping(second)) - Number(isKeeping(first)));

export function kindNamed(name: Kind): KindDefinition {
  const kind = KINDS.find((each) => each.name === name);
  if (!kind) throw new Error(`There is no kind named ${name}.`);
  return kind;
}

/** As "A, B or C". */
export function kindsInWords(): string {
  return new Intl.ListFormat("en-GB", { type: "disjunction" }).format(KINDS.map(({ name }) => name));
}
