import { dueBefore } from "../../engine/expiry/forecast.ts";
import { cleanupName } from "../../engine/expiry/tombstones.sql.ts";
import type { StoreReport } from "../../engine/reports/status.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { isInEffect } from "../../engine/rules/status.ts";
import { type Reading, reading } from "../../engine/runtime/metrics.ts";
import { noFindings } from "../../engine/sweep/findings.ts";
import type { Context } from "../runtime/context.ts";
import { isActive } from "../kinds/hold/survey.ts";

/** Anyone who can reach /metrics can read these, so a hold goes by its resource's uid and never by its name. */
export function resourceGauges(
  { policies, holds, minimums, erasures }: Context,
  orphanedHolds: readonly { namespace: string; uid: string }[],
): Reading[] {
  const readings = orphanedHolds.map(({ namespace, uid }) =>
    reading("lapse_hold_orphaned", { tenant: namespace, hold: uid }, 1),
  );
  for (const { metadata, status } of policies.all()) {
    for (const condition of status?.conditions ?? []) {
      const labels = { tenant: metadata.namespace, policy: metadata.name, reason: condition.reason };
      if (condition.type === "Ready") readings.push(reading("lapse_policy_ready", labels, isInEffect(condition)));
      if (condition.type === "OnTime") readings.push(reading("lapse_policy_on_time", labels, isInEffect(condition)));
    }
  }
  for (const hold of holds.all()) {
    const conditions = hold.status?.conditions ?? [];
    if (conditions.some(({ reason }) => reason === "Released" || reason === "Releasing")) continue;
    const labels = { tenant: hold.metadata.namespace, hold: hold.metadata.uid };
    readings.push(reading("lapse_hold_active", labels, isActive(hold)));
    readings.push(
      reading(
        "lapse_hold_complete",
        labels,
        !conditions.some(({ type, status }) => type === "Complete" && status === "False"),
      ),
    );
    readings.push(reading("lapse_hold_protected", labels, holds.findingOn(hold, "Protected")?.status === "True"));
  }
  for (const minimum of minimums.all()) {
    const { namespace: tenant, name } = minimum.metadata;
    if (!minimums.findingOn(minimum, "Active")?.reason.startsWith("Releas"))
      readings.push(reading("lapse_minimum_active", { tenant, minimum: name }, isActive(minimum)));
  }
  for (const erasure of erasures.all()) {
    const { metadata, status } = erasure;
    const reasons = status?.conditions?.map(({ reason }) => reason) ?? [];
    if (reasons.some((reason) => ["DryRun", "Withdrawn", "Complete"].includes(reason))) continue;
    const since = Math.min(
      Date.parse(metadata.creationTimestamp),
      Date.parse(status?.effectiveAt ?? metadata.creationTimestamp),
    );
    const labels = {
      tenant: metadata.namespace,
      erasure: metadata.uid,
      waits_on: reasons.includes("LegalObligation") ? "obligation" : "work",
    };
    readings.push(reading("lapse_erasure_open_seconds", labels, (Date.now() - since) / SECOND));
  }
  return readings;
}

export function healthGauges({ engine, health }: Context): Reading[] {
  return [...engine.stores.values()].flatMap((store) => {
    const labels = { store: store.name };
    const state = health.stateOf(store);
    if (!state) return [reading("lapse_store_up", labels, 0)];
    return [
      reading("lapse_store_up", labels, 1),
      reading("lapse_rules_confirmed", labels, state.confirmed && state.waitingNamespaces.length === 0),
      reading("lapse_clock_skew_seconds", labels, state.skew / SECOND),
      reading("lapse_replica_lag_seconds", labels, (state.replicaLag ?? 0) / SECOND),
      ...state.paused.map((tenant) => reading("lapse_paused", { ...labels, tenant }, 1)),
    ];
  });
}

export function reportGauges({ store: { name: store }, state, policies, cleanups, lastSweep }: StoreReport): Reading[] {
  const readings = [
    reading("lapse_sweep_age_seconds", { store }, (state.now - (lastSweep?.writtenAt ?? state.createdAt)) / SECOND),
  ];
  for (const [kind, count] of Object.entries(lastSweep?.value ?? noFindings()))
    readings.push(reading("lapse_sweep_findings", { store, kind }, count));
  for (const [kind, owed] of Map.groupBy(cleanups, (summary) => summary.kind)) {
    const labels = { store, target: cleanupName(kind) };
    readings.push(
      reading(
        "lapse_purge_oldest_seconds",
        labels,
        (state.now - Math.min(...owed.map(({ owedSince }) => owedSince))) / SECOND,
      ),
    );
    readings.push(
      reading(
        "lapse_purge_dead_letters",
        labels,
        owed.reduce((sum, { deadLetters }) => sum + deadLetters, 0),
      ),
    );
  }
  // A name that was re-created for another source has two rows, and one series.
  for (const parts of Map.groupBy(policies, ({ policy }) => `${policy.namespace}/${policy.name}`).values()) {
    const labels = { store, tenant: parts[0]?.policy.namespace ?? "", policy: parts[0]?.policy.name ?? "" };
    const sum = (count: (part: (typeof parts)[number]) => number): number =>
      parts.reduce((total, part) => total + count(part), 0);
    readings.push(
      reading("lapse_oldest_overdue_seconds", labels, Math.max(...parts.map(({ lag }) => lag)) / SECOND),
      reading(
        "lapse_due_records",
        labels,
        sum(({ due }) => due),
      ),
      reading(
        "lapse_held_records",
        labels,
        sum(({ held }) => held),
      ),
      ...parts.flatMap(({ blockedBy }) =>
        Object.entries(blockedBy).map(([cause, rows]) => reading("lapse_blocked_records", { ...labels, cause }, rows)),
      ),
      ...Object.entries({ "5m": 5 * MINUTE, "1h": HOUR, "24h": DAY }).map(([within, span]) =>
        reading(
          "lapse_forecast_records",
          { ...labels, within },
          sum(({ forecast }) => dueBefore(forecast, state.now + span)),
        ),
      ),
    );
  }
  return readings;
}
