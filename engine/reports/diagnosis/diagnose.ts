import type { ErasureReport } from "../../erasures/report.ts";
import type { Objection } from "../../expiry/reporting.ts";
import { formatInstantOrNull } from "../../rules/instant.ts";
import { keyOf } from "../../rules/resource.ts";
import { type Filed, unmetIn } from "../filed.ts";
import { CAUSES } from "./causes.ts";
import { erasureSymptoms } from "./erasures.ts";
import { policySymptoms } from "./policies.ts";
import { ERASURE, POLICY, type Problem, type Subject, type Symptom } from "./problem.ts";
import { resourceSymptoms } from "./resources.ts";
import { archiveSymptoms, type KnownStore, storeSymptoms } from "./stores.ts";

/** What is known of an installation. A caller leaves out what it has not looked at. */
export interface Known {
  now: number;
  lagObjective: number;
  stores: readonly KnownStore[];
  filed?: readonly Filed[];
  erasures?: readonly ErasureReport[];
  badFiles?: readonly string[];
  /** What Lapse's own tables break in the databases that they are in. */
  harms?: readonly (Objection & { database: string })[];
  /** What is wrong with a store's audit log. */
  chains?: readonly { store: string; fault: string }[];
}

const KINDS_IN_WORDS: Record<string, string> = {
  [POLICY]: "Policy",
  [ERASURE]: "Erasure request",
  LegalHold: "Legal hold",
  RetentionMinimum: "Minimum",
  DataMap: "Map",
  PurgeTarget: "Purge target",
};

/** A file may be named after a hold, and its error may quote one. */
const SECRET_KINDS = ["LegalHold", ERASURE, "Folder"];
const ORDER = Object.keys(CAUSES);

/**
 * Everything that is wrong, or worth knowing, most serious first. Conditions, commands, pages and metrics all show this list.
 * Without `showSecrets`, it names no hold or erasure, and quotes none.
 */
export function diagnose(known: Known, showSecrets = false): Problem[] {
  const { now, lagObjective, stores, filed = [], erasures = [], badFiles = [], harms = [], chains = [] } = known;
  const wide = [...folderSymptoms(badFiles, stores), ...stores.flatMap(storeSymptoms)];
  const stoppedIn = (store: string): Set<string> =>
    new Set(wide.flatMap(({ stores, policies = [] }) => (stores?.includes(store) ? policies : [])));
  const inStores = [
    ...wide,
    ...stores.flatMap(({ name, report }) => (report ? policySymptoms(report, stoppedIn(name), lagObjective) : [])),
    ...stores.flatMap(({ report }) => (report ? archiveSymptoms(report, lagObjective) : [])),
  ];
  const symptoms = [
    ...withResources(inStores, filed, now),
    ...erasures.flatMap((report) => erasureSymptoms(report, now)),
    ...harms.map(
      ({ database, ...harm }): Symptom => ({
        ...harm,
        cause: "HarmsDatabase",
        subject: { kind: "Database", name: `of ${database}` },
        state: "is affected by Lapse's tables",
      }),
    ),
    ...chains.map(({ store, fault }): Symptom => {
      const message = `${fault} ${CAUSES.AuditBroken.fix}`;
      return {
        cause: "AuditBroken",
        subject: { kind: "Store", name: store },
        state: "has an audit log that does not verify",
        message,
        stores: [store],
      };
    }),
  ];
  // Several stores may show the same.
  const alike = Map.groupBy(symptoms, ({ cause, subject, message }) => JSON.stringify([cause, subject, message]));
  return [...alike.values()]
    .map((same) => problemOf(same, showSecrets))
    .sort((first, second) => ORDER.indexOf(first.cause) - ORDER.indexOf(second.cause));
}

function folderSymptoms(badFiles: readonly string[], stores: readonly KnownStore[]): Symptom[] {
  if (badFiles.length === 0) return [];
  const policies = stores.flatMap(({ report }) => report?.policies.map(({ policy }) => keyOf(policy)) ?? []);
  const message = `${badFiles.join(" ")} Nothing is destroyed until that is mended, since the file may be a hold.`;
  const state = "has a file that cannot be read";
  return [
    { cause: "BadFile", subject: { kind: "Folder" }, state, message, policies, stores: stores.map(({ name }) => name) },
  ];
}

/** Adds what resources say. A policy that is not Ready for a cause that the stores show too is no second problem. */
function withResources(inStores: readonly Symptom[], filed: readonly Filed[], now: number): Symptom[] {
  const policies = new Map(filed.flatMap((each) => (each.kind === POLICY ? [[keyOf(each), each] as const] : [])));
  const isDown = inStores.some(({ cause }) => cause === "StoreDown");
  const waiting = [...policies].flatMap(([key, each]) =>
    isDown && unmetIn(each, "Ready")?.reason === "StoreUnavailable" ? key : [],
  );
  const explained = new Set(waiting.map((key) => `${key} StoreUnavailable`));
  const joined = inStores.map((symptom): Symptom => {
    const { cause, subject, reason = cause, policies: [key = ""] = [] } = symptom;
    if (cause === "StoreDown") return { ...symptom, policies: waiting };
    if (subject.kind !== POLICY) return symptom;
    explained.add(`${key} ${reason}`);
    const noticed = policies.get(key)?.unmet.filter((each) => each.reason === reason) ?? [];
    return { ...symptom, since: symptom.since ?? Math.min(...noticed.map(({ since }) => since)) };
  });
  const isExplained = ({ policies: [key] = [], reason }: Symptom): boolean => explained.has(`${key} ${reason}`);
  return [...joined, ...filed.flatMap((each) => resourceSymptoms(each, now)).filter((each) => !isExplained(each))];
}

function problemOf(same: readonly Symptom[], showSecrets: boolean): Problem {
  const { cause, reason = cause, state, subject: named, message } = same[0] as Symptom;
  const { severity, means, fix } = CAUSES[cause];
  const isHidden = !showSecrets && SECRET_KINDS.includes(named.kind);
  const subject = isHidden ? { ...named, name: null } : named;
  return {
    cause,
    severity,
    reason,
    subject,
    title: `${subjectInWords(subject)} ${state}`,
    message: message === undefined || isHidden ? `${means} ${fix}` : message,
    since: formatInstantOrNull(Math.min(...same.map(({ since }) => since ?? Infinity))),
    stores: [...new Set(same.flatMap(({ stores = [] }) => stores))],
    policies: [...new Set(same.flatMap(({ policies = [] }) => policies))],
  };
}

function subjectInWords({ kind, namespace, name }: Subject): string {
  const word = KINDS_IN_WORDS[kind] ?? kind;
  if (kind === "Folder") return "The folder of manifests";
  if (kind === "Namespace") return namespace === "*" ? "Every namespace" : `${word} ${namespace}`;
  if (name === null) return `${word} in namespace ${namespace}`;
  return `${word} ${namespace === undefined ? name : `${namespace}/${name}`}`;
}
