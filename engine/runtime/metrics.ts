import { type Attributes, type HrTime, ValueType } from "@opentelemetry/api";
import { emptyResource } from "@opentelemetry/resources";
import {
  AggregationTemporality,
  type CollectionResult,
  DataPointType,
  type Histogram,
  type MetricData,
  type MetricProducer,
} from "@opentelemetry/sdk-metrics";
import { type Labels, METRICS, type MetricName } from "./metricCatalogue.ts";

const SECONDS_BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800, 21_600, 86_400];

interface Series<Value> {
  name: keyof typeof METRICS;
  labels: Attributes;
  value: Value;
}

export type Reading = Series<number>;

export function reading<Name extends MetricName<"gauge">>(
  name: Name,
  labels: Labels<Name>,
  value: number | boolean,
): Reading {
  return { name, labels, value: Number(value) };
}

function seriesIn<Value>(
  all: Map<string, Series<Value>>,
  name: Reading["name"],
  labels: Attributes,
  start: () => Value,
): Series<Value> {
  const key = JSON.stringify([name, Object.entries(labels).sort()]);
  const series = all.get(key) ?? { name, labels, value: start() };
  all.set(key, series);
  return series;
}

function hrTime(milliseconds: number): HrTime {
  return [Math.floor(milliseconds / 1000), (milliseconds % 1000) * 1e6];
}

/**
 * Records the metrics of the catalogue, and hands them to the SDK's exporters. The SDK's own instruments do not suit:
 * a gauge keeps its last value for good, so a former leader would go on alerting, and a histogram takes one value a call.
 */
export class Metrics implements MetricProducer {
  readonly #startTime = hrTime(Date.now());
  readonly #counters = new Map<string, Series<number>>();
  readonly #histograms = new Map<string, Series<Histogram & { sum: number }>>();
  readonly #gauges = new Set<() => Reading[]>();

  count<Name extends MetricName<"counter">>(name: Name, labels: Labels<Name>, amount = 1): void {
    seriesIn(this.#counters, name, labels, () => 0).value += amount;
  }

  /** Records one duration, or a batch of them, given in milliseconds. */
  observe<Name extends MetricName<"histogram">>(
    name: Name,
    labels: Labels<Name>,
    durations: number | readonly number[],
  ): void {
    const empty = (): Histogram & { sum: number } => ({
      buckets: { boundaries: SECONDS_BUCKETS, counts: [0, ...SECONDS_BUCKETS.map(() => 0)] },
      count: 0,
      sum: 0,
    });
    const { value } = seriesIn(this.#histograms, name, labels, empty);
    const { counts } = value.buckets;
    for (const milliseconds of typeof durations === "number" ? [durations] : durations) {
      const seconds = Math.max(0, milliseconds) / 1000;
      let bucket = 0;
      while (seconds > (SECONDS_BUCKETS[bucket] ?? Infinity)) bucket++;
      counts[bucket] = (counts[bucket] ?? 0) + 1;
      value.count++;
      value.sum += seconds;
    }
  }

  /** Asks `read` at each collection, until `signal` aborts. */
  report(read: () => Reading[], signal: AbortSignal): void {
    if (signal.aborted) return;
    this.#gauges.add(read);
    signal.addEventListener("abort", () => this.#gauges.delete(read), { once: true });
  }

  readings(): Reading[] {
    return [...this.#gauges].flatMap((read) => read());
  }

  async collect(): Promise<CollectionResult> {
    const times = { startTime: this.#startTime, endTime: hrTime(Date.now()) };
    const types = { counter: DataPointType.SUM, gauge: DataPointType.GAUGE, histogram: DataPointType.HISTOGRAM };
    const all = [...this.#counters.values(), ...this.#histograms.values(), ...this.readings()];
    const metrics = [...Map.groupBy(all, ({ name }) => name)].map(([name, series]) => ({
      descriptor: { name, description: METRICS[name].help, unit: "", valueType: ValueType.DOUBLE },
      aggregationTemporality: AggregationTemporality.CUMULATIVE,
      dataPointType: types[METRICS[name].type],
      isMonotonic: true,
      dataPoints: series.map(({ labels, value }) => ({ ...times, attributes: labels, value: structuredClone(value) })),
    }));
    const scopeMetrics = metrics.length > 0 ? [{ scope: { name: "lapse" }, metrics: metrics as MetricData[] }] : [];
    return { resourceMetrics: { resource: emptyResource(), scopeMetrics }, errors: [] };
  }
}
