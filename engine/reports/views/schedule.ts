// The retention record that an auditor asks for.

import { stringify } from "csv-stringify/sync";
import type { MapNode } from "../../expiry/reporting.ts";
import type { About } from "../../rules/about.ts";
import { isSameTable } from "../../rules/sqlName.ts";
import type { MapView } from "./maps.ts";
import type { PolicyView } from "./policies.ts";

export interface ScheduleRow extends About {
  namespace: string;
  /** A table's name, or a kind of record. */
  data: string;
  /** The period that applies, in one sentence. Names from the database are in backticks. */
  period: string;
  details: string;
  onErasure: string;
  /** These are null for a table that only the map names. */
  policy: string | null;
  state: PolicyView["state"] | null;
  version: number | null;
  inForceAt: string | null;
  changedBy: string | null;
  approvedBy: string | null;
}

const NO_POLICY = { policy: null, state: null, version: null, inForceAt: null, changedBy: null, approvedBy: null };

function flatten(nodes: readonly MapNode[]): MapNode[] {
  return nodes.flatMap((node) => [node, ...flatten(node.children)]);
}

/** A row for each policy, and one for each mapped table that has none. */
export function scheduleOf(policies: readonly PolicyView[], maps: readonly MapView[]): ScheduleRow[] {
  const mapped = maps.flatMap(({ namespace, roots }) =>
    [...new Map(flatten(roots).map(({ table, erase }) => [table, erase]))].map(([data, onErasure]) => ({
      namespace,
      data,
      onErasure,
    })),
  );
  const isAlike = (
    first: Pick<ScheduleRow, "namespace" | "data">,
    second: Pick<ScheduleRow, "namespace" | "data">,
  ): boolean => first.namespace === second.namespace && isSameTable(first.data, second.data);
  const governed = policies.map(({ namespace, name, about, state, overruling, versions: [current] }): ScheduleRow => {
    const {
      subject: data = "Unknown",
      summary = "No rule that Lapse can read is in force.",
      details = [],
      onErasure,
    } = current?.rule ?? {};
    const bases = new Set([about.legalBasis, ...overruling.map(({ legalBasis }) => legalBasis)].filter(Boolean));
    const erased = mapped.find((each) => isAlike(each, { namespace, data }))?.onErasure ?? onErasure;
    const unlessKept = overruling.length > 0 && !erased?.startsWith("Kept") ? ", once no minimum keeps it" : "";
    return {
      namespace,
      data,
      ...about,
      legalBasis: [...bases].join("; ") || undefined,
      period: state === "deleted" ? "The policy was deleted, and ends nothing new." : summary,
      details: state === "deleted" ? "" : details.join(" "),
      onErasure: erased ? erased + unlessKept : "Nothing: it has not opted in",
      policy: name,
      state,
      version: current?.version ?? null,
      inForceAt: current?.inForceAt ?? null,
      changedBy: current?.by ?? null,
      approvedBy: current?.approvedBy ?? null,
    };
  });
  const unlimited = mapped
    .filter((each) => !governed.some((row) => row.state !== "deleted" && isAlike(row, each)))
    .map((each) => ({ ...each, ...NO_POLICY, period: "No policy of its own gives its rows an age.", details: "" }));
  return [...governed, ...unlimited];
}

const HEADINGS: Record<keyof ScheduleRow, string> = {
  namespace: "Namespace",
  data: "Data",
  purpose: "Purpose",
  legalBasis: "Legal basis",
  owner: "Owner",
  period: "Period",
  details: "Details",
  onErasure: "On an erasure request",
  policy: "Policy",
  state: "State",
  version: "Version",
  inForceAt: "In force from",
  changedBy: "Changed by",
  approvedBy: "Approved by",
};

export function scheduleCsv(rows: readonly ScheduleRow[]): string {
  const plain = rows.map((row) => ({
    ...row,
    ...Object.fromEntries(
      (["period", "details", "onErasure"] as const).map((field) => [field, row[field].replaceAll("`", "")]),
    ),
  }));
  return stringify(plain, {
    header: true,
    columns: HEADINGS,
    bom: true,
    escape_formulas: true,
    record_delimiter: "windows",
    quoted_match: /[\r\n]/,
  });
}
