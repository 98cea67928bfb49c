import { check, type FieldProblem, fieldName } from "../rules/problems.ts";
import { Refusal } from "../rules/refusal.ts";
import { type Settings, settingsSchema } from "./settings.ts";
import { formatProblem, readYamlFile } from "./yamlFile.ts";

type Environment = Record<string, string | undefined>;

/** Reads and checks a settings file. Variables are filled in after parsing, so a password cannot change the YAML. */
export function readSettingsFile(file: string, environment: Environment, defaults: object = {}): Settings {
  const { documents, problems } = readYamlFile(file);
  const [document] = documents;
  if (problems.length > 0) throw new Refusal("invalid", problems.map(formatProblem).join("\n"));
  if (!document || documents.length > 1) throw new Refusal("invalid", `${file} must hold exactly one YAML document.`);
  const unset: FieldProblem[] = [];
  const filled = fillVariables(document.value, [], environment, unset) as object;
  const checked = check(settingsSchema, { ...defaults, ...filled });
  if (checked.value && unset.length === 0) return checked.value;
  const found = unset.length > 0 ? unset : (checked.problems ?? []);
  throw new Refusal("invalid", found.map((problem) => formatProblem(document.locate(problem))).join("\n"));
}

function fillVariables(value: unknown, path: PropertyKey[], environment: Environment, unset: FieldProblem[]): unknown {
  if (Array.isArray(value))
    return value.map((item, index) => fillVariables(item, [...path, index], environment, unset));
  if (value !== null && typeof value === "object") {
    const fields = Object.entries(value).filter(([, field]) => field !== null);
    return Object.fromEntries(
      fields.map(([key, field]) => [key, fillVariables(field, [...path, key], environment, unset)]),
    );
  }
  if (typeof value !== "string") return value;
  return value.replace(/\$\$\{|\$\{(\w+)\}/g, (_match, name: string | undefined) => {
    if (name === undefined) return "${";
    if (environment[name] === undefined)
      unset.push({ path, message: `${fieldName(path)} needs the variable ${name}, which is not set.` });
    // A Secret made with `echo` ends in a line break.
    return environment[name]?.replace(/\r?\n$/, "") ?? "";
  });
}
