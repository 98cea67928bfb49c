import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { CustomObjectsApi } from "@kubernetes/client-node";
import { beforeAll, expect, test } from "vitest";
import { erasureSpec } from "../../engine/rules/erasure.ts";
import { holdSpec } from "../../engine/rules/hold.ts";
import { minimumSpec } from "../../engine/rules/minimum.ts";
import { policySpec } from "../../engine/rules/policy.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import { connect } from "../../operator/kubernetes/client.ts";
import { KINDS, kindNamed } from "../../operator/runtime/kinds.ts";
import { EVERYTHING, render } from "../chart/render.ts";
import { runLapse } from "../support/commands.ts";
import { loadKubeconfig } from "../support/controlPlane.ts";
import { documentedManifests } from "../support/documentedManifests.ts";
import type { KubeClients } from "../support/kubeClients.ts";
import { eventually, scratchFolder } from "../support/processes.ts";
import { ERASURES, HOLD_EDITS, HOLDS, MINIMUMS, POLICIES } from "./manifestCases.ts";
import { emptyPlaneWithCrds } from "./plane.ts";

let plane: KubeClients;
let objects: CustomObjectsApi;
let serial = 0;

beforeAll(async () => {
  plane = await emptyPlaneWithCrds(["chat", "lapse-system"]);
  objects = new CustomObjectsApi(connect(loadKubeconfig(plane.kubeconfig)));
});

const place = (kind: Kind) => ({
  group: "lapse.dev",
  version: "v1",
  plural: kindNamed(kind).plural,
  namespace: "default",
});

function create(kind: Kind, spec: unknown) {
  const body = { apiVersion: "lapse.dev/v1", kind, metadata: { name: `case-${serial++}` }, spec };
  return objects.createNamespacedCustomObject({ ...place(kind), body, fieldValidation: "Strict" });
}

async function edit(kind: Kind, before: object, spec: object) {
  const created = await create(kind, before);
  const request = { ...place(kind), name: created.metadata.name, body: { ...created, spec } };
  return { outcome: objects.replaceNamespacedCustomObject(request) };
}

for (const [kind, schema, cases] of [
  ["RetentionPolicy", policySpec, POLICIES],
  ["LegalHold", holdSpec, HOLDS],
  ["RetentionMinimum", minimumSpec, MINIMUMS],
  ["ErasureRequest", erasureSpec, ERASURES],
] as const) {
  test.each(cases.valid)(
    `the server and the operator accept a ${kind}, which is stored as written: %j`,
    async (spec) => {
      expect(schema.safeParse(spec).error).toBeUndefined();
      expect((await create(kind, spec)).spec).toEqual(spec);
    },
  );

  test.each(cases.invalid)(`the server and the operator refuse a ${kind}, over "%s"`, async (message, spec) => {
    expect(schema.safeParse(spec).success).toBe(false);
    await expect(create(kind, spec)).rejects.toThrow(message);
  });
}

test.each(HOLD_EDITS.accepted)("a hold accepts %s", async (_, before, after) => {
  const { outcome } = await edit("LegalHold", before, after);
  expect((await outcome).spec).toEqual(after);
});

test.each(HOLD_EDITS.refused)("a hold refuses %s", async (_, before, after) => {
  const { outcome } = await edit("LegalHold", before, after);
  await expect(outcome).rejects.toThrow(/never narrowed|release is final/);
});

test("a policy's source cannot change", async () => {
  const { outcome } = await edit(
    "RetentionPolicy",
    { messages: { maxAge: "1d" } },
    { external: { maxAge: "1d" }, purge: ["a"] },
  );
  await expect(outcome).rejects.toThrow("source cannot change");
});

test("the server accepts every policy and hold in the README, docs/ and examples/", async () => {
  const manifests = documentedManifests();
  expect(new Set(manifests.map(({ document }) => document.get("kind")))).toEqual(
    new Set(KINDS.map(({ name }) => name)),
  );
  for (const { path, document } of manifests) {
    document.setIn(["metadata", "namespace"], "default");
    const applying = plane.kubectl(["apply", "--dry-run=server", "-f", "-"], String(document));
    await expect(applying, path).resolves.toContain("server dry run");
  }
});

