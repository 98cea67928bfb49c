import { type Attributes, context, propagation, ROOT_CONTEXT, SpanStatusCode, trace } from "@opentelemetry/api";
import { causeOf } from "./log.ts";

/** A trace's context, in a form that a job can carry. */
export type TraceCarrier = Record<string, string>;

export function currentTrace(): TraceCarrier {
  const carrier: TraceCarrier = {};
  propagation.inject(context.active(), carrier);
  return carrier;
}

/** Runs `work` in a span, under the active one or under `parent`. */
export function traced<T>(
  name: string,
  attributes: Attributes,
  work: () => Promise<T>,
  parent?: TraceCarrier,
): Promise<T> {
  const within = parent ? propagation.extract(ROOT_CONTEXT, parent) : context.active();
  return trace.getTracer("lapse").startActiveSpan(name, { attributes }, within, async (span) => {
    try {
      return await work();
    } catch (error) {
      span.setStatus({ code: SpanStatusCode.ERROR, message: causeOf(error) });
      throw error;
    } finally {
      span.end();
    }
  });
}
