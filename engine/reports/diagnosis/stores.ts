// What stops a whole store or namespace, however many policies that is.

import { EVERY_NAMESPACE } from "../../db/store.ts";
import { cleanupName } from "../../expiry/tombstones.sql.ts";
import { keyOf, splitKey } from "../../rules/resource.ts";
import type { PolicyReport, StoreReport } from "../status.ts";
import { CAUSES } from "./causes.ts";
import { POLICY, type Symptom } from "./problem.ts";

export interface KnownStore {
  name: string;
  /** Why it could not be read. */
  error?: string | undefined;
  report?: StoreReport | undefined;
  keyringTrouble?: string | undefined;
  isSkewed?: boolean | undefined;
}

/** A deleted policy still keeps its promises to the records that it accepted. */
export function isAtWork({ policy, due, held, forecast }: PolicyReport): boolean {
  return !policy.deleted || due + held + forecast.length > 0;
}

export function storeSymptoms({ name, error, report, keyringTrouble, isSkewed }: KnownStore): Symptom[] {
  const keysOf = (isTouched: (part: PolicyReport) => boolean): string[] =>
    report?.policies.filter((part) => isAtWork(part) && isTouched(part)).map(({ policy }) => keyOf(policy)) ?? [];
  const whole = { subject: { kind: "Store", name }, stores: [name], policies: keysOf(() => true) };
  const inNamespace = (namespace: string): Pick<Symptom, "subject" | "stores" | "policies"> => ({
    subject: { kind: "Namespace", namespace },
    stores: [name],
    policies: keysOf(({ policy }) => [EVERY_NAMESPACE, policy.namespace].includes(namespace)),
  });
  if (error !== undefined)
    return [{ ...whole, cause: "StoreDown", reason: "StoreUnavailable", state: "cannot be read", message: error }];
  const found: Symptom[] = [];
  if (keyringTrouble) found.push({ ...whole, cause: "NoKeyring", state: "has no keyring", message: keyringTrouble });
  if (!report) return found;

  const { state, pauses, policies, cleanups } = report;
  if (state.readOnlyBy === "server") found.push({ ...whole, cause: "ReadOnly", state: "is read-only" });
  if (state.hasAuditGap)
    found.push({ ...whole, policies: [], cause: "AuditGap", state: "has lost the end of its audit log" });
  const { throttleFailure } = report.pace;
  if (throttleFailure)
    found.push({
      ...whole,
      policies: [],
      cause: "ThrottleFailing",
      state: "is not throttled",
      message: `Its throttleQuery fails: ${throttleFailure}.`,
    });
  if (isSkewed) found.push({ ...whole, cause: "ClockSkew", state: "has a wrong clock" });
  const unconfirmed = { cause: "Unconfirmed", reason: "RulesUnconfirmed", state: "waits for its rules" } as const;
  if (!state.confirmed) found.push({ ...whole, ...unconfirmed });
  else found.push(...state.waitingNamespaces.map((namespace) => ({ ...inNamespace(namespace), ...unconfirmed })));
  for (const { namespace, at, by, reason } of pauses) {
    const command = `lapse resume${namespace === EVERY_NAMESPACE ? "" : ` -n ${namespace}`}`;
    const message = `It was paused by ${by}${reason ? ` (${reason})` : ""}, so nothing is destroyed. To lift that, run \`${command}\`.`;
    found.push({ ...inNamespace(namespace), cause: "Paused", state: "is paused", message, since: at });
  }
  const stopped = [
    ...state.unreadableHolds.map((flag) => splitKey(flag).namespace),
    ...policies.flatMap(({ policy, stoppedBy }) => (stoppedBy === "unreadableHold" ? policy.namespace : [])),
  ];
  for (const namespace of new Set(stopped))
    found.push({ ...inNamespace(namespace), cause: "NamespaceStopped", reason: "UnreadableHold", state: "is stopped" });
  const failing = cleanups.filter(({ lastCause }) => lastCause !== null);
  for (const [kind, owed] of Map.groupBy(failing, (each) => each.kind))
    found.push({
      cause: "PurgeFailing",
      subject: { kind: "PurgeTarget", name: cleanupName(kind) },
      state: "fails",
      message: `Removing copies from ${cleanupName(kind)} fails (${owed[0]?.lastCause}). Lapse keeps trying. Mend the target, and run \`lapse purge retry\`.`,
      since: Math.min(...owed.map(({ owedSince }) => owedSince)),
      stores: [name],
      policies: policies.flatMap(({ policy }) =>
        owed.some(({ policyId }) => policyId === policy.id) ? keyOf(policy) : [],
      ),
    });
  return found;
}

/** An archive outlives its policy, so this is said of deleted ones too. */
export function archiveSymptoms({ store, state, policies, archives }: StoreReport, objective: number): Symptom[] {
  return archives.flatMap(({ policyId, target, failure, since }): Symptom | [] => {
    const { policy } = policies.find((each) => each.policy.id === policyId) ?? {};
    if (!policy || (failure === null && state.now - since <= objective)) return [];
    const subject = { kind: POLICY, namespace: policy.namespace, name: policy.name };
    const about = { subject, stores: [store.name], policies: [keyOf(policy)], since };
    if (failure === null)
      return { ...about, cause: "Late", reason: "Lagging", state: `has files in ${target} that are overdue` };
    const message = `The archive target ${target} fails: ${failure} ${CAUSES.ArchiveFailing.fix}`;
    return { ...about, cause: "ArchiveFailing", state: "has an archive that fails", message };
  });
}
