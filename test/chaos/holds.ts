import { CustomObjectsApi } from "@kubernetes/client-node";
import { loadKubeconfig } from "../support/controlPlane.ts";
import { eventually } from "../support/processes.ts";
import type { History, Hold } from "./checker/history.ts";
import { NAMESPACE, type World } from "./world.ts";

const PATIENCE = 90_000;

function persist<T>(what: string, attempt: () => Promise<T>) {
  return eventually(attempt, PATIENCE, 150).catch((cause) => {
    throw new Error(`${what} within ${PATIENCE / 1000} s.`, { cause });
  });
}

/** Places and releases holds as compliance would, and believes only their status. */
export function compliance({ plane }: World, history: History) {
  const api = loadKubeconfig(plane.kubeconfig).makeApiClient(CustomObjectsApi);
  const where = { group: "lapse.dev", version: "v1", namespace: NAMESPACE, plural: "legalholds" };
  const untilReason = (name: string, wanted: string) =>
    persist(`Hold ${name} was not ${wanted}`, async () => {
      const { status } = await api.getNamespacedCustomObject({ ...where, name });
      return status.conditions.some(({ type, reason }) => type === "Active" && reason === wanted) && status;
    });

  return {
    /** Resolves once the hold is Active. */
    async place(accounts: string[]) {
      const hold: Hold = { name: `case-${history.holds.length}`, accounts, appliedAt: Date.now() };
      history.holds.push(hold);
      const spec = { reason: "Chaos", subjects: { accounts } };
      const body = { apiVersion: "lapse.dev/v1", kind: "LegalHold", metadata: { name: hold.name }, spec };
      await persist(`Hold ${hold.name} was not created`, () =>
        api.createNamespacedCustomObject({ ...where, body }).catch((error) => error.code === 409),
      );
      hold.effectiveAt = Date.parse((await untilReason(hold.name, "Active")).effectiveAt);
      return hold;
    },
    async release(hold: Hold) {
      const { name } = hold;
      hold.released = { from: Date.now(), until: Infinity };
      const body = [{ op: "add", path: "/spec/release", value: { reason: "Closed" } }];
      await persist(`Hold ${name} was not patched`, () => api.patchNamespacedCustomObject({ ...where, name, body }));
      await untilReason(name, "Released");
      hold.released.until = Date.now();
    },
  };
}
