import { setTimeout as sleep } from "node:timers/promises";
import { signToken } from "../../api/auth.ts";
import type { Call } from "./checker/history.ts";
import { NAMESPACE, SECRET, type World } from "./world.ts";

export const ACCOUNTS = Array.from({ length: 24 }, (_, index) => `person-${index}`);

export const sleepUntil = (at: number) => sleep(Math.max(0, at - Date.now()));

/** Calls the API's replicas in turn, and notes when. It never hangs up, so no request can take effect long after its end. */
export async function apiClient(world: World) {
  const tokens = new Map<string, string>();
  for (const account of [...ACCOUNTS, "backend"])
    tokens.set(account, await signToken(SECRET, { namespace: NAMESPACE, account, service: account === "backend" }));
  let turn = 0;

  async function attempt(account: string, request: string, body: unknown, key: string | undefined) {
    const [method, path] = request.split(" ");
    const replicas = world.inRole("api");
    const response = await fetch(`http://127.0.0.1:${replicas[turn++ % replicas.length].apiPort}/v1${path}`, {
      method,
      headers: { authorization: `Bearer ${tokens.get(account)}`, ...(key && { "idempotency-key": key }) },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    return { status: response.status, answer: text && JSON.parse(text) };
  }

  /** `request` is a method and a path. One with a `key` is tried up to three times. */
  return async (account: string, request: string, body?: unknown, key?: string) => {
    const from = Date.now();
    let inDoubt = false;
    for (let tries = key ? 3 : 1; tries > 0; tries--) {
      const { status, answer } = await attempt(account, request, body, key).catch(() => ({ status: 503, answer: "" }));
      if (status >= 400 && status < 500 && status !== 404) throw new Error(`${request}: ${JSON.stringify(answer)}`);
      const outcome = status < 300 ? "done" : "refused";
      if (status < 300 || (status === 404 && !inDoubt))
        return { call: { from, until: Date.now() + 1, outcome } as Call, answer };
      inDoubt = true;
      if (tries > 1) await sleep(300);
    }
    return { call: { from, until: Date.now() + 1, outcome: "unknown" } as Call, answer: undefined };
  };
}

export type Api = Awaited<ReturnType<typeof apiClient>>;
