import { z } from "zod";
import { type Checked, check, withoutNulls } from "../../engine/rules/problems.ts";
import { API_GROUP, API_VERSION, NAMESPACE_NAME } from "../../engine/rules/resource.ts";
import type { Manifest } from "./api.ts";
import { KINDS, KINDS_IN_ORDER } from "./kinds.ts";

const RESOURCE_NAME = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

const KIND_NAMES = KINDS_IN_ORDER.map(({ name }) => name);

const ignored = z.unknown().optional();

const envelope = z.strictObject({
  apiVersion: z.literal(API_VERSION),
  kind: z.enum(KIND_NAMES),
  metadata: z.strictObject({
    name: z.string().max(253).regex(RESOURCE_NAME, "must be lower-case letters, digits, dashes and dots."),
    namespace: z.string().regex(NAMESPACE_NAME, "must be up to 63 lower-case letters, digits and dashes.").optional(),
    annotations: z.record(z.string(), z.string()).default({}),
    labels: z.record(z.string(), z.string()).optional(),
    // What `kubectl get -o yaml` adds.
    uid: ignored,
    generation: ignored,
    resourceVersion: ignored,
    creationTimestamp: ignored,
    managedFields: ignored,
    finalizers: ignored,
    ownerReferences: ignored,
  }),
  spec: z.unknown().optional(),
  status: z.unknown().optional(),
});

/** Checks one document as the API server and the operator would. Undefined if it is another API group's. */
export function checkManifest(
  document: unknown,
  defaultNamespace: string,
  under: PropertyKey[] = [],
): Checked<Manifest> | undefined {
  if (isForeign(document)) return undefined;
  const pruned = withoutNulls(document) as { kind?: unknown; spec?: unknown };
  const outer = check(envelope, pruned, under);
  const schema = KINDS.find(({ name }) => name === pruned?.kind)?.spec ?? z.unknown();
  const inner = check<unknown>(schema, pruned?.spec, [...under, "spec"]);
  if (outer.problems || inner.problems) return { problems: [...(outer.problems ?? []), ...(inner.problems ?? [])] };
  const { namespace = defaultNamespace, name, annotations } = outer.value.metadata;
  return { value: { kind: outer.value.kind, namespace, name, annotations, written: pruned.spec, spec: inner.value } };
}

// A misspelt group or kind alone is still ours, and so gets an error.
function isForeign(document: unknown): boolean {
  const { apiVersion, kind } = (document ?? {}) as { apiVersion?: unknown; kind?: unknown };
  if (typeof apiVersion !== "string" || typeof kind !== "string") return false;
  const isOurKind = KIND_NAMES.some((each) => each.toLowerCase() === kind.toLowerCase());
  return !isOurKind && !apiVersion.toLowerCase().startsWith(API_GROUP);
}
