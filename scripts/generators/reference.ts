import type { Command } from "commander";
import { z } from "zod";
import { openApiDocument, ROUTES } from "../../api/openapi.ts";
import { programFor } from "../../cli/program.ts";
import { CAUSES } from "../../engine/reports/diagnosis/causes.ts";
import { formatDuration } from "../../engine/rules/duration.ts";
import { METRICS } from "../../engine/runtime/metricCatalogue.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { LIMITS } from "../../engine/sources/wire.ts";
import { KINDS } from "../../operator/runtime/kinds.ts";

type Schema = z.core.JSONSchema.JSONSchema;

function page(title: string, ...blocks: string[]): string {
  return `${["<!-- Written by `make generate`. -->", `# ${title}`, ...blocks].join("\n\n")}\n`;
}

function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [line(header), line(header.map(() => "---")), ...rows.map(line)].join("\n");
}

function typeOf(schema: Schema): string {
  if (schema["x-kubernetes-int-or-string"]) return schema["x-kubernetes-validations"] ? "duration" : "string";
  if (schema.anyOf?.some(({ type }) => type === "array")) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(", ");
  if (schema.type === "array") return `list of ${typeOf(schema.items as Schema)}`;
  return schema.format === "date-time" ? "time" : String(schema.type ?? "value");
}

function fieldRows(schema: Schema, path: string): string[][] {
  const { properties, additionalProperties, items, required } = schema;
  if (typeof additionalProperties === "object" && !properties) return fieldRows(additionalProperties, `${path}.NAME`);
  if (items) return fieldRows(items as Schema, `${path}[]`);
  return Object.entries((properties ?? {}) as Record<string, Schema>).flatMap(([name, field]) => {
    const fullName = path ? `${path}.${name}` : name;
    const fallback =
      typeof field.default === "object" || field.description?.includes("Default") ? undefined : field.default;
    const notes = [
      required?.includes(name) && "Required.",
      field.description,
      fallback !== undefined && `Default: ${fallback}.`,
    ];
    return [
      [`\`${fullName}\``, typeOf(field), notes.filter(Boolean).join(" ")],
      ...(name === "conditions" ? [] : fieldRows(field, fullName)),
    ];
  });
}

function fields(schema: z.ZodType, path: string): string {
  // A duration's default is in milliseconds, which JSON Schema for the input leaves out.
  const override = ({ zodSchema, jsonSchema }: { zodSchema: z.core.$ZodTypes; jsonSchema: Schema }) => {
    const { def } = zodSchema._zod;
    if (def.type === "default" && def.innerType._zod.def.type === "pipe")
      jsonSchema.default = formatDuration(def.defaultValue as number);
  };
  return table(["Field", "Type", "Meaning"], fieldRows(z.toJSONSchema(schema, { io: "input", override }), path));
}

const program = await programFor();

function commandSections(command: Command, name: string): string[] {
  if (command.commands.length > 0)
    return command.commands.flatMap((inner) => commandSections(inner, `${name} ${inner.name()}`));
  const help = command.createHelp();
  const own = command.options.filter(({ long }) => long !== "--config" && long !== "--database-url");
  const rows = [
    ...command.registeredArguments.map((argument) => [`\`${argument.name()}\``, argument.description]),
    ...own.map((option) => [
      `\`${option.flags}\``,
      `${help.optionDescription(option)}${option.mandatory ? " (required)" : ""}`,
    ]),
  ];
  return [
    `## ${name}`,
    `${command.description().replace(/\.$/, "")}.`,
    ...(rows.length > 0 ? [table(["Takes", "Meaning"], rows)] : []),
  ];
}

const resources = () =>
  page(
    "Resources",
    "Every kind is namespaced, in `lapse.dev/v1`. `kubectl explain` has the same text. [Policies](../policies.md), [holds](../holds.md), [minimums](../minimums.md) and [erasure](../erasure.md) explain how they behave.",
    ...KINDS.flatMap(({ name, spec, status }) => [`## ${name}`, fields(spec, "spec"), fields(status, "status")]),
  );

