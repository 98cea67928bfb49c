import { type Attributes, type Counter, type Histogram, type HrTime, metrics, ValueType } from "@opentelemetry/api";
import { emptyResource } from "@opentelemetry/resources";
import {
  AggregationTemporality,
  type CollectionResult,
  DataPointType,
  type MetricData,
  type MetricProducer,
} from "@opentelemetry/sdk-metrics";
import { type Labels, METRICS, type MetricName } from "./metricCatalogue.ts";

const SECONDS_BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800, 21_600, 86_400];

export interface Reading {
  name: MetricName<"gauge">;
  labels: Attributes;
  value: number;
}

export function reading<Name extends MetricName<"gauge">>(
  name: Name,
  labels: Labels<Name>,
  value: number | boolean,
): Reading {
  return { name, labels, value: Number(value) };
}

/**
 * Records the metrics of the catalogue. Gauges bypass the SDK's instruments, which keep a series' last value for good:
 * a deleted policy or a former leader would go on alerting.
 */
export class Metrics implements MetricProducer {
  readonly #counters = new Map<string, Counter>();
  readonly #histograms = new Map<string, Histogram>();
  readonly #gauges = new Set<() => Reading[]>();

  count<Name extends MetricName<"counter">>(name: Name, labels: Labels<Name>, amount = 1): void {
    const counter =
      this.#counters.get(name) ?? metrics.getMeter("lapse").createCounter(name, { description: METRICS[name].help });
    this.#counters.set(name, counter);
    counter.add(amount, labels);
  }

  observe<Name extends MetricName<"histogram">>(name: Name, labels: Labels<Name>, milliseconds: number): void {
    let histogram = this.#histograms.get(name);
    if (!histogram) {
      const options = { description: METRICS[name].help, advice: { explicitBucketBoundaries: SECONDS_BUCKETS } };
      histogram = metrics.getMeter("lapse").createHistogram(name, options);
      this.#histograms.set(name, histogram);
    }
    histogram.record(Math.max(0, milliseconds) / 1000, labels);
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
    const time: HrTime = [Math.floor(Date.now() / 1000), 0];
    const gauges = [...Map.groupBy(this.readings(), ({ name }) => name)].map(
      ([name, readings]): MetricData => ({
        descriptor: { name, description: METRICS[name].help, unit: "", valueType: ValueType.DOUBLE },
        aggregationTemporality: AggregationTemporality.CUMULATIVE,
        dataPointType: DataPointType.GAUGE,
        dataPoints: readings.map(({ labels, value }) => ({
          startTime: time,
          endTime: time,
          attributes: labels,
          value,
        })),
      }),
    );
    const scopeMetrics = gauges.length > 0 ? [{ scope: { name: "lapse" }, metrics: gauges }] : [];
    return { resourceMetrics: { resource: emptyResource(), scopeMetrics }, errors: [] };
  }
}
