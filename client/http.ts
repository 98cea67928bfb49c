import type { Problem } from "./wire.ts";

const REQUEST_TIMEOUT = 30_000;

export interface ApiOptions {
  /** Where the API is, without /v1. */
  url: string;
  /** A JWT, or a function that gives a current one. The function is called for every request. */
  token: string | (() => string | Promise<string>);
  fetch?: typeof fetch;
}

export interface Call {
  query?: Record<string, string | number | undefined>;
  body?: unknown;
  idempotencyKey?: string | undefined;
  /** In milliseconds. */
  timeout?: number | undefined;
}

/** An answer other than 2xx. A request that got no answer throws what fetch threw. */
export class LapseError extends Error {
  override readonly name = "LapseError";
  readonly status: number;
  readonly problem: Partial<Problem>;
  readonly retryAfterMilliseconds: number;

  constructor(response: Response, problem: Partial<Problem> = {}) {
    super(`HTTP ${response.status}: ${problem.detail ?? response.statusText}`);
    this.status = response.status;
    this.problem = problem;
    this.retryAfterMilliseconds = (Number(response.headers.get("retry-after")) || 0) * 1000;
  }
}

export async function tokenOf({ token }: ApiOptions): Promise<string> {
  return typeof token === "string" ? token : token();
}

export function urlOf(options: ApiOptions, segments: string[], query: Call["query"] = {}): URL {
  // URL parsers resolve these however they are escaped, so the request would reach another route.
  if (segments.some((segment) => /^\.{0,2}$/.test(segment))) {
    throw new RangeError('An id that is empty, "." or ".." cannot stand in a URL. Use another id.');
  }
  const url = new URL(`${options.url.replace(/\/+$/, "")}/v1/${segments.map(encodeURIComponent).join("/")}`);
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, String(value));
  return url;
}

export async function request<T>(options: ApiOptions, method: string, segments: string[], call: Call = {}): Promise<T> {
  const headers: Record<string, string> = { authorization: `Bearer ${await tokenOf(options)}` };
  if (call.body !== undefined) headers["content-type"] = "application/json";
  if (call.idempotencyKey !== undefined) headers["idempotency-key"] = call.idempotencyKey;
  const response = await (options.fetch ?? fetch)(urlOf(options, segments, call.query), {
    method,
    headers,
    body: JSON.stringify(call.body),
    cache: "no-store",
    signal: AbortSignal.timeout(call.timeout ?? REQUEST_TIMEOUT),
  });
  if (!response.ok) throw new LapseError(response, (await response.json().catch(() => undefined)) ?? undefined);
  return response.status === 204 ? (undefined as T) : response.json();
}

/** For `.catch`: turns "there is no such thing" into undefined. */
export function ifGone(error: unknown): undefined {
  if (error instanceof LapseError && error.status === 404) return undefined;
  throw error;
}

/** Whether the server refused for good. After any other failure, the request may or may not have taken effect. */
export function isRefusal(error: unknown): boolean {
  return error instanceof LapseError && error.status < 500 && error.status !== 429;
}

/** Doubles from a quarter of a second to 30 s. The jitter keeps devices from returning to a server all at once. */
export function backOff(failures: number, error?: unknown): number {
  const asked = error instanceof LapseError ? error.retryAfterMilliseconds : 0;
  return asked + Math.min(250 * 2 ** failures, 30_000) * (0.5 + Math.random() / 2);
}

/** Tries an idempotent request three times, and then about once a second until `patience` milliseconds have passed. */
export async function persistently<T>(attempt: () => Promise<T>, isFinal = isRefusal, patience = 0): Promise<T> {
  const giveUpAt = performance.now() + patience;
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      const pause = backOff(Math.min(failures, 2), error);
      const isWorthIt = (failures < 2 && pause <= 5000) || performance.now() + pause < giveUpAt;
      if (isFinal(error) || !isWorthIt) throw error;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
}