const settings = () =>
  page(
    "Settings",
    // biome-ignore lint/suspicious/noTemplateCurlyInString: it describes the settings' own variables.
    "One YAML file, given by `--config` or `LAPSE_CONFIG`. The chart writes it from its values. `${NAME}` in a text value is replaced from the environment, an unset variable is an error, and `$${` is a literal.",
    "`--database-url` or `LAPSE_DATABASE_URL` is short for one store named `default` with `keys.colocate`. `LAPSE_BACKUP_ROLE` is that store's `backupRole`, and `LAPSE_ACCEPT_PUBLICATIONS` its `acceptPublications`, separated by commas. With no file, `LAPSE_AUTH_SECRET` sets `auth.secret`.",
    "A settings file or a manifest is UTF-8, of at most 4 MiB, 500,000 tokens and 64 levels.",
    fields(settingsSchema, ""),
  );

const metrics = () =>
  page(
    "Metrics and traces",
    "The operator, workers and API serve Prometheus text at `/metrics` on `health.port`, and send OTLP when `telemetry.otlpEndpoint` is set. `tenant` is the policy's namespace. One trace has the spans `detect`, `job` and `batch`. No metric, span or log line has content, a token or a record's id.",
    table(
      ["Metric", "Type", "Labels", "Meaning"],
      Object.entries(METRICS).map(([name, { type, labels, help }]) => [`\`${name}\``, type, labels.join(", "), help]),
    ),
  );

const api = () =>
  page(
    "HTTP API",
    "[openapi.json](openapi.json) has every schema, and the API serves it at `/openapi.json`.",
    "Send a JWT as `Authorization: Bearer`. `sub` is the account and `ns` the namespace; `scope: lapse:service` marks a backend. An issuer's token needs `exp` and the configured audience. Errors are RFC 9457 problems, times are RFC 3339 in UTC, and answers are `no-store`. A record that has expired, never existed, has lost its key or is someone else's gives the same 404.",
    "A send's `Idempotency-Key` is remembered for 24 hours within its conversation. The same key with another body is a 422.",
    table(
      ["Route", "Job", "Needs"],
      ROUTES.map(({ method, path, summary, backend }) => [
        `\`${method} ${path}\``,
        summary,
        backend ? "a backend" : "",
      ]),
    ),
    "## Limits",
    table(
      ["Limit", "Value", "Answer"],
      [
        ["A message's body", `${LIMITS.ciphertextBytes / 1024} KiB`, "413"],
        ["A request", "1 MiB; 16 MiB to register in bulk", "413"],
        ["An upload", "`blobs.maxBytes`", "413"],
        ["JSON nesting", "32 levels", "422"],
        ["An id", `${LIMITS.idLength} characters, with no control character and no space at either end`, "422"],
        ["Members of a conversation", `${LIMITS.members}`, "422"],
        ["Media in a message", `${LIMITS.mediaPerMessage}`, "422"],
        ["A page", `${LIMITS.pageSize} items, or ${LIMITS.syncPageSize} sync events`, "422"],
        ["Devices of an account", `${LIMITS.devicesPerAccount}`, "422"],
        ["Ids registered at once", `${LIMITS.bulkExpiries}`, "422"],
        ["Requests from an account", "`api.requestsPerMinute`", "429"],
      ],
    ),
  );

const commands = () =>
  page(
    "Command line",
    "Commands that need an installation take `--config FILE` or `--database-url URL`: see [settings](settings.md). In a cluster, run them in the tools Pod, which has its settings already.",
    ...commandSections(program, "lapse"),
  );

function problems(): string {
  const rows = Object.entries(CAUSES).map(([name, { severity, means, fix, alert }]) => [
    `\`${name}\``,
    severity,
    means,
    fix,
    alert ? `[${alert}](../runbook.md#${alert.toLowerCase()})` : "",
  ]);
  return page(
    "Problems",
    "Conditions, `lapse status`, the summary of a run, the console and the metric `lapse_problems` all show one list, with these causes. A problem or a decision needs a person, and fails `lapse status --check` and `lapse run --once`. A notice does not.",
    table(["Cause", "Severity", "Means", "What to do", "Alert"], rows),
  );
}

export function referenceFiles(): Record<string, string> {
  return {
    "docs/reference/resources.md": resources(),
    "docs/reference/settings.md": settings(),
    "docs/reference/metrics.md": metrics(),
    "docs/reference/problems.md": problems(),
    "docs/reference/api.md": api(),
    "docs/reference/commands.md": commands(),
    "docs/reference/openapi.json": `${JSON.stringify(openApiDocument(), null, 2)}\n`,
  };
}
