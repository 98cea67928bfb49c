import { dueBefore } from "../../engine/expiry/forecast.ts";
import { cleanupName } from "../../engine/expiry/tombstones.sql.ts";
import type { StoreReport } from "../../engine/reports/status.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { type Reading, reading } from "../../engine/runtime/metrics.ts";
import { noFindings } from "../../engine/sweep/sweep.ts";
import type { Context } from "../runtime/context.ts";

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
    const oldest = Math.min(...owed.map(({ owedSince }) => owedSince));
    const deadLetters = owed.reduce((sum, each) => sum + each.deadLetters, 0);
    readings.push(
      reading("lapse_purge_oldest_seconds", labels, (state.now - oldest) / SECOND),
      reading("lapse_purge_dead_letters", labels, deadLetters),
    );
  }
  // A name that was re-created for another source has two rows, and one series.
  for (const parts of Map.groupBy(policies, ({ policy }) => `${policy.namespace}/${policy.name}`).values()) {
    const labels = { store, tenant: parts[0]?.policy.namespace ?? "", policy: parts[0]?.policy.name ?? "" };
    const due = sumOf(parts, (part) => part.due);
    const held = sumOf(parts, (part) => part.held);
    readings.push(reading("lapse_oldest_overdue_seconds", labels, Math.max(...parts.map(({ lag }) => lag)) / SECOND));
    if (!parts.some(({ isUnknown }) => isUnknown))
      readings.push(reading("lapse_due_records", labels, due), reading("lapse_held_records", labels, held));
    for (const [cause, rows] of parts.flatMap(({ blockedBy }) => Object.entries(blockedBy)))
      readings.push(reading("lapse_blocked_records", { ...labels, cause }, rows));
    for (const [within, span] of Object.entries({ "5m": 5 * MINUTE, "1h": HOUR, "24h": DAY })) {
      const records = sumOf(parts, ({ forecast }) => dueBefore(forecast, state.now + span));
      readings.push(reading("lapse_forecast_records", { ...labels, within }, records));
    }
  }
  return readings;
}
