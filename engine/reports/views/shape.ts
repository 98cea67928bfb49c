import type { Problem } from "../diagnosis/problem.ts";
import type { ChangeView } from "./changes.ts";
import type { MapView } from "./maps.ts";
import type { Obligation } from "./obligations.ts";
import type { PolicyView } from "./policies.ts";
import type { ScheduleRow } from "./schedule.ts";
import type { ChainView } from "./survey.ts";
import type { TableSize } from "./views.sql.ts";

/** All that the console and the report show, as plain data. It has no content, and no record's or subject's id. */
export interface Views {
  generatedAt: string;
  /** The period's days, in UTC. */
  days: string[];
  showsHolds: boolean;
  lagObjectiveSeconds: number;
  stores: { name: string; error: string | null }[];
  attention: Attention[];
  policies: PolicyView[];
  schedule: ScheduleRow[];
  tablesWithoutPolicy: (TableSize & { store: string })[];
  maps: MapView[];
  obligations: Obligation[];
  changes: ChangeView[];
  /** Null until they have been checked. */
  chains: ChainView[] | null;
}

/** One entry of the diagnosis. */
export interface Attention extends Omit<Problem, "message"> {
  /** A problem breaks a promise, or leaves it unproven. */
  isProblem: boolean;
  advice: string;
  policy?: { namespace: string; name: string } | undefined;
}
