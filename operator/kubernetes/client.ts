import {
  type Configuration,
  createConfiguration,
  type KubeConfig,
  type RequestContext,
  type ResponseContext,
  ServerConfiguration,
  type V1ListMeta,
} from "@kubernetes/client-node";
import { SECOND } from "../../engine/rules/duration.ts";

const PAGE_SIZE = 200;
/** The client would open a TLS connection for each request. Reuse is brief, so that a dead connection is soon dropped. */
const SHARE_CONNECTIONS_FOR = 4 * SECOND;

export const FIELD_MANAGER = "lapse-operator";

/** The API server's refusal. The client's own error quotes the whole response, which does not belong in a log. */
export class KubernetesError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(`The Kubernetes API answered ${code}: ${message}`);
    this.code = code;
  }
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof KubernetesError && codes.includes(error.code);
}

/** For the generated clients: each request ends at its time-out, and none is sent once `signal` aborts. */
export function connect(config: KubeConfig, signal?: AbortSignal, timeout = 15 * SECOND): Configuration {
  const server = config.getCurrentCluster()?.server;
  if (!server) throw new Error("The kubeconfig names no cluster. Set its current-context.");
  let shared: { pool: ReturnType<RequestContext["getDispatcher"]>; until: number } | undefined;
  return createConfiguration({
    baseServer: new ServerConfiguration(server, {}),
    authMethods: { default: config },
    promiseMiddleware: [
      {
        async pre(request) {
          if (!shared || performance.now() > shared.until) {
            shared = { pool: request.getDispatcher(), until: performance.now() + SHARE_CONNECTIONS_FOR };
          }
          if (shared.pool) request.setDispatcher(shared.pool);
          const expiry = new AbortController();
          // Not AbortSignal.timeout: inside AbortSignal.any it can be collected before it fires.
          setTimeout(() => expiry.abort(new Error("The Kubernetes API did not answer in time.")), timeout).unref();
          request.setSignal(signal ? AbortSignal.any([signal, expiry.signal]) : expiry.signal);
          return request;
        },
        async post(response) {
          if (response.httpStatusCode < 400) return response;
          throw new KubernetesError(response.httpStatusCode, await reasonOf(response));
        },
      },
    ],
  });
}

async function reasonOf(response: ResponseContext): Promise<string> {
  const body = await response.body.text();
  const isStatus = response.headers["content-type"]?.startsWith("application/json");
  return String(isStatus ? JSON.parse(body).message : body).slice(0, 500);
}

export async function unlessMissing<T>(request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    if (hasCode(error, 404)) return undefined;
    throw error;
  }
}

/** Runs a read-then-write again while another writer gets in between. */
export async function retryOnConflict<T>(attempt: () => Promise<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasCode(error, 409) || attempts === 10) throw error;
    }
  }
}

export interface Listing<Item> {
  items: Item[];
  resourceVersion: string;
}

/** Every page of one snapshot. No resourceVersion is asked for, so the server answers with its latest state. */
export async function listAll<Item>(
  readPage: (page: { limit: number; _continue?: string }) => Promise<{ items: Item[]; metadata?: V1ListMeta }>,
): Promise<Listing<Item>> {
  const items: Item[] = [];
  let token: string | undefined;
  for (;;) {
    const page = await readPage({ limit: PAGE_SIZE, _continue: token });
    items.push(...page.items);
    // Custom objects come back as sent; the generated models rename the field.
    token = page.metadata?._continue || (page.metadata as { continue?: string } | undefined)?.continue;
    if (!token) return { items, resourceVersion: page.metadata?.resourceVersion ?? "" };
  }
}
