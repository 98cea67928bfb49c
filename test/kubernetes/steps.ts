import { expect } from "vitest";
import { gauge, type Installation, SYSTEM, TENANT } from "../support/installation.ts";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";

export const CIPHERTEXT = Buffer.from("opaque").toString("base64");

export function untilPasses(assertion: () => Promise<unknown>, timeout?: number) {
  // A look may start a kubectl.
  return eventually(() => assertion().then(() => true), timeout, 100);
}

export function resource(kind: string, name: string, spec: object, namespace = TENANT) {
  return { apiVersion: "lapse.dev/v1", kind, metadata: { name, namespace }, spec };
}

/** Binds one of the chart's roles for people to a user of the same name. */
export function roleBinding(role: string, namespace = TENANT) {
  const apiGroup = "rbac.authorization.k8s.io";
  return {
    apiVersion: `${apiGroup}/v1`,
    kind: "RoleBinding",
    metadata: { name: role, namespace },
    roleRef: { apiGroup, kind: "ClusterRole", name: `lapse-${role}` },
    subjects: [{ apiGroup, kind: "User", name: role }],
  };
}

/** What the tests do to an installation, and ask of it. */
export function stepsFor(lapse: Installation) {
  const stores = [lapse.secrets.default];
  const count = async (text: string, values?: unknown[]) => {
    let total = 0;
    for (const url of stores) total += Number((await query(url, text, values))[0].count);
    return total;
  };
  const stored = (...ids: string[]) => count("SELECT count(*) FROM lapse.messages WHERE id = ANY($1)", [ids]);
  const untilTrue = (condition: string, object: string, namespace = TENANT) =>
    eventually(async () => {
      const { metadata, status } = await lapse.read(namespace, object);
      expect(status.observedGeneration).toBe(metadata.generation);
      expect(status.conditions).toContainEqual(expect.objectContaining({ type: condition, status: "True" }));
      return status;
    }, 60_000);

  return {
    stores,
    count,
    stored,
    untilTrue,
    untilGone: (...ids: string[]) => untilPasses(async () => expect(await stored(...ids)).toBe(0), 60_000),
    untilGauge: (series: string, value: number | undefined) =>
      untilPasses(async () => expect(await gauge(await lapse.leader(), series), series).toBe(value), 60_000),
    receipts: () => count("SELECT coalesce(sum(length(receipts)), 0) / 16 AS count FROM lapse.audit"),
    async setPolicy(name: string, messages: object) {
      await lapse.apply(resource("RetentionPolicy", name, { messages }));
      return untilTrue("Ready", `rp/${name}`);
    },
    async placeHold(name: string, accounts: string[], namespace = TENANT) {
      await lapse.apply(resource("LegalHold", name, { reason: "Order 1", subjects: { accounts } }, namespace));
      return untilTrue("Active", `hold/${name}`, namespace);
    },
    async release(name: string, namespace = TENANT, ...flags: string[]) {
      const patch = JSON.stringify({ spec: { release: { reason: "Closed" } } });
      await lapse.plane.kubectl(["-n", namespace, "patch", `hold/${name}`, "--type=merge", "-p", patch, ...flags]);
    },
    async converse(id: string, members: string[], policy = "default") {
      const answer = await lapse.call("backend", "PUT", `/conversations/${id}`, { members, policies: [policy] });
      expect(answer.status, JSON.stringify(answer.body)).toBeLessThan(300);
    },
    async send(sender: string, conversationId: string, ttlSeconds?: number): Promise<string> {
      const answer = await lapse.call(sender, "POST", "/messages", {
        conversationId,
        ciphertext: CIPHERTEXT,
        ttlSeconds,
      });
      expect(answer.status, JSON.stringify(answer.body)).toBe(201);
      return answer.body.messageId;
    },
    statusOfRead: async (reader: string, id: string) => (await lapse.call(reader, "GET", `/messages/${id}`)).status,
    async scale(component: string, replicas: number) {
      await lapse.plane.kubectl(["-n", SYSTEM, "scale", `deploy/lapse-${component}`, `--replicas=${replicas}`]);
      await eventually(() => lapse.running(component).length === replicas, 60_000);
    },
    async eventsOf(namespace: string, name: string): Promise<string> {
      const selector = `--field-selector=involvedObject.name=${name}`;
      const { items } = JSON.parse(await lapse.plane.kubectl(["-n", namespace, "get", "events", selector, "-o=json"]));
      return items.map(({ reason, message }) => `${reason} ${message}`).join("\n");
    },
  };
}
