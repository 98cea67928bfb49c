import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { takeCheckpoint } from "../../engine/audit/seal.ts";
import { defaultStore } from "../../engine/db/installation.ts";
import { readFiled, unmetIn } from "../../engine/reports/filed.ts";
import { followProgress } from "../../engine/reports/progress.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import { serveConsole } from "../console.ts";
import type { Local } from "../local.ts";
import { applyAndWait } from "./installation.ts";
import { createShop, inventHistory } from "./shop.sql.ts";

const NAMESPACE = "shop";
const BANNER = "This is a sample shop. Today's figures are real, and those of earlier days are made up.";

function policy(name: string, column: string, maxAge: string, rest: object = {}): object {
  return {
    erasure: true,
    table: { name, clock: { column }, maxAge, subjects: { accounts: ["customer_id"] }, ...rest },
  };
}

const CLOSED = { where: [{ column: "state", operator: "In", values: ["closed"] }] };
const ABOUT_TICKETS = { purpose: "Answering customers", legalBasis: "The sales contract", owner: "Support" };
const RESOURCES: [Kind, name: string, spec: object, reason: string][] = [
  [
    "LegalHold",
    "case-4711",
    { reason: "Preservation order", requestedBy: "legal@example.com", subjects: { accounts: [7, 42] } },
    "Active",
  ],
  [
    "RetentionMinimum",
    "warranty",
    {
      reason: "Tickets are evidence in warranty claims",
      minAge: "180d",
      table: { name: "public.ticket", clock: { column: "closed_at" } },
    },
    "Active",
  ],
  ["RetentionPolicy", "sessions", policy("public.session", "expires_at", "0s"), "InForce"],
  ["RetentionPolicy", "page-views", policy("public.page_view", "seen_at", "30d"), "InForce"],
  [
    "RetentionPolicy",
    "tickets",
    { ...policy("public.ticket", "closed_at", "1y", CLOSED), ...ABOUT_TICKETS },
    "InForce",
  ],
  ["RetentionPolicy", "logins", policy("public.login", "signed_in_at", "90d"), "InForce"],
  ["RetentionPolicy", "support-chat", { messages: { maxAge: "7d", saving: true }, erasure: true }, "InForce"],
  ["ErasureRequest", "dsr-2291", { reference: "DSR-2291", subjects: { accounts: [12] } }, "LegalObligation"],
  ["RetentionPolicy", "logins", policy("public.login", "signed_in_at", "30d"), "AwaitingApproval"],
];

/** Puts a sample shop under policies and a hold, and serves the console on it until `signal` aborts. */
export async function showShop(local: Local, port: number, signal: AbortSignal): Promise<void> {
  const { engine } = local;
  const store = defaultStore(engine);
  await createShop(store.database);
  await inventHistory(store.database, NAMESPACE, { sessions: 600, "page-views": 650, tickets: 8, logins: 100 });
  for (const [kind, name, written, reason] of RESOURCES)
    await applyAndWait(local, { kind, namespace: NAMESPACE, name, written }, reason, signal);
  const progress = await followProgress(engine, store);
  const isSettled = async (): Promise<boolean> =>
    (await progress()).policies.every(({ finished }) => finished) &&
    (await readFiled([store])).flatMap((each) => unmetIn(each, "Ready")?.reason ?? []).join() === "AwaitingApproval";
  while (!(await isSettled())) await sleep(250, undefined, { signal });

  const token = randomBytes(24).toString("base64url");
  const checkpoint = await takeCheckpoint(engine, store);
  const settings = { port, token, days: 30, showHolds: true, banner: BANNER, checkpointsOf: async () => [checkpoint] };
  await serveConsole(engine, settings, signal, (origin) =>
    console.log(
      `The console of a sample shop is at ${origin}/?token=${token}\nCtrl-C ends it, and nothing is left behind.`,
    ),
  );
}
