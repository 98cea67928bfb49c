import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import { z } from "zod";
import { erasureSpec } from "../../engine/rules/erasure.ts";
import { holdSpec } from "../../engine/rules/hold.ts";
import { minimumSpec } from "../../engine/rules/minimum.ts";
import { policySpec } from "../../engine/rules/policy.ts";
import { API_GROUP, type Kind } from "../../engine/rules/resource.ts";
import { erasureStatus, holdStatus, minimumStatus, policyStatus } from "../../engine/rules/status.ts";

interface Schema {
  properties?: Record<string, Schema>;
  items?: Schema;
  [keyword: string]: unknown;
}

type Column = [name: string, type: string, jsonPath: string, shown?: "wide"];

interface Definition {
  plural: string;
  shortName: string;
  description: string;
  spec: z.ZodType;
  status: z.ZodType;
  columns: Column[];
}

const condition = (type: string, field = "status"): string => `.status.conditions[?(@.type=="${type}")].${field}`;

const DEFINITIONS: Record<Kind, Definition> = {
  RetentionPolicy: {
    plural: "retentionpolicies",
    shortName: "rp",
    description: "Says when the records of one source are destroyed: messages, external ids, or the rows of a table.",
    spec: policySpec,
    status: policyStatus,
    columns: [
      ["Source", "string", ".status.source"],
      ["Version", "integer", ".status.version"],
      ["Ready", "string", condition("Ready")],
      ["Reason", "string", condition("Ready", "reason")],
      ["OnTime", "string", condition("OnTime")],
      ["Due", "integer", ".status.due"],
      ["Held", "integer", ".status.held"],
      ["Lag", "number", ".status.lagSeconds"],
      ["Blocked", "integer", ".status.blocked", "wide"],
      ["Next-Hour", "integer", ".status.forecast.nextHour", "wide"],
      ["Ages", "string", ".status.ages", "wide"],
    ],
  },
  LegalHold: {
    plural: "legalholds",
    shortName: "hold",
    description: "Preserves records past their deadline until it is released. It can be widened and never narrowed.",
    spec: holdSpec,
    status: holdStatus,
    columns: [
      ["Active", "string", condition("Active")],
      ["Reason", "string", condition("Active", "reason")],
      ["Complete", "string", condition("Complete")],
      ["Protected", "string", condition("Protected"), "wide"],
      ["Preserved", "integer", ".status.preserved"],
      ["Effective", "string", ".status.effectiveAt"],
      ["Released", "string", ".status.releasedAt", "wide"],
      ["Requested-By", "string", ".spec.requestedBy", "wide"],
    ],
  },
  RetentionMinimum: {
    plural: "retentionminimums",
    shortName: "rmin",
    description:
      "Keeps records until an age, whatever a policy or an erasure says. It can be lengthened and never shortened.",
    spec: minimumSpec,
    status: minimumStatus,
    columns: [
      ["Active", "string", condition("Active")],
      ["Reason", "string", condition("Active", "reason")],
      ["Kept", "integer", ".status.kept"],
      ["Keeps", "string", ".status.keeps"],
      ["Effective", "string", ".status.effectiveAt", "wide"],
    ],
  },
  ErasureRequest: {
    plural: "erasurerequests",
    shortName: "erasure",
    description: "Destroys an account's records before their age, under the policies that opt in.",
    spec: erasureSpec,
    status: erasureStatus,
    columns: [
      ["Reference", "string", ".spec.reference"],
      ["Ready", "string", condition("Ready", "reason")],
      ["Complete", "string", condition("Complete")],
      ["Reason", "string", condition("Complete", "reason")],
      ["Erased", "integer", ".status.erased"],
      ["Kept", "integer", ".status.kept"],
      ["Remaining", "integer", ".status.remaining", "wide"],
    ],
  },
};

export const KINDS = Object.keys(DEFINITIONS) as Kind[];

export const pluralOf = (kind: Kind): string => DEFINITIONS[kind].plural;
export const crdName = (kind: Kind): string => `${pluralOf(kind)}.${API_GROUP}`;

/** The CustomResourceDefinition of a kind, from the schemas that the operator itself parses with. */
export function crdOf(kind: Kind): object {
  const { plural, shortName, columns } = DEFINITIONS[kind];
  const age: Column = ["Age", "date", ".metadata.creationTimestamp"];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: crdName(kind) },
    spec: {
      group: API_GROUP,
      scope: "Namespaced",
      names: { kind, plural, singular: kind.toLowerCase(), shortNames: [shortName], categories: ["lapse"] },
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: [...columns, age].map(([name, type, jsonPath, shown]) => ({
            name,
            type,
            jsonPath,
            ...(shown && { priority: 1 }),
          })),
          schema: { openAPIV3Schema: schemaOf(kind) },
        },
      ],
    },
  };
}

/** The outermost fields that this release knows and the installed definition would drop. */
export function missingFields(kind: Kind, installed: V1CustomResourceDefinition | undefined): string[] {
  const version = installed?.spec.versions.find(({ name }) => name === "v1");
  return onlyInFirst(schemaOf(kind), version?.schema?.openAPIV3Schema as Schema | undefined, kind);
}

function onlyInFirst(first: Schema, second: Schema | undefined, path: string): string[] {
  if (!second) return [path];
  if (first.items) return onlyInFirst(first.items, second.items, path);
  return Object.entries(first.properties ?? {}).flatMap(([name, field]) =>
    onlyInFirst(field, second.properties?.[name], `${path}.${name}`),
  );
}

function schemaOf(kind: Kind): Schema {
  const { description, spec, status } = DEFINITIONS[kind];
  const convert = (schema: z.ZodType): Schema =>
    structural(z.toJSONSchema(schema, { target: "openapi-3.0", io: "input" }) as Schema);
  return {
    type: "object",
    description,
    required: ["spec"],
    // Flux and Helm take a resource with no status for ready, and wait for one whose generation is not yet observed.
    properties: { spec: convert(spec), status: { ...convert(status), default: { observedGeneration: -1 } } },
  };
}

/** Leaves out what Kubernetes refuses, and defaults, which it would write into stored specs and so into their digests. */
function structural({ default: _, anyOf: _union, properties, items, ...rest }: Schema): Schema {
  if (properties) delete rest.additionalProperties;
  else if (rest.additionalProperties) rest.additionalProperties = structural(rest.additionalProperties as Schema);
  const fields = Object.entries(properties ?? {}).map(([name, field]) => [name, structural(field)]);
  return {
    ...rest,
    ...(properties && { properties: Object.fromEntries(fields) }),
    ...(items && { items: structural(items) }),
  };
}
