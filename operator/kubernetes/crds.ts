import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import { z } from "zod";
import { API_GROUP } from "../../engine/rules/resource.ts";
import type { Column, KindApi } from "../runtime/api.ts";

interface Schema {
  properties?: Record<string, Schema>;
  items?: Schema;
  [keyword: string]: unknown;
}

export const crdName = ({ plural }: KindApi): string => `${plural}.${API_GROUP}`;

function printerColumn([name, type, jsonPath, shown]: Column): object {
  return { name, type, jsonPath, ...(shown && { priority: 1 }) };
}

/** The CustomResourceDefinition of a kind, from the schemas that the operator itself parses with. */
export function crdOf(kind: KindApi): object {
  const { plural, shortName, columns } = kind;
  const age: Column = ["Age", "date", ".metadata.creationTimestamp"];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: crdName(kind) },
    spec: {
      group: API_GROUP,
      scope: "Namespaced",
      names: {
        kind: kind.name,
        plural,
        singular: kind.name.toLowerCase(),
        shortNames: [shortName],
        categories: ["lapse"],
      },
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: [...columns, age].map(printerColumn),
          schema: { openAPIV3Schema: schemaOf(kind) },
        },
      ],
    },
  };
}

/** The outermost fields that this release knows and the installed definition would drop. */
export function missingFields(kind: KindApi, installed: V1CustomResourceDefinition | undefined): string[] {
  const version = installed?.spec.versions.find(({ name }) => name === "v1");
  return onlyInFirst(schemaOf(kind), version?.schema?.openAPIV3Schema as Schema | undefined, kind.name);
}

function onlyInFirst(first: Schema, second: Schema | undefined, path: string): string[] {
  if (!second) return [path];
  if (first.items) return onlyInFirst(first.items, second.items, path);
  return Object.entries(first.properties ?? {}).flatMap(([name, field]) =>
    onlyInFirst(field, second.properties?.[name], `${path}.${name}`),
  );
}

function schemaOf({ description, spec, status }: KindApi): Schema {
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
