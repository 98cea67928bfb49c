import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { PrometheusSerializer } from "@opentelemetry/exporter-prometheus";
import { SECOND } from "../../engine/rules/duration.ts";
import { Metrics, type Reading, reading } from "../../engine/runtime/metrics.ts";

const LAST_GOOD = "lapse_last_good_run_timestamp_seconds";

/** For node_exporter's textfile collector. The time of the last good run comes from the file, so it outlasts an outage of the store. */
export async function writeMetricsFile(file: string, isGood: boolean, readings: readonly Reading[]): Promise<void> {
  const now = Math.floor(Date.now() / SECOND);
  const earlier = existsSync(file) ? new RegExp(`^${LAST_GOOD} (\\d+)`, "m").exec(readFileSync(file, "utf8"))?.[1] : 0;
  const times = [
    reading("lapse_last_run_timestamp_seconds", {}, now),
    reading(LAST_GOOD, {}, isGood ? now : Number(earlier ?? 0)),
  ];
  const metrics = new Metrics();
  metrics.report(() => [...times, ...readings], new AbortController().signal);
  const serializer = new PrometheusSerializer(undefined, false, undefined, true, true);
  // The collector must never read half a file.
  writeFileSync(`${file}.${process.pid}`, serializer.serialize((await metrics.collect()).resourceMetrics));
  renameSync(`${file}.${process.pid}`, file);
}