test("kubectl explains the fields, and knows the short names", async () => {
  await plane.kubectl(["create", "namespace", "chat"]);
  await plane.kubectl(["apply", "-f", "examples/"]);
  // kubectl learns of new short names only when it refreshes its cache.
  expect(await plane.kubectl(["api-resources", "--api-group=lapse.dev"])).toMatch(/retentionpolicies +rp/);
  expect(await eventually(() => plane.kubectl(["explain", "rp.spec.messages.maxAge"]))).toContain(
    "gone this long after sending",
  );
  expect(await plane.kubectl(["-n", "chat", "get", "hold"])).toMatch(/NAME +ACTIVE +REASON +COMPLETE +PRESERVED/);
  const conditions = [
    { type: "Ready", reason: "InForce" },
    { type: "OnTime", reason: "OnTime" },
  ].map((fields) => ({ ...fields, status: "True", message: "", lastTransitionTime: "2026-01-01T00:00:00Z" }));
  const patch = JSON.stringify({ status: { source: "messages", version: 1, conditions, due: 2, held: 0 } });
  await plane.kubectl(["-n", "chat", "patch", "rp/default", "--subresource=status", "--type=merge", "-p", patch]);
  expect(await plane.kubectl(["-n", "chat", "get", "rp/default"])).toMatch(
    /default +messages +1 +True +InForce +True +2 +0 /,
  );
});

test("the server accepts all that the chart can render, and finds every Pod fit for the restricted level", async () => {
  await plane.kubectl(["create", "namespace", "lapse-system"]);
  await plane.kubectl(["label", "namespace/lapse-system", "pod-security.kubernetes.io/warn=restricted"]);
  const accepts = (values: object) => {
    const items = render(values).filter(({ apiVersion }) => !apiVersion.startsWith("monitoring.coreos.com"));
    const list = JSON.stringify({ apiVersion: "v1", kind: "List", items });
    return plane.kubectl(["create", "--dry-run=server", "--warnings-as-errors", "-f", "-"], list);
  };
  expect(await accepts(EVERYTHING)).toContain("networkpolicy");
  await expect(accepts({ ...EVERYTHING, pods: { securityContext: { runAsNonRoot: false } } })).rejects.toThrow(
    "restricted",
  );
});

test.each([
  ["7,000 UUIDs", Array.from({ length: 7000 }, (_, n) => `${String(n).padStart(8, "0")}-0000-4000-8000-000000000000`)],
  ["25,000 numbers", Array.from({ length: 25_000 }, (_, n) => String(n))],
  ["ids that JSON spells at length", Array.from({ length: 400 }, (_, n) => `${"<é&".repeat(80)}${n}`)],
])(
  "what hold create prints for %s goes through a plain kubectl apply, and so does its release",
  async (_, accounts) => {
    const [name, file] = [`long-${serial++}`, join(scratchFolder("accounts"), "accounts.txt")];
    writeFileSync(file, accounts.join("\n"));
    const { stdout, output } = await runLapse(["hold", "create", name, "--reason", "Order 1", "--accounts-from", file]);
    const { items } = JSON.parse(await plane.kubectl(["apply", "-f", "-", "-o", "json"], stdout));
    expect(items.flatMap(({ spec }) => spec.subjects.accounts).sort()).toEqual(accounts.toSorted());
    expect(items[0].metadata.name).toBe(name);
    expect(output).toContain(`in ${items.length} holds`);
    const released = stdout.replaceAll("\nspec:\n", `\nspec:\n  release: { reason: ${"é".repeat(2048)} }\n`);
    expect((await plane.kubectl(["apply", "-f", "-"], released)).match(/configured/g)).toHaveLength(items.length);
  },
);

test("the server accepts the patch for Argo CD, with a health check for each kind", async () => {
  await plane.kubectl(["create", "configmap", "argocd-cm"]);
  const patch = ["patch", "configmap", "argocd-cm", "--patch-file", "charts/lapse/files/argocd-health.yaml"];
  const { data } = JSON.parse(await plane.kubectl([...patch, "-o", "json"]));
  for (const { name: kind } of KINDS)
    expect(data[`resource.customizations.health.lapse.dev_${kind}`]).toContain("Healthy");
});
