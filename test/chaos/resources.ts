// Declares resources and waits for their status, through whatever fault is under way.
import type { Kind } from "../../engine/rules/resource.ts";
import { eventually } from "../support/processes.ts";
import { NAMESPACE, type World } from "./world.ts";

const PATIENCE = 90_000;
const MAIN_CONDITION = { RetentionPolicy: "Ready", LegalHold: "Active" };

function persist<T>(what: string, attempt: () => Promise<T>) {
  return eventually(attempt, PATIENCE, 150).catch((cause) => {
    throw new Error(`${what} within ${PATIENCE / 1000} s.`, { cause });
  });
}

export function declare({ control }: World, kind: Kind, name: string, spec: object) {
  const resource = { apiVersion: "lapse.dev/v1", kind, metadata: { name, namespace: NAMESPACE }, spec };
  return persist(`${kind} ${name} was not applied`, () => control.apply(resource));
}

export function untilReason({ control }: World, kind: Kind, name: string, wanted: string) {
  return persist(`${kind} ${name} was not ${wanted}`, async () => {
    const status = await control.status(kind, name);
    if (status.conditions.some(({ type, reason }) => type === MAIN_CONDITION[kind] && reason === wanted)) return status;
    throw new Error(JSON.stringify(status));
  });
}
